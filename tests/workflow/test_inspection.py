"""`boulder status`, `logs` and `clean`."""

import os
import re
import shutil
import signal
import subprocess
import tarfile

import numpy
import pytest

from tests.support.setup_folder import read_until, wait_until

AWKWARD = """my "model's" $HOME"""


def states(folder, *arguments):
    """Each job's line by its name, and the last line."""
    *rows, total = folder.boulder("status", *arguments).splitlines()
    return {name: (state, *rest) for state, name, *rest in (re.split("  +", row) for row in rows)}, total


def test_status_and_logs_follow_an_experiment(folder, either):
    folder.config(f"""
        training = Train().add_alias({AWKWARD!r})
        tk.register_output("x", Write("z", training.out, Write("first").add_alias("a").out).add_alias("later").out)
        tk.register_output("y", Break("user").out)
    """)
    with (folder / "manager.log").open("w") as log:
        manager = folder.start(stdout=log, **either)
    for marker in ("Train.*/progress", "Train.*/usage.run.1", "Write.*/finished", "Break.*/error.run.1"):
        wait_until(lambda marker=marker: folder.job_folders(marker))
    wait_until(lambda: states(folder)[1] == "1 finished, 1 waiting, 1 running, 1 failed", pause=1)
    rows, _ = states(folder)
    assert [(name, row[0]) for name, row in rows.items()] == [
        ("a", "finished"),
        ("later", "waiting"),
        (AWKWARD, "running"),
        ("Break", "failed"),
    ]
    assert rows[AWKWARD][2] == "run: 50% epoch [bold]1[/bold] of 2"
    assert (folder / rows["a"][1] / "output/text").read_text() == "first"
    assert list(states(folder, "model")[0]) == [AWKWARD]

    logs = folder.boulder("logs", "Break")
    assert re.findall(r"==> .*/(.*) <==", logs) == ["log.prepare.1", "log.run.1"]
    assert "line 3 is bad" in logs
    assert "has no folder yet" in folder.boulder("logs", "later", status=1)
    follower = folder.start_boulder("logs", "-f", AWKWARD)
    assert "the gate is open" not in read_until(follower, "Rerun:")
    (folder / "gate").touch()
    read_until(follower, "the gate is open")
    folder.output_of(follower)
    if not either:  # the real one stays while a job is in error
        manager.wait()


def test_a_log_opens_with_a_command_that_reruns_its_task(folder, either):
    folder.config("tk.register_output('x', Write('a').out)")
    folder.run(**either, ASR_CORPUS="my $corpus")
    header = dict(re.findall(r"(\w+): +(.*)", folder.job_folders("*/log.run.1")[0].read_text().partition("\n\n")[0]))
    assert list(header) == ["Started", "Host", "Devices", "Versions", "Rerun"]
    assert header["Host"].startswith(os.uname().nodename)
    assert header["Devices"] == "1 CPU thread(s), no GPU"
    assert f"numpy {numpy.__version__}" in header["Versions"] and "tensorflow 2." in header["Versions"]
    (folder / "output/x").write_text("spoilt")
    subprocess.run(header["Rerun"], shell=True, cwd="/", env={}, check=True)
    assert (folder / "output/x").read_text() == "a"


def test_a_stopped_job_keeps_its_progress_and_packed_logs_are_read(folder):
    folder.config("tk.register_output('x', Train().out)")
    manager = folder.start()
    wait_until(lambda: folder.job_folders("*/progress"))
    manager.send_signal(signal.SIGINT)
    manager.wait()
    assert states(folder)[0]["Train"][::2] == ("stopped", "50% epoch [bold]1[/bold] of 2")

    (job,) = folder.job_folders()
    with tarfile.open(job / "finished.tar.gz", "w:gz") as archive:
        archive.add(job / "log.run.1", "log.run.1")
    (job / "log.run.1").unlink()
    assert "Rerun:" in folder.boulder("logs", "Train", "-f")
    (job / "finished.tar.gz").write_bytes(b"cut short")
    assert "finished.tar.gz: can't be read" in folder.boulder("logs", "Train", status=1)


@pytest.mark.parametrize("command", ["status", "clean", "clean --remove"])
def test_outside_a_setup_the_commands_say_so(folder, command):
    assert "there is no folder work here" in folder.boulder(*command.split(), status=1)
    assert not (folder / "work").exists()


CHOSEN = """
    def py():
        first = Write(os.environ.get("ASR_CORPUS", "demo"), mini=True)
        tk.register_output("grown", Grow(first.length).out)
        tk.register_callback(lambda n: tk.register_output("called", Write("z" * n.get()).out), first.length)
        tk.register_report("report", {"n": first.length}, template="{n}")
"""
OLD = "        tk.register_output('old', Write('o' * 5000).add_alias('old').out)\n"


def listed(output):
    return re.findall(r"^ *([\d.]+ \w+)  (work/.*)", output, re.MULTILINE)


def test_clean_lists_and_then_removes_only_what_no_config_uses(folder, either):
    folder.config(CHOSEN + OLD)
    folder.run(**either, ASR_CORPUS="an4")
    old = (folder / "alias/old").resolve()
    folder.config(CHOSEN)
    (folder / "output/report").write_text("as it was")
    jobs = folder.job_folders()

    ((size, name),) = listed(folder.boulder("clean", **either))  # what ran with another variable is in use
    assert folder / name == old
    assert float(size.removesuffix(" kB")) > 10
    assert len(listed(folder.boulder("clean", "config/x.py", **either))) == len(jobs) == 5
    assert folder.job_folders() == jobs

    assert "Removed 1 folder(s)" in folder.boulder("clean", "--remove", **either)
    assert folder.job_folders() == [job for job in jobs if job != old]
    assert sorted(os.listdir(folder / "output")) == ["called", "grown", "report"]
    assert not os.listdir(folder / "alias")
    assert (folder / "output/report").read_text() == "as it was"


def test_clean_keeps_what_may_still_be_needed(folder, tmp_path):
    folder.config("for name in 'abc': tk.register_output(name, Write(name).out)\ntk.register_output('x', Train().out)")
    manager = folder.start()
    wait_until(lambda: len(os.listdir(folder / "output")) == 3 if (folder / "output").exists() else False)
    wait_until(lambda: "train" in folder.calls())
    a, b, c = ((folder / "output" / name).resolve().parents[1] for name in "abc")
    assert "another manager is already running" in folder.boulder("clean", "--remove", status=1)
    manager.kill()
    manager.wait()

    folder.config("1 / 0")
    assert "ZeroDivisionError" in folder.boulder("clean", "--remove", status=1)
    assert "there is no config config/y.py" in folder.boulder("clean", "--remove", "config/y.py", status=1)
    assert len(folder.job_folders()) == 4

    # One is read as a plain path, one is imported from another setup, and one still runs.
    folder.config("tk.register_output('z', Write('z', input_path('output/a')).out)")
    (c / "finished").unlink()
    b.symlink_to(shutil.move(b, tmp_path / "elsewhere"))
    folder.boulder("clean", "--remove")
    assert folder.job_folders() == [*folder.job_folders("Train.*"), a] and len(folder.job_folders()) == 2
    assert (tmp_path / "elsewhere/output/text").read_text() == "b"
    assert not c.exists()


def test_clean_keeps_the_jobs_behind_a_file_and_finishes_an_interrupted_removal(folder):
    folder.config("tk.register_output('manifest', Write('manifest', Write('audio', mini=True).out, mini=True).out)")
    folder.run()
    jobs = folder.job_folders()
    (folder / "work/mine/jobs/Write.abc.cleared.0123/output").mkdir(parents=True)  # its `info` went first
    folder.config("tk.register_output('z', Write('z', input_path('output/manifest')).out)")
    assert "Removed 1 folder(s)" in folder.boulder("clean", "--remove")
    assert folder.job_folders() == jobs and len(jobs) == 2
