"""The wall time of `sis manager`, with jobs that write one short file.

.venv/bin/python benchmarks/manager.py
"""

import os
import subprocess
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

SIS = Path(__file__).resolve().parents[1] / "sis"
RUNS = 5

JOB = """
from pathlib import Path

from recipe.workflow import Job


class Step(Job):
    def __init__(self, source):
        self.out = self.output_path("text")

    def run(self):
        Path(self.out).write_text("done")
"""
CONFIG = """
from recipe.mine.steps import Step
from recipe.workflow import tk


def chain(length, path=None):
    for index in range(1, length + 1):
        path = Step(path).out
        if index % 10 == 0 or index == length:
            path.creator.add_alias(str(index))
            tk.register_output(str(index), path)


def blocked(length):
    chain(length, tk.Path("absent"))
"""


def seconds_to_run(setup: Path, call: str, expected: str) -> float:
    environment = {**os.environ, "SIS_MANAGER": "embedded", "SIS_ENGINE": "local"}
    start = perf_counter()
    done = subprocess.run([SIS, "manager", f"config.x.{call}"], cwd=setup, env=environment, capture_output=True)
    seconds = perf_counter() - start
    if expected.encode() not in done.stdout + done.stderr:
        raise SystemExit(f"{call} went wrong:\n{done.stderr.decode()}")
    return seconds


def measure() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        setup = Path(folder)
        for name, text in {"recipe/mine/steps.py": JOB, "config/x.py": CONFIG}.items():
            (setup / name).parent.mkdir(parents=True)
            (setup / name).write_text(text)
        return {
            "a chain of 6 jobs": seconds_to_run(setup, "chain(6)", "output/6"),
            "the same again, with nothing to do": seconds_to_run(setup, "chain(6)", "finished already"),
            "loading 10,000 jobs, with 1,000 outputs and aliases": seconds_to_run(
                setup, "blocked(10_000)", "10000 job(s) could not start"
            ),
        }


def main() -> None:
    runs = [measure() for _ in range(RUNS)]
    for name in runs[0]:
        times = [run[name] for run in runs]
        print(f"{name}: median {median(times):.2f} s of {RUNS} runs, from {min(times):.2f} to {max(times):.2f}")


if __name__ == "__main__":
    main()
