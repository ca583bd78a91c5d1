"""Options for sbatch, and how the embedded manager treats Slurm's answers. No Slurm is needed."""

import errno
import fcntl
import os
import time
from pathlib import Path
from unittest.mock import Mock

import pytest

from recipe.base.errors import BoulderError
from recipe.base.files import write_text
from recipe.workflow import Job, Task, gs
from recipe.workflow.bookkeeping.lock import manager_lock
from recipe.workflow.embedded.engines import batch
from recipe.workflow.embedded.engines.slurm import SlurmEngine
from recipe.workflow.embedded.folders import Run
from recipe.workflow.scheduling import slurm
from recipe.workflow.scheduling.sbatch_options import clusters_in, merged, srun_options
from tests.support.jobs import enter_setup

OWN = ["--cpus-per-task=4", "--mem=8192M", "--gres=gpu:2"]


@pytest.fixture(autouse=True)
def setup(tmp_path, monkeypatch):
    enter_setup(monkeypatch, tmp_path)
    (tmp_path / "work").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")


def stand_in(name, script):
    Path(gs.BASE_DIR, name).write_text(f"#!/bin/sh\n{script}\n")
    Path(gs.BASE_DIR, name).chmod(0o755)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("--qos long", "--cpus-per-task=4 --mem=8192M --gres=gpu:2 --qos long"),
        ("--mem-per-cpu 1G -c2", "--cpus-per-task=2 --mem-per-cpu=1G --gres=gpu:2"),
        ("--mem-per-cpu=1G --mem-per-gpu={mem_per_gpu}", "--cpus-per-task=4 --mem-per-gpu=4096M --gres=gpu:2"),
        ("-G {gpu} --cpus-per-gpu={cpus_per_gpu}", "--cpus-per-gpu=2 --mem=8192M --gpus=2"),
        ("--gres=tmp:10G", "--cpus-per-task=4 --mem=8192M --gres=gpu:2,tmp:10G"),
        ("--gres=gpu:a100:1,tmp:1G --gpus-per-node=1", "--cpus-per-task=4 --mem=8192M --gpus-per-node=1 --gres=tmp:1G"),
    ],
)
def test_a_users_option_displaces_its_rivals(given, expected):
    rqmt = {"cpu": 4, "mem": 8, "gpu": 2, "sbatch_args": given.split()}
    assert merged(OWN, rqmt) == expected.split()
    assert srun_options(rqmt)[1:] == [word for word in expected.split() if word.startswith("--cpus-per-task")]


def test_an_option_that_a_site_forbids_is_left_out(monkeypatch):
    monkeypatch.setattr(gs, "SLURM_OMIT", ["--mem"], raising=False)
    assert merged(OWN, {"cpu": 4, "mem": 8, "gpu": 2, "sbatch_args": []}) == ["--cpus-per-task=4", "--gres=gpu:2"]


@pytest.mark.parametrize("given", ["-Ma,b", "-M a,b", "--clusters a,b", "--clusters=c --cluster=a,b --mem=1"])
def test_ways_to_name_clusters(given):
    assert clusters_in(given.split()) == ["a", "b"]


def test_a_cluster_is_asked_once_a_task_may_have_gone_there():
    for cluster, message in {"typo": "No cluster 'typo' known", "busy": "Rate limit exceeded, please retry"}.items():
        stand_in("sbatch", f'echo "{message}" >&2; exit 1')
        with pytest.raises(slurm.Refused if cluster == "typo" else slurm.Unreachable):
            slurm.submit(["sbatch", f"-M{cluster}"], [], uses_gpus=False)
    stand_in("sbatch", "echo '7;routed'")
    assert slurm.cancel_command([slurm.submit(["sbatch"], [], uses_gpus=False)]) == "scancel --clusters=routed 7"
    assert slurm.other_clusters() == ["busy", "routed"]


def test_only_a_task_without_gpus_has_them_hidden(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    stand_in("sbatch", 'echo "1;<${CUDA_VISIBLE_DEVICES-unset}>"')
    assert [slurm.submit(["sbatch"], [], uses_gpus=gpus).cluster for gpus in (True, False)] == ["<unset>", "<>"]


def test_squeue_is_called_less_while_nothing_happens_and_a_late_marker_is_waited_for(monkeypatch):
    run = Run(Job(), Task("run"), 1)
    queue = Mock(return_value={(batch.name(run), 1): slurm.Entry("1", "PENDING", "")})
    monkeypatch.setattr(slurm, "queue", queue)
    display = Mock()
    engine = SlurmEngine(display)
    assert engine.adopt(run)
    queue.return_value = {(batch.name(run), 1): slurm.Entry("1", "PENDING", "QOSNotAllowed")}
    clock = iter(range(1, 10**6))

    def ended_within(seconds):
        for _, now in zip(range(seconds), clock, strict=False):
            monkeypatch.setattr(time, "monotonic", lambda now=now: now)
            if engine.ended():
                return True
        return False

    assert not ended_within(3600)
    assert 55 < queue.call_count < 100
    assert "cannot start: QOSNotAllowed" in display.warn.call_args[0][0]
    queue.return_value = {}
    assert not ended_within(65)
    write_text(run.file("finished"), "")
    assert ended_within(6)


def test_a_file_system_without_locks_is_named(monkeypatch):
    monkeypatch.setattr(fcntl, "flock", Mock(side_effect=OSError(errno.ENOSYS, "")))
    with pytest.raises(BoulderError, match=r"work/\.manager\.lock: can't be locked: Function not"), manager_lock():
        pass
