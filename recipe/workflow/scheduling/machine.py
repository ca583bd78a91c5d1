"""What this machine offers to tasks, and the environment that they run in. Both managers use this."""

import glob
import math
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from recipe.base.errors import BoulderError
from recipe.workflow import gs
from recipe.workflow.choice import chosen_manager
from recipe.workflow.scheduling.requirements import gigabytes, positive_setting

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
)


@dataclass(frozen=True)
class Machine:
    cpus: int
    mem: float  # GB
    gpus: tuple[str, ...]  # as named in CUDA_VISIBLE_DEVICES

    @classmethod
    def detect(cls) -> Self:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
        cpus = math.ceil(positive_setting("LOCAL_CPUS", _usable_cpus()))
        return cls(cpus, positive_setting("LOCAL_MEM", memory), _visible_gpus())

    def fit(self, rqmt: dict[str, Any]) -> dict[str, Any]:
        """Complete requirements, cut down to this machine so that the task does not wait forever."""
        if rqmt.get("gpu", 0) > len(self.gpus):
            raise BoulderError(f"the task asks for {rqmt['gpu']} GPU(s), but this machine has {len(self.gpus)}")
        if rqmt.get("multi_node_slots"):
            raise BoulderError("multi_node_slots needs a cluster")
        cpu, mem = min(rqmt.get("cpu", 1), self.cpus), min(gigabytes(rqmt.get("mem", 1)), self.mem)
        return {"gpu": 0, "time": 1, **rqmt, "cpu": cpu, "mem": mem}


def task_environment(cpu: float) -> dict[str, str]:
    """Thread counts that follow `cpu`, and search paths with which a child process finds the setup and its tools."""
    imports = [gs.BASE_DIR, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    return {
        **dict.fromkeys(_THREAD_VARIABLES, str(max(1, math.ceil(cpu)))),
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)]),
        "PYTHONPATH": os.pathsep.join(dict.fromkeys(map(os.path.abspath, imports))),
        "PYTHONUNBUFFERED": "1",
        "SIS_MANAGER": chosen_manager(),
    }


def _usable_cpus() -> float:
    cpus: float = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # a container's quota; "max" where it has none
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cpus = min(cpus, int(quota) / int(period))
    return cpus


def _visible_gpus() -> tuple[str, ...]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return tuple(name for name in visible.split(",") if name not in ("", "-1"))
    return tuple(map(str, range(len(glob.glob("/dev/nvidia[0-9]*")))))
