"""How time and peak memory grow with ten times the utterances, in training, feature extraction and scoring.

.venv/bin/python benchmarks/growth.py [--utterances 2500]

Each figure comes from a process of its own. Start-up is not timed, as it would hide growth. A job's tasks run one after
the other, so its memory is that of the largest.
"""

import argparse
import multiprocessing
import os
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

FACTOR = 10
TIME_LIMIT, MEMORY_LIMIT = 11, 1.2
EPOCHS = 4
WARM_UP_UTTERANCES = 20
DIM, LABELS, RECORDINGS, SAMPLE_RATE = 40, 30, 50, 16000


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    mebibytes: float


def write_corpus(folder: Path, count: int) -> None:
    """Utterances of 0.2 to 0.4 s and 6 words, with their features, labels and hypotheses."""
    import numpy as np
    import soundfile

    from recipe.returnn.data.hdf import HDFWriter
    from recipe.speech.manifest import Utterance, write_manifest

    folder.mkdir()
    noise, choices = np.random.default_rng(0), random.Random(0)
    frames = [20 + 20 * number // RECORDINGS for number in range(RECORDINGS)]
    for number, length in enumerate(frames):
        soundfile.write(folder / f"{number}.wav", noise.normal(0, 0.1, length * SAMPLE_RATE // 100), SAMPLE_RATE)
    words = [f"w{number}" for number in range(1000)]
    utterances, hypotheses = [], []
    with HDFWriter(folder / "data.hdf", DIM) as data, HDFWriter(folder / "classes.hdf", LABELS, sparse=True) as labels:
        for index in range(count):
            tag, number = f"corpus/speaker-{index // 100}/utterance-{index}", choices.randrange(RECORDINGS)
            said = choices.choices(words, k=6)
            heard = [word if choices.random() < 0.9 else choices.choice(words) for word in said]
            audio, duration = folder / f"{number}.wav", frames[number] / 100
            utterances.append(Utterance(tag, audio=audio, text=" ".join(said), duration=duration))
            hypotheses.append(f"{tag!r}: {' '.join(heard)!r},\n")
            data.add(tag, noise.random((frames[number], DIM), np.float32))
            labels.add(tag, noise.integers(LABELS, size=6))
    write_manifest(folder / "manifest.jsonl", utterances)
    (folder / "search.py").write_text("".join(["{\n", *hypotheses, "}\n"]))


def training(folder: Path) -> Cost:
    """The median time between the epochs that `boulder run` logs. The net is tiny, so data counts."""
    import psutil

    parts = {key: {"class": "HDFDataset", "files": [f"{key}.hdf"]} for key in ("data", "classes")}
    config = {
        "network": {
            "hidden": {"class": "linear", "from": "data", "activation": "relu", "n_out": 32},
            "output": {"class": "softmax", "from": "hidden", "loss": "ctc", "target": "classes"},
        },
        "extern_data": {"data": {"dim": DIM}, "classes": {"dim": LABELS, "sparse": True}},
        "train": {"class": "MetaDataset", "datasets": parts, "data_map": {key: (key, "data") for key in parts}},
        "batching": "laplace:.500",
        "batch_size": 2000,
        "optimizer": "adam",
        "learning_rate": 0.001,
        "num_epochs": EPOCHS,
        "model": "model/epoch",
    }
    (folder / "train.config").write_text("".join(f"{key} = {value!r}\n" for key, value in config.items()))
    command = [sys.executable, "-u", "-m", "recipe.commands", "run", "train.config"]
    marks = []
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        for line in process.stdout:
            if re.search(rf"Epoch \d+/{EPOCHS}: ", line):
                marks.append((time.perf_counter(), sum(psutil.Process(process.pid).cpu_times()[:2])))
    if process.returncode or len(marks) != EPOCHS:
        raise RuntimeError(f"boulder run ended after {len(marks)} epochs, with the status {process.returncode}")
    seconds, cpu_seconds = (median(end - start for start, end in pairwise(clock)) for clock in zip(*marks, strict=True))
    return Cost(seconds, cpu_seconds, _peak_mebibytes(resource.RUSAGE_CHILDREN))


def feature_extraction(folder: Path) -> Cost:
    from recipe.tasks.features import LogMelFeaturesJob
    from recipe.workflow import input_path

    return _job_cost(folder, lambda corpus: LogMelFeaturesJob(input_path(corpus / "manifest.jsonl"), cpu_rqmt=1))


def scoring(folder: Path) -> Cost:
    from recipe.tasks.scoring import ScoreJob
    from recipe.workflow import input_path

    return _job_cost(
        folder, lambda corpus: ScoreJob(*map(input_path, [corpus / "search.py", corpus / "manifest.jsonl"]))
    )


def _job_cost(folder: Path, make_job: Callable[[Path], Any]) -> Cost:
    from recipe.workflow import gs

    os.chdir(folder)
    gs.BASE_DIR = str(folder)
    for job in map(make_job, [folder.with_name(str(WARM_UP_UTTERANCES)), folder]):
        Path(job._sis_file(gs.JOB_OUTPUT)).mkdir(parents=True)
        started, cpu_started = time.perf_counter(), time.process_time()
        for task in job.tasks():
            for arguments in (call for task_id in task.task_ids() for call in task.calls(task_id)):
                getattr(job, task.name())(*arguments)
    return Cost(time.perf_counter() - started, time.process_time() - cpu_started, _peak_mebibytes(resource.RUSAGE_SELF))


def _peak_mebibytes(who: int) -> float:
    return resource.getrusage(who).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """A child's peak memory starts at its parent's, so this process imports and holds next to nothing."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--utterances", type=int, default=2500, help="of the smaller corpus")
    small = parser.parse_args().utterances
    if small <= WARM_UP_UTTERANCES:
        parser.error(f"--utterances must be above {WARM_UP_UTTERANCES}")
    os.environ["SIS_MANAGER"] = "embedded"
    print(f"From {small:,} to {FACTOR * small:,} utterances. The ratios may be {TIME_LIMIT} and {MEMORY_LIMIT}.\n")
    print(
        "| Work | Seconds | Ratio | CPU seconds | Ratio | Peak MiB | Ratio |\n|---|--:|--:|--:|--:|--:|--:|", flush=True
    )
    with tempfile.TemporaryDirectory(prefix="boulder-growth-") as scratch:
        for count in (WARM_UP_UTTERANCES, small, FACTOR * small):
            in_new_process(write_corpus, Path(scratch, str(count)), count)
        for name, work in {"Epoch": training, "Feature extraction": feature_extraction, "Scoring": scoring}.items():
            few, many = (in_new_process(work, Path(scratch, str(count))) for count in (small, FACTOR * small))
            cells = (
                f"{before:.{digits}f} → {after:.{digits}f} | {after / before:.2f}"
                for before, after, digits in zip(few, many, (2, 2, 0), strict=True)
            )
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
