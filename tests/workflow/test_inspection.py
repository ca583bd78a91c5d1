"""`boulder status`, `logs` and `plan`."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile

import numpy
import pytest

from tests.support.setup_folder import read_until, wait_until

AWKWARD = """my "model's" $HOME"""


def states(folder, *arguments):
    """Each job's line by its name, and the last line."""
    *rows, total = folder.boulder("status", *arguments).splitlines()
    return {name: (state, *rest) for state, name, *rest in (re.split("  +", row) for row in rows)}, total


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_plan_says_what_would_run_and_writes_nothing(folder, either):
    def plan():
        before = sorted(file for file in folder.path.rglob("*") if "__pycache__" not in str(file))
        command = [sys.executable, "-m", "recipe.commands", "plan", "config/x.py", "--json"]
        done = subprocess.run(command, cwd=folder.path, env=folder.environment(**either), capture_output=True)
        assert sorted(file for file in folder.path.rglob("*") if "__pycache__" not in str(file)) == before
        assert b"loading" in done.stderr
        return json.loads(done.stdout)

    config = """
        print("loading")
        first = Write("a", input_path(os.__file__), mini=True).add_alias("first")
        tk.register_output("x", Write("b", first.out, mini=True).add_alias("last").out)
    """
    folder.config(config)
    assert [(job["aliases"], job["state"]) for job in plan()] == [(["first"], "runnable"), (["last"], "waiting")]
    folder.run(**either)
    assert [(folder / "work" / job["id"], job["state"]) for job in plan()] == [
        ((folder / "alias" / name).resolve(), "finished") for name in ("first", "last")
    ]
    shutil.rmtree((folder / "alias/first").resolve())
    (folder / "output/x").write_text("")
    assert [job["state"] for job in plan()] == ["skipped", "damaged"]
    folder.config(config.replace('"b"', '"c"'))
    assert folder.boulder("plan", "config/x.py").endswith("2 of 2 job(s) would run: 1 runnable, 1 waiting\n")
    assert folder.boulder("plan", "config/y.py", status=1).startswith("Error: there is no config config/y.py")


@pytest.mark.slow
def test_plan_loads_a_config_that_needs_the_real_sisyphus(folder, real):
    folder.config("async def py(): tk.register_output('x', Write('a').out)")
    assert "1 of 1 job(s) would run" in folder.boulder("plan", "config/x.py", **real)
