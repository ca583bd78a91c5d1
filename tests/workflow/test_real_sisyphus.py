"""The same setup under the real Sisyphus."""

import os
import signal

import pytest

from tests.support.setup_folder import NO_WAITING, wait_until

pytestmark = pytest.mark.slow

VARIED = """
    def py():
        first = Write("a", input_path("config/../data.txt")).add_alias("first")
        n = first.length
        delayed = [n + 1, 2 - n, n * n, n / 2, n // 2, n % 2, n**2, round(n, 1), n.fallback(0), n.function(str),
                   first.out[:1], first.out.replace("a", "b"), n.rformat("{}"), first.out.format(1), tk.Delayed(3)]
        tk.register_output("delayed", Write(delayed[0], mini=True).out)
        tk.register_output("grown", Grow(n).out)
        tk.register_output("parts", Array().out)
        print("ids", [Write(value).job_id() for value in delayed])
"""

# Grid Engine's commands, as far as Sisyphus uses them. This qsub runs its one task at once.
QSUB = """#!/bin/bash
printf '%s\\n' "$@" > qsub-arguments
SGE_TASK_ID=1 SGE_STDERR_PATH=$PWD/sge.log bash > sge.log 2>&1
echo "Your job-array 7.1-1:1 (\\"$3\\") has been submitted"
"""
QSTAT = "#!/bin/sh\necho '<job_info><queue_info/><job_info/></job_info>'"


def ids(output):
    return next(line for line in output.splitlines() if line.startswith("ids"))


def test_the_real_one_runs_without_asking_and_the_embedded_one_accepts_its_jobs(folder, real):
    (folder / "data.txt").write_text("data ")
    folder.config(VARIED + "        tk.register_output('seen', Environment(cpu=8).out)")
    theirs = folder.run(**real)
    assert (folder / "output/seen").read_text() == "['2', '2', '', 'a $b', 'sisyphus']\n", theirs
    assert (folder / "output/grown").read_text() == "yyyyyy"
    calls, jobs = folder.calls(), folder.job_folders()

    ours = folder.run()
    assert "All jobs are finished already" in ours
    assert ids(ours) == ids(theirs)
    assert (folder.calls(), folder.job_folders()) == (calls, jobs)


def test_the_real_one_accepts_finished_jobs_and_goes_on_with_interrupted_ones(folder, real):
    folder.config("tk.register_output('x', Write('c', Write('a').out, Train().out).out)")
    manager = folder.start()
    wait_until(lambda: "train" in folder.calls() and folder.job_folders("Write.*/finished"))
    manager.send_signal(signal.SIGINT)
    folder.output_of(manager, status=130)
    (folder / "gate").touch()
    folder.run(**real)
    assert (folder / "output/x").read_text() == "axxc"

    (folder / "output/x").unlink()
    assert "Traceback" not in folder.run(**real)
    assert (folder / "output/x").exists()
    assert sorted(folder.calls()) == ["a", "c", "train", "train", "train done"]


def test_jobs_that_the_real_one_packed_count_as_finished(folder, real):
    folder.config("tk.register_output('x', Write('b', Write('a').out, Train().out).out)")
    manager = folder.start(**real, SIS_JOB_AUTO_CLEANUP="True", SIS_JOB_CLEANER_INTERVAL="0.2")
    wait_until(lambda: folder.job_folders("Write.*/finished.tar.gz") and not folder.job_folders("Write.*/finished"))
    (folder / "gate").touch()
    folder.output_of(manager)
    folder.config("tk.register_output('x', Write('changed', Write('a').out).out)")
    folder.run()
    assert (folder / "output/x").read_text() == "achanged"
    assert folder.calls().count("a") == 1


def test_a_worker_of_the_real_one_is_taken_over(folder, real):
    folder.config("tk.register_output('x', Train().out)")
    with (folder / "manager.log").open("w") as log:
        theirs = folder.start(stdout=log, **real)
    wait_until(lambda: folder.calls() and any(usage.read_text() for usage in folder.job_folders("*/usage.run.1")))
    assert "another manager is already running" in folder.run(status=1)
    theirs.kill()
    theirs.wait()
    ours = folder.start()
    assert "started" in ours.stdout.readline()
    (folder / "gate").touch()
    folder.output_of(ours)
    assert folder.calls() == ["train", "train done"]


def test_a_task_reaches_qsub_with_its_words_quoted(folder, real, tmp_path):
    for name, script in {"qsub": QSUB, "qstat": QSTAT}.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    folder.config("tk.register_output('seen', Environment(cpu=3).out)")
    sge = {"SIS_ENGINE": "sge", "SIS_SGE_ARGS": "-q 'my queue'", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    output = folder.run(**real, **NO_WAITING, **sge)
    assert (folder / "output/seen").read_text() == "['3', '3', '', 'a $b', 'sisyphus']\n", output
    assert "\n-V\n-q\nmy queue\n" in (folder / "qsub-arguments").read_text()
    assert folder.job_folders("*/log.run.1")[0].read_text().startswith("Started:")
