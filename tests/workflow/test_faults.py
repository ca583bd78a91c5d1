"""A killed manager, a full disk and a closed pipe."""

import os
import random
import re
import subprocess
import time
from collections import Counter

import pytest

from tests.support.setup_folder import ROOT, wait_until

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("BOULDER_KILLS", 5))

GROWING = """
    chain = []
    for index in range({rounds}):
        job = Write(f"{{index}},", *chain[-1:], mini=index % 2 == 1).add_alias(f"chain/{{index}}")
        chain.append(job.out)
        tk.register_output(f"chain/{{index}}", job.out)
        tk.register_output(f"shards/{{index}}", Shards(index).out)
"""


@pytest.mark.parametrize("engine", ["local", "slurm"])
def test_after_kills_at_random_moments_every_task_has_run_once(folder, engine, request):
    environment = request.getfixturevalue("slurm").environment if engine == "slurm" else {}
    lock = folder / "work/.manager.lock"
    rng = random.Random(0)
    rounds = kills = 0
    while kills < KILLS:
        rounds += 1  # so that each manager has something to do
        folder.config(GROWING.format(rounds=rounds))
        manager = folder.start(**environment, PYTHONDONTWRITEBYTECODE="1")

        def is_at_work(manager=manager):
            return manager.poll() is not None or (lock.exists() and f" {manager.pid} " in lock.read_text())

        wait_until(is_at_work, pause=0.002)
        time.sleep(2 ** rng.uniform(-7, 0))  # from loading the config to watching the workers
        manager.kill()
        output, _ = manager.communicate()
        assert manager.returncode in (0, -9) and "failed" not in output, output
        kills += manager.returncode == -9

    folder.run(**environment)
    tasks = [call for index in range(rounds) for call in (f"{index},", *(f"{index} {step}" for step in "abz"))]
    assert Counter(folder.calls()) == Counter(tasks)
    assert (folder / f"output/chain/{rounds - 1}").read_text() == "".join(f"{index}," for index in range(rounds))
    assert [(folder / f"output/shards/{index}").read_text() for index in range(rounds)] == ["ab"] * rounds
    assert len(folder.job_folders("*/finished")) == len(folder.job_folders()) == 2 * rounds


def on_small_disk(folder, before):
    """Runs the manager with a work folder of 1 MB, which only its own processes see."""
    mount = 'mount -t tmpfs -o size=1m none work && eval "$1" && shift && exec "$@"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    (folder / "work").mkdir()
    if subprocess.run(["env", *command, "true", "true"], cwd=folder.path, capture_output=True).returncode:
        pytest.skip("a small disk needs unshare and user namespaces")
    manager = [before, ROOT / "sis", "manager", "config/x.py"]
    done = subprocess.run(command + manager, cwd=folder.path, env=folder.environment(), capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    return done.stderr


def test_a_worker_names_the_file_that_filled_the_disk(folder):
    folder.config("tk.register_output('x', Fill().out)")
    printed = on_small_disk(folder, "true")
    assert re.search(r"Error: .*/Fill\.\w+/output/large: can't be written: No space left on device", printed), printed


@pytest.mark.parametrize(
    ("free_pages", "message"),
    [
        (0, r"work/\.wanted/\w+\.json: can't be written: No space left"),
        (4, r"Write\.\w+/job\.save: can't be written: No space left"),
        (6, r"the disk of work/mine/jobs/Write\.\w+/log\.run\.1 is full"),
    ],
)
def test_the_manager_names_the_file_that_found_no_room(folder, free_pages, message):
    folder.config("tk.register_output('x', Write('a').out)")
    printed = on_small_disk(folder, f"head -c {2**20 - free_pages * os.sysconf('SC_PAGE_SIZE')} /dev/zero >work/filler")
    assert re.search(message, printed), printed


def test_a_closed_pipe_stops_the_manager_quietly_and_fails_no_job(folder):
    folder.config("tk.register_output('x', Write('b', Write('a').out).out)")
    for _ in range(2):  # with jobs to run, and with only the results to print
        reader, writer = os.pipe()
        os.close(reader)
        command = [ROOT / "sis", "manager", "config/x.py"]
        done = subprocess.run(command, cwd=folder.path, env=folder.environment(), stdout=writer, stderr=subprocess.PIPE)
        os.close(writer)
        assert (done.returncode, done.stderr) == (141, b"")
        folder.run("-io")
