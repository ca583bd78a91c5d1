import os
import pty
import re
import select
import shutil
import signal
import subprocess

import psutil
import pytest

from tests.support.setup_folder import ROOT, wait_until

CHAIN = """
    def py():
        first = Write("a").add_alias("steps/first")
        last = Write("b", first.out)
        tk.register_output("x/summary.txt", last.out)
        tk.register_output("x/length", last.length)
        Write("nobody asked")
"""


@pytest.mark.slow
def test_a_run_links_and_prints_its_results_and_a_second_does_nothing(folder):
    folder.config(CHAIN)
    for _ in range(2):
        output = folder.run()
        assert folder.calls() == ["a", "b"]
        assert output.endswith("output/x/summary.txt\noutput/x/length = 2\n\nab\n")
        assert "\x1b" not in output
    assert (folder / "alias/steps/first/output/text").read_text() == "a"


@pytest.mark.slow
def test_a_change_reruns_only_what_follows_it(folder):
    folder.config(CHAIN)
    folder.run()
    folder.config(CHAIN.replace('"b"', '"changed"'))
    folder.run()
    assert folder.calls() == ["a", "b", "changed"]
    assert (folder / "output/x/summary.txt").read_text() == "achanged"


@pytest.mark.slow
def test_moving_the_setup_keeps_ids_and_repairs_links(folder):
    (folder / "data.txt").write_text("data ")
    folder.config(CHAIN.replace('Write("a")', 'Write("a", input_path("data.txt"))'))
    folder.run()
    folder.path = folder.path.rename(folder.path.with_name("moved"))
    folder.run()
    assert folder.calls() == ["a", "b"]
    assert (folder / "output/x/summary.txt").read_text() == "data ab"
    links = [path for path in folder.path.rglob("*") if path.is_symlink()]
    assert len(links) == 4
    assert all(link.exists() for link in links)


def test_a_checkpoint_is_used_by_a_mini_task_while_its_training_fills_the_machine(folder):
    folder.config("""
        training = Train(cpu=64, mem=10**6, until="output/early")
        tk.register_output("early", Write("early", training.checkpoint, mini=True).out)
        tk.register_output("late", Write("late", training.out).out)
    """)
    folder.run()
    assert folder.calls()[2:] == ["train done", "late"]


@pytest.mark.parametrize("rqmt", ["cpu=1", "cpu=0.1, mem='2G'", "cpu=0.1, gpu=1"])
def test_no_more_runs_at_once_than_fits(folder, rqmt):
    folder.config(f"for name in 'abc': tk.register_output(name, Train(name, {rqmt}).out)")
    manager = folder.start(SIS_LOCAL_MEM="4", CUDA_VISIBLE_DEVICES="3,5")
    wait_until(lambda: len(folder.calls()) >= 2)
    assert len(folder.job_folders("*/log.run.1")) == 2
    (folder / "gate").touch()
    folder.output_of(manager)
    assert len(folder.calls()) == 6


def test_a_task_gets_its_threads_and_gpus(folder):
    folder.config("""
        tk.register_output("small", Environment().out)
        tk.register_output("large", Environment(cpu=8, gpu=1).out)
    """)
    output = folder.run(CUDA_VISIBLE_DEVICES="3")
    assert "small = ['1', '1', '', 'a $b', 'embedded']" in output
    assert "large = ['2', '2', '3', 'a $b', 'embedded']" in output


def test_an_array_is_split_and_ends_before_the_next_task(folder):
    folder.config("tk.register_output('parts', Array().out)")
    folder.run()
    logs = [re.findall("arguments (.*)", log.read_text()) for log in folder.job_folders("*/log.run.*")]
    assert logs == [["(1,)", "(2,)", "(3, 'x')"], ["(4,)", "(5,)"]]
    assert folder.calls() == ["['1', '2', '3', '4', '5']"]


def test_the_graph_grows_by_update_and_by_callbacks(folder):
    folder.config("""
        length = Write("abc").length
        tk.register_output("grown", Grow(length).out)
        tk.register_callback(lambda n: tk.register_output("called", Write("z" * n.get()).out), length)
        tk.register_report("report", {"n": length * 2}, template="twice is {n}")
    """)
    folder.run()
    results = [(folder / "output" / name).read_text() for name in ("grown", "called", "report")]
    assert results == ["yyy", "zzz", "twice is 6"]


@pytest.mark.slow
def test_a_chain_longer_than_the_recursion_limit_loads(folder):
    folder.config("""
        path = tk.Path("absent.txt")
        for index in range(3000):
            path = Write(index, path).out
        tk.register_output("end", path)
    """)
    output = folder.run(status=1)
    assert "absent.txt does not exist" in output
    assert "3000 job(s) could not start" in output


@pytest.mark.slow
@pytest.mark.parametrize(("how", "ending"), [("user", "Error: line 3 is bad"), ("bug", "ZeroDivisionError: a bug")])
def test_a_failure_shows_the_log_and_a_command_that_retries_it(folder, how, ending):
    folder.config(f"""
        tk.register_output("broken", Break("{how}").out)
        tk.register_output("other", Write("other").out)
    """)
    output = folder.run(status=1, ASR_CORPUS="my corpus")
    assert "last words" in output
    assert ending in output
    assert ("Traceback" in output) == (how == "bug")
    assert os.listdir(folder / "output") == ["other"]

    (folder / "mended").touch()
    assert "failed earlier" in folder.run("-io", status=1)
    command = output.splitlines()[-1].removeprefix("To retry, run: ")
    assert "ASR_CORPUS='my corpus' " in command
    subprocess.run(command, shell=True, cwd=folder.path, check=True)
    assert sorted(folder.calls()) == sorted(["other", "prepare", how, how])
    assert ending in (folder / "output/broken").resolve().parents[1].joinpath("log.run.1.error.01").read_text()


@pytest.mark.slow
def test_a_failed_job_can_be_cleared(folder):
    folder.config("tk.register_output('x', Break('bug', resume='run', tries=2).out)")
    folder.run(status=1)
    (folder / "mended").touch()
    folder.run("-co")
    assert folder.calls() == ["prepare", "bug", "bug", "prepare", "bug"]
    assert len(folder.job_folders("*.cleared.0001")) == 1


@pytest.mark.parametrize(("resume", "attempts"), [("run", 3), (None, 1)])
def test_a_killed_task_is_resumed_a_bounded_number_of_times(folder, resume, attempts):
    folder.config(f"tk.register_output('x', Break('kill', resume={resume!r}).out)")
    assert "killed by signal 9" in folder.run(status=1, SIS_MAX_SUBMIT_RETRIES="2")
    assert folder.calls().count("kill") == attempts


@pytest.mark.slow
def test_an_earlier_result_is_not_left_linked_when_its_successor_fails(folder):
    folder.config("tk.register_output('x', Write('old').out)")
    folder.run()
    folder.config("tk.register_output('x', Write('new', tk.Path('absent')).out)")
    folder.run(status=1)
    assert not (folder / "output/x").is_symlink()


@pytest.mark.slow
@pytest.mark.parametrize(("resume", "attempts"), [("run", "xx"), (None, "x")])
def test_ctrl_c_stops_the_workers_and_the_next_run_goes_on(folder, resume, attempts):
    folder.config(f"tk.register_output('x', Train(resume={resume!r}).out)")
    manager = folder.start()
    wait_until(folder.calls)
    worker = psutil.Process(int(folder.job_folders("*/work/pid")[0].read_text()))
    assert f"another manager is already running in {folder.path} (process {manager.pid}" in folder.run(status=1)
    manager.send_signal(signal.SIGINT)
    assert "Traceback" not in folder.output_of(manager, status=130)
    assert not worker.is_running()

    (folder / "gate").touch()
    folder.run()
    assert (folder / "output/x").read_text() == attempts


@pytest.mark.slow
def test_the_workers_of_a_killed_manager_are_taken_over(folder):
    folder.config("tk.register_output('x', Train().out)")
    first = folder.start()
    wait_until(folder.calls)
    first.kill()
    first.communicate()
    second = folder.start()
    assert "started" in second.stdout.readline()
    (folder / "gate").touch()
    folder.output_of(second)
    assert folder.calls() == ["train", "train done"]


def test_a_terminal_shows_live_progress(folder):
    folder.config("tk.register_output('x', Train().add_alias('[red]model').out)")
    screen, terminal = pty.openpty()
    manager = folder.start(stdout=terminal, TERM="xterm", COLUMNS="120")
    shown = b""
    while b"0 of 1 jobs finished" not in shown or b"epoch [bold]1[/bold] of 2" not in shown:
        assert manager.poll() is None
        shown += os.read(screen, 4096) if select.select([screen], [], [], 1)[0] else b""
    assert b"[red]model" in shown
    (folder / "gate").touch()
    while manager.poll() is None:  # a terminal that nobody reads fills up, and blocks the manager
        if select.select([screen], [], [], 0.1)[0]:
            os.read(screen, 4096)
    folder.output_of(manager)
    os.close(screen)
    os.close(terminal)


@pytest.mark.slow
def test_the_manuals_example(folder):
    job, config = re.findall(r"```python\n(.*?)```", (ROOT / "docs/manager.md").read_text(), re.DOTALL)
    (folder / "recipe/mine/words.py").write_text(job)
    (folder / "config/words.py").write_text(config)
    for text, count in [("one two three", 3), ("one two", 2)]:
        (folder / "book.txt").write_text(text)
        assert f"output/words = {count}" in folder.run(config="config/words.py")


@pytest.mark.slow
def test_the_pool_of_a_killed_worker_does_not_hold_up_the_next_manager(folder):
    folder.config("tk.register_output('x', Forking().out)")
    first = folder.start()
    wait_until(lambda: len(folder.calls()) == 2)
    orphans = [psutil.Process(int(pid)) for pid in folder.calls()]
    worker = orphans[0].parent()
    first.kill()
    first.communicate()
    worker.kill()
    assert folder.boulder("status").startswith("stopped")
    with folder.job_folders("*/log.run.1")[0].open() as log, subprocess.Popen(["sleep", "100"], stdin=log) as reader:
        (folder / "mended").touch()
        folder.run()
        assert reader.poll() is None
        reader.kill()
    wait_until(lambda: all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in orphans), 5)


@pytest.mark.slow
def test_lost_results_and_a_deleted_job_are_reported(folder, either):
    folder.config(CHAIN)
    folder.run(**either)
    first, last = (folder / "alias/steps/first").resolve(), (folder / "output/x/length").resolve().parents[1]
    shutil.rmtree(first)
    output = folder.run(**either)
    assert re.search(f"{first.name} has no folder.*doesn't run again.*delete work/mine/jobs/{last.name}", output)
    assert "finished already" not in output
    (folder / "output/x/summary.txt").write_text("")
    assert f"{last.name} is finished, but 1 of the files that it wrote are missing" in folder.run(status=1, **either)
    shutil.rmtree(last)
    folder.run(**either)
    assert folder.calls() == ["a", "b", "a", "b"]
