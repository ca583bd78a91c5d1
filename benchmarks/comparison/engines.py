"""The contestants, and one timed run of a contestant's own command."""

import json
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from ctypes.util import find_library
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

from benchmarks.comparison.workload import Workload

PEER_PACKAGES = "returnn==1.20261022.211313 tensorflow==2.21.0 tf-keras==2.21.0 dm-tree h5py setuptools torch==2.13.0"

# RETURNN has no config key for the library of its native ops.
_USE_OPENBLAS = """
import functools as _functools
from returnn.tf.native_op import OpMaker as _OpMaker
_OpMaker.__init__ = _functools.partialmethod(_OpMaker.__init__, blas_lib={!r})
"""


@dataclass(frozen=True)
class Run:
    batch_ends: list[float]  # seconds since the command started
    peak_bytes: int
    result: str  # the scores or the hypotheses, where the task writes them


@dataclass(frozen=True, kw_only=True)
class Engine:
    name: str
    command: list[str]
    batch_line: str = r".*\bbatch \d+/\d+"
    checkpoint_name: str = "weights.h5"
    keys: dict[str, Any] = field(default_factory=dict)
    prolog: str = ""
    environment: dict[str, str] = field(default_factory=dict)
    cores: int | None = None  # by default those of the comparison

    def arguments(self, workload: Workload, folder: Path, weights: Path | None) -> list[str]:
        load = {"load": str(weights / self.checkpoint_name)} if weights else {}
        keys = workload.config(folder) | self.keys | load
        (folder / "config.py").write_text(self.prolog + "".join(f"{key} = {value!r}\n" for key, value in keys.items()))
        return [str(folder / "config.py")]

    def run(self, workload: Workload, cores: int, weights: Path | None = None) -> Run:
        """Every engine is timed from outside, by when its line for each batch arrives."""
        cpus = sorted(os.sched_getaffinity(0))[: self.cores or cores]
        threads = dict.fromkeys(("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"), str(len(cpus)))
        environment = os.environ | self.environment | threads | {"PYTHONUNBUFFERED": "1"}
        with tempfile.TemporaryDirectory() as folder:
            command = [
                "taskset",
                "--cpu-list",
                ",".join(map(str, cpus)),
                *self.command,
                *self.arguments(workload, Path(folder), weights),
            ]
            started = perf_counter()
            with subprocess.Popen(
                command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            ) as process:
                lines = [(perf_counter() - started, line) for line in process.stdout or ()]
                _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit("".join(line for _, line in lines[-40:]) + f"\n{self.name} failed on {workload.net}")
            result = "".join(path.read_text() for name in ("scores", "found") if (path := Path(folder, name)).exists())
        # A progress line may name a batch for a second time.
        ends = {match[0]: time for time, line in reversed(lines) if (match := re.match(self.batch_line, line))}
        return Run(sorted(ends.values()), usage.ru_maxrss * 1024, result)


class Torch(Engine):
    def arguments(self, workload: Workload, folder: Path, weights: Path | None) -> list[str]:
        (folder / "batches.json").write_text(json.dumps([batch.tolist() for batch in workload.batches]))
        return [workload.net, str(workload.data), str(folder / "batches.json")]


def boulder(name: str, cores: int | None = None, **keys: Any) -> Engine:
    return Engine(name=name, command=[sys.executable, "-m", "recipe.commands", "run"], keys=keys, cores=cores)


def baseline(checkout: Path) -> Engine:
    """Another checkout of Boulder, whose command may live in another module."""
    script = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["scripts"]["boulder"]
    code = f"import pkgutil, sys; sys.exit(pkgutil.resolve_name({script!r})())"
    return Engine(name="The baseline", command=[str(checkout.absolute() / ".venv/bin/python"), "-c", code, "run"])


def returnn(python: Path, name: str = "RETURNN", prolog: str = "", **environment: str) -> Engine:
    return Engine(
        name=name,
        command=[str(python), "-m", "returnn"],
        batch_line=r".*, step \d+, .*sec/step",
        checkpoint_name="weights.001",
        prolog=prolog,
        environment={"DISABLE_CUDA": "1", **environment},
    )


def returnn_on_openblas(python: Path) -> Engine:
    name = find_library("openblas")
    if not (paths := [path for folder in ("lib/*", "lib*") for path in Path("/usr").glob(f"{folder}/{name}")]):
        sys.exit("The system has no OpenBLAS. On Debian, install libopenblas0.")
    # An OpenBLAS that is older than the CPU falls back to narrower kernels.
    kernels = {"OPENBLAS_CORETYPE": "SkylakeX"} if "avx512vl" in Path("/proc/cpuinfo").read_text() else {}
    return returnn(python, "RETURNN on OpenBLAS", _USE_OPENBLAS.format(str(paths[0])), **kernels)


def torch(python: Path) -> Engine:
    command = [str(python), "-m", "benchmarks.comparison.torch_ctc"]
    return Torch(name="PyTorch", command=command, environment={"PYTHONPATH": str(Path(__file__).parents[2])})


def peer_python(folder: Path) -> Path:
    """The interpreter of a virtual environment with the peers, which is made or completed first."""
    python = folder.absolute() / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *PEER_PACKAGES.split()], check=True)
    return python
