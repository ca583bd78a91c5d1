"""Carrying the weights of labels over to another vocabulary."""

from collections.abc import Sequence

import numpy as np

from recipe.speech.text import normalized
from recipe.speech.tokenizers.labels import WORD_START


def matching_labels(old: Sequence[str], new: Sequence[str]) -> list[int | None]:
    """For each new label, the old one that is spelled the same, or else so but for case and accents, or else None."""
    exact = {label.replace(WORD_START, " "): index for index, label in enumerate(old)}
    similar = {_plain(label): index for label, index in reversed(exact.items())}
    texts = (label.replace(WORD_START, " ") for label in new)
    return [exact.get(text, similar.get(_plain(text))) for text in texts]


def with_rows(values: np.ndarray, axis: int, num_labels: int, rows: Sequence[int | None]) -> np.ndarray:
    """`values` with these `rows` in place of its first `num_labels` along `axis`. None stands for a typical row.

    That is the median, since the weights of special labels that a model never gives are far from all others.
    """
    labels, others = np.split(values, [num_labels], axis)
    choices = np.concatenate([labels, np.median(labels, axis, keepdims=True)], axis)
    return np.concatenate([choices.take([-1 if row is None else row for row in rows], axis), others], axis)


def _plain(label: str) -> str:
    letters = normalized(label.casefold(), "NFD")
    return "".join(letter for letter in letters if not "\u0300" <= letter <= "\u036f") or label
