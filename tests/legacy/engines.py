"""Command lines for the configs in configs/, which both engines take, and readers of the files that they write."""

from contextlib import chdir
from pathlib import Path

import h5py

from recipe.base.literals import read_literal
from recipe.commands import main

CONFIGS = Path(__file__).with_name("configs")
NAMES = sorted(path.stem for path in CONFIGS.glob("*.config"))

SEARCH = {
    "task": "search",
    "search_data": "dev",
    "search_do_eval": 0,
    "max_seq_length": 0,
    "search_output_file": "found",
    "search_output_file_format": "py",
}
# The hybrid model's two steps towards a decoder.
PRIORS = {"task": "compute_priors", "output_file": "priors"}
SCORES = {"task": "forward", "eval": "config:dev", "prior_file": "priors", "output_file": "scores.hdf"}


def as_arguments(overrides):
    return [part for key, value in overrides.items() for part in (f"++{key}", str(value))]


def boulder(folder, *arguments):
    with chdir(folder):
        assert main(["run", *arguments]) == 0


def run(folder, name, **overrides):
    boulder(folder, str(CONFIGS / f"{name}.config"), *as_arguments(overrides))


def search(folder, name, **overrides):
    """By tag, the best text, or for a layer with a beam the scores and texts."""
    run(folder, name, **SEARCH, **overrides)
    return read_literal(folder / SEARCH["search_output_file"])


def read_priors_and_scores(folder):
    """The hybrid model's log priors, and by tag the dev set's frames as a decoder gets them."""
    with h5py.File(folder / SCORES["output_file"]) as file:
        tags, ends = file["seqTags"].asstr()[:], file["seqLengths"][:, 0].cumsum()
        frames = {tag: file["inputs"][start:end] for tag, start, end in zip(tags, [0, *ends], ends, strict=False)}
    return [float(line) for line in (folder / PRIORS["output_file"]).read_text().split()], frames
