"""Reading vocabulary files."""

from collections.abc import Sequence
from typing import Any

from recipe.base.errors import DataError
from recipe.base.files import FilePath, read_text
from recipe.base.literals import is_pickle, parse_literal, read_plain_pickle


def read_labels(path: FilePath, *, words: bool = True) -> dict[str, int]:
    """Label to index, from a dict literal, a pickled dict (.pkl) or a file with one label a line."""
    if is_pickle(path):
        return check_indices(read_plain_pickle(path), path)
    text = read_text(path)
    if text.lstrip().startswith("{"):
        return check_indices(parse_literal(text, path), path)
    # A space is a character like any other, but never part of a word. A no-break space may be.
    labels = (
        [line.strip(" \t") for line in text.rstrip(" \t\n").split("\n")] if words else text.rstrip("\n").split("\n")
    )
    for line, label in enumerate(labels, 1):
        if not label or (words and (" " in label or "\t" in label)):
            raise DataError(f"{path}, line {line}: expected one label, found {label!r:.60}")
    return number_labels(labels, f"{path}, line")


def check_indices(indices: Any, path: FilePath) -> dict[str, int]:
    """Returns `indices` after checking that it maps labels to indices from 0, without a gap."""
    if not isinstance(indices, dict) or not indices:
        raise DataError(f"{path}: expected a dict from label to index, found {indices!r:.60}")
    for label, index in indices.items():
        if not isinstance(label, str) or not isinstance(index, int) or index < 0:
            raise DataError(f"{path}: expected a label and its index, found {label!r:.60}: {index!r:.60}")
    used = set(indices.values())
    if unused := set(range(len(used))) - used:
        raise DataError(f"{path}: no label has the index {min(unused)}, though the indices go up to {max(used)}")
    return indices


def number_labels(labels: Sequence[str], place: str) -> dict[str, int]:
    """Label to index, for a list of distinct labels. `place` stands before a label's number in errors."""
    indices: dict[str, int] = {}
    for index, label in enumerate(labels):
        if indices.setdefault(label, index) != index:
            raise DataError(f"{place} {index + 1}: the label {label!r} is repeated")
    return indices
