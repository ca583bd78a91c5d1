"""Scoring a large corpus in parts: `split`, then `score_part` for each, then `join`."""

import json
import shutil
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from recipe.base.files import FilePath, atomic_path, open_bytes
from recipe.speech.scoring.hypotheses import paired
from recipe.speech.scoring.normalizer import Comparison
from recipe.speech.scoring.score import Score, score_texts, total


def split(search_file: FilePath, manifest: FilePath, parts: Sequence[range], folder: Path) -> None:
    """Writes the ids, references and hypotheses of each range of utterances to a file in `folder`."""
    pairs = paired(search_file, manifest)
    for index, rows in enumerate(parts):
        with atomic_path(folder / f"{index}.texts", checksum=True) as partial, partial.open("w") as file:
            for utterance, hypothesis in islice(pairs, len(rows)):
                print(json.dumps([utterance.id, utterance.text, hypothesis]), file=file)


def score_part(folder: Path, index: int, comparable: Comparison, *, case_sensitive: bool) -> None:
    """Scores one of the files that `split` wrote."""
    with open_bytes(folder / f"{index}.texts") as file:
        result = score_texts(
            map(json.loads, file), folder / f"{index}.alignments", comparable, case_sensitive=case_sensitive
        )
    result.write(folder / f"{index}.score")


def join(folder: Path, count: int, manifest: FilePath, alignments: FilePath) -> Score:
    """Adds up the scores of `count` parts, and concatenates their alignments."""
    result = total([Score.read(folder / f"{index}.score") for index in range(count)], manifest)
    with atomic_path(alignments, checksum=True) as partial, partial.open("wb") as joined:
        for index in range(count):
            with open_bytes(folder / f"{index}.alignments") as file:
                shutil.copyfileobj(file, joined)
    return result
