"""Running one command line in either engine."""

import json
import os
from contextlib import chdir, contextmanager
from pathlib import Path
from subprocess import PIPE, Popen

import h5py

from recipe.base.literals import read_literal
from recipe.commands import main

CONFIGS = Path(__file__).with_name("configs")
NAMES = sorted(path.stem for path in CONFIGS.glob("*.config"))
RETURNN_PYTHON = os.environ.get("RETURNN_PYTHON")


def boulder(folder, *arguments):
    with chdir(folder):
        assert main(["run", *arguments]) == 0


@contextmanager
def returnn_engine():
    """A function like `boulder`."""
    environment = os.environ | {"DISABLE_CUDA": "1", "TF_USE_LEGACY_KERAS": "1"}
    command = [RETURNN_PYTHON, Path(__file__).with_name("returnn_side.py")]
    with Popen(command, env=environment, stdin=PIPE, stdout=PIPE, text=True) as process:

        def returnn(folder, *arguments):
            (folder / "log").mkdir(exist_ok=True)
            print(json.dumps([str(folder), *arguments]), file=process.stdin, flush=True)
            assert process.stdout.readline() == "0\n", f"see {folder}/returnn.out"

        yield returnn


def run(engine, folder, name, **overrides):
    arguments = [part for key, value in overrides.items() for part in (f"++{key}", str(value))]
    engine(folder, str(CONFIGS / f"{name}.config"), *arguments)


def search(engine, folder, name, **overrides):
    """By tag, the best text, or for a layer with a beam the scores and texts."""
    output = folder / f"{engine.__name__}.search"
    output.unlink(missing_ok=True)
    options = {"search_data": "dev", "search_output_file": output, "search_output_file_format": "py"}
    run(engine, folder, name, task="search", search_do_eval=0, max_seq_length=0, **options, **overrides)
    return read_literal(output)


def priors_and_scores(engine, folder, **overrides):
    """The files of the hybrid model's two steps: its log priors, and the dev set's frames as a decoder gets them."""
    priors, scores = (folder / f"{engine.__name__}.{kind}" for kind in ("priors", "hdf"))
    run(engine, folder, "hybrid", task="compute_priors", output_file=priors, **overrides)
    data = {"eval": "config:dev", "prior_file": priors, "output_file": scores}
    run(engine, folder, "hybrid", task="forward", **data, **overrides)
    with h5py.File(scores) as file:
        tags, ends = file["seqTags"].asstr()[:], file["seqLengths"][:, 0].cumsum()
        frames = {tag: file["inputs"][start:end] for tag, start, end in zip(tags, [0, *ends], ends, strict=False)}
    return [float(line) for line in priors.read_text().split()], frames
