"""A training's progress: the rate and scores of each epoch, the files that show them, and ranking epochs by them."""

import math
import os
import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from recipe.base.errors import BoulderError, DataError, near_match
from recipe.base.files import FilePath, read_text, write_text
from recipe.base.literals import parse_literal

SkipReason = Literal["no_alignment", "not_finite", "length"]

LARGE_SHARE = 0.05  # of skipped sequences
_SKIP_REASONS = {
    "no_alignment": "had no alignment, since they have too few frames for their labels",
    "not_finite": "were left out, since the loss or gradient of their batch was not finite",
    "length": "were left out by max_seq_length or min_seq_length",
}
_META = ":meta:"  # RETURNN's prefix for entries of an epoch that are no scores
_CHECKSUM = re.compile(r"^# crc32: ([0-9a-f]{8})\s*\Z", re.MULTILINE)
_LOSS_KEY = re.compile(r"(?P<dataset>.+?)_score(_.+)?(?<!:exp)")


@dataclass(frozen=True)
class EpochData:
    """What a training records of an epoch. Checkpoints store the fields as JSON.

    Args:
        learning_rate: The epoch's rate, before a schedule by steps scales it. Newbob continues from this.
        scores: Losses and error rates under RETURNN's names, such as "dev_score".
        effective_learning_rate: Under a schedule by steps, the rate of the epoch's last step.
        objective: With several losses, the weight of each score in the sum by which epochs are ranked.
        skipped: For each dataset and `SkipReason`, the share of the sequences that had no effect.
    """

    learning_rate: float
    scores: dict[str, float] = field(default_factory=dict)
    effective_learning_rate: float | None = None
    objective: dict[str, float] = field(default_factory=dict)
    skipped: dict[str, dict[str, float]] = field(default_factory=dict)


History = dict[int, EpochData]


@dataclass(frozen=True)
class Criterion:
    """What epochs are ranked by: a weighted sum of their scores. Lower is better."""

    weights: Mapping[str, float]

    def of(self, data: EpochData) -> float:
        """NaN if the epoch lacks one of the scores."""
        return sum(weight * data.scores.get(key, math.nan) for key, weight in self.weights.items())

    @property
    def name(self) -> str:
        """Such as "dev_score", or "0.3 * dev_score_aux + dev_score_ctc"."""
        return " + ".join(key if weight == 1 else f"{weight:g} * {key}" for key, weight in self.weights.items())

    def best_epochs(self, history: Mapping[int, EpochData], among: Iterable[int] | None = None) -> list[int]:
        """The best epoch first, and the earlier among equals. Epochs without a finite value are left out."""
        epochs = history.keys() if among is None else history.keys() & set(among)
        ranked = [(self.of(history[epoch]), epoch) for epoch in epochs]
        return [epoch for _, epoch in sorted(pair for pair in ranked if math.isfinite(pair[0]))]


def criterion(history: Mapping[int, EpochData], key: str | None = None) -> Criterion:
    """What to rank the epochs of a training by.

    Args:
        history: The epochs so far.
        key: The name of a score. A second loss renames "dev_score" to "dev_score_output", so either finds the other.
            By default it is the objective that the last epoch records, or else the plain sum of that epoch's losses.
    """
    scored = [data for _, data in sorted(history.items()) if data.scores]
    if not scored:
        raise BoulderError("no epoch has a score")
    if key is None:
        last = scored[-1]
        keys = main_loss_keys(last.scores) or [returnn_score_key(last.scores)]
        return Criterion(last.objective or dict.fromkeys(keys, 1.0))
    known = sorted({name for data in scored for name in data.scores})
    for candidate in (key, f"{key}_output", key.removesuffix("_output")):
        if candidate in known:
            return Criterion({candidate: 1.0})
    raise BoulderError(f"no epoch has the score {key!r}.{near_match(key, known)} The scores are {', '.join(known)}.")


def best_epochs(
    history: Mapping[int, EpochData], key: str | None = None, *, among: Iterable[int] | None = None
) -> list[int]:
    """The epochs, or those `among` some, from the best to the worst by `criterion(history, key)`."""
    return criterion(history, key).best_epochs(history, among)


def main_dataset(scores: Iterable[str]) -> str:
    """The dataset whose scores rank the epochs: "dev", or else the first such as "dev-clean", or else "train"."""
    datasets = {match["dataset"] for match in map(_LOSS_KEY.fullmatch, scores) if match}
    return min((name for name in datasets if re.match(r"dev(\W|_|$)", name)), default="train")


def main_loss_keys(scores: Mapping[str, float]) -> list[str]:
    """The names of the losses on the `main_dataset`."""
    dataset = main_dataset(scores)
    return sorted(match[0] for match in map(_LOSS_KEY.fullmatch, scores) if match and match["dataset"] == dataset)


def returnn_score_key(scores: Mapping[str, float]) -> str:
    """The one score that RETURNN goes by: the loss of the layer "output", or else the dev key that sorts first."""
    for name in ("dev_score", "dev_score_output", "dev_score_output/output"):
        if name in scores:
            return name
    prefixes = ("dev_score_output/", "dev_score", "dev_", "train_score_output", "train_score", "")
    return next(name for prefix in prefixes for name in sorted(scores) if name.startswith(prefix))


def training_warnings(history: Mapping[int, EpochData]) -> list[str]:
    """Sentences for the summary of a training: where an epoch skipped a `LARGE_SHARE` of a dataset, and why."""
    largest: dict[tuple[str, str], tuple[float, int]] = {}
    for epoch, data in history.items():
        for dataset, shares in data.skipped.items():
            for reason, share in shares.items():
                largest[dataset, reason] = max(largest.get((dataset, reason), (0.0, 0)), (share, epoch))
    return [
        f"In epoch {epoch}, {100 * share:.0f} % of the {dataset} sequences {_SKIP_REASONS.get(reason, reason)}."
        for (dataset, reason), (share, epoch) in sorted(largest.items())
        if share >= LARGE_SHARE
    ]


def read_history(path: FilePath) -> History:
    """Reads a `learning_rates` file, Boulder's or RETURNN's, without running it."""
    history = parse_literal(_read_verified(path), path, constructors={"EpochData": _epoch_data})
    if not isinstance(history, dict) or not all(
        isinstance(epoch, int) and isinstance(data, EpochData) for epoch, data in history.items()
    ):
        raise DataError(f"{path}: expected a dict from epoch to EpochData(learningRate=..., error=...)")
    return history


def write_history(path: FilePath, history: Mapping[int, EpochData]) -> None:
    """Writes a `learning_rates` file that RETURNN can read too."""
    lines = []
    for epoch, data in sorted(history.items()):
        entries: dict[str, object] = {key: float(value) for key, value in sorted(data.scores.items())}
        if data.effective_learning_rate is not None:
            entries[f"{_META}effective_learning_rate"] = float(data.effective_learning_rate)
        if data.objective:
            entries[f"{_META}objective"] = dict(sorted(data.objective.items()))
        if data.skipped:
            entries[f"{_META}skipped"] = {name: dict(sorted(by.items())) for name, by in sorted(data.skipped.items())}
        lines.append(f"{epoch}: EpochData(learningRate={float(data.learning_rate)!r}, error={entries!r}),\n")
    _write_with_checksum(path, "{\n" + "".join(lines) + "}\n")


def position_file(model: FilePath) -> Path:
    """The file that tells a manager how far the last checkpoint of `model` is into an unfinished epoch."""
    return Path(f"{os.fspath(model)}.position")


def save_position(model: FilePath, epochs: float) -> None:
    """Writes what `saved_position` reads."""
    _write_with_checksum(position_file(model), f"{epochs!r}\n")


def saved_position(model: FilePath) -> float:
    """In epochs, so 6.5 is half way through epoch 7. It is 0 if no epoch is saved unfinished."""
    path = position_file(model)
    try:
        return float(_read_verified(path)) if path.exists() else 0.0
    except ValueError:
        raise DataError(f"{path}: is damaged: it holds no number") from None


def _epoch_data(*, learningRate: Any, error: Any = None) -> EpochData:
    entries = {str(key): value for key, value in dict(error or {}).items()}
    effective_rate = entries.get(f"{_META}effective_learning_rate")
    return EpochData(
        learning_rate=float(learningRate),
        scores=_numbers({key: value for key, value in entries.items() if not key.startswith(_META)}),
        effective_learning_rate=None if effective_rate is None else float(effective_rate),
        objective=_numbers(entries.get(f"{_META}objective", {})),
        skipped={str(name): _numbers(by) for name, by in dict(entries.get(f"{_META}skipped", {})).items()},
    )


def _numbers(entries: Any) -> dict[str, float]:
    return {str(key): float(value) for key, value in dict(entries).items()}


def _write_with_checksum(path: FilePath, text: str) -> None:
    """The checksum is in the file, and not beside it, since a manager reads these files while they are replaced."""
    write_text(path, f"{text}# crc32: {zlib.crc32(text.encode()):08x}\n")


def _read_verified(path: FilePath) -> str:
    """The text without its last line, the checksum. RETURNN's files and the first release's have none."""
    text = read_text(path)
    if (checksum := _CHECKSUM.search(text)) is None:
        return text
    text = text[: checksum.start()]
    if zlib.crc32(text.encode()) != int(checksum[1], 16):
        raise DataError(f"{path}: is damaged: its checksum is wrong. If you edited the file, delete its last line.")
    return text
