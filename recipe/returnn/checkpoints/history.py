"""The learning rate and scores of each epoch, and RETURNN's `learning_rates` file that holds them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from recipe.base.errors import BoulderError, DataError, near_match
from recipe.base.files import FilePath, write_text
from recipe.base.literals import read_literal


@dataclass(frozen=True)
class EpochData:
    learning_rate: float
    scores: dict[str, float] = field(default_factory=dict)


History = dict[int, EpochData]


def read_history(path: FilePath) -> History:
    """Reads a `learning_rates` file, ours or RETURNN's. Entries that start with ":meta:" are left out."""
    history = read_literal(path, constructors={"EpochData": _epoch_data})
    if not isinstance(history, dict) or not all(
        isinstance(epoch, int) and isinstance(data, EpochData) for epoch, data in history.items()
    ):
        raise DataError(f"{path}: expected a dict from epoch to EpochData(learningRate=..., error=...)")
    return history


def _epoch_data(*, learningRate: Any, error: Any = None) -> EpochData:
    scores = {str(key): value for key, value in dict(error or {}).items()}
    return EpochData(
        float(learningRate), {key: float(value) for key, value in scores.items() if not key.startswith(":meta:")}
    )


def write_history(path: FilePath, history: Mapping[int, EpochData]) -> None:
    lines = []
    for epoch, data in sorted(history.items()):
        scores = {key: float(value) for key, value in sorted(data.scores.items())}
        lines.append(f"{epoch}: EpochData(learningRate={float(data.learning_rate)!r}, error={scores!r}),\n")
    write_text(path, "{\n" + "".join(lines) + "}\n")


def score_key(history: Mapping[int, EpochData], key: str | None = None) -> str:
    """The key of `history` that `key` stands for. Without a key it is the dev score, or else the train score.

    A second loss renames "dev_score" to "dev_score_output", so each of the two stands for the other.
    """
    known = sorted({name for data in history.values() for name in data.scores})
    if key is not None:
        candidates = [key, f"{key}_output", key.removesuffix("_output")]
    else:
        prefixes = ("dev_score_output", "dev_score", "dev_", "train_score_output", "train_score", "")
        candidates = [name for prefix in prefixes for name in known if name.startswith(prefix)]
    for candidate in candidates:
        if candidate in known:
            return candidate
    if key is None or not known:
        raise BoulderError("no epoch has a score")
    raise BoulderError(f"no epoch has the score {key!r}.{near_match(key, known)} The scores are {', '.join(known)}.")


def best_epochs(
    history: Mapping[int, EpochData], key: str | None = None, *, among: Iterable[int] | None = None
) -> list[int]:
    """Epochs by rising score, the earlier first among equals. Those without a finite score are left out."""
    key = score_key(history, key)
    epochs = history.keys() if among is None else history.keys() & set(among)
    scored = [(history[epoch].scores.get(key, math.nan), epoch) for epoch in epochs]
    return [epoch for _, epoch in sorted(pair for pair in scored if math.isfinite(pair[0]))]
