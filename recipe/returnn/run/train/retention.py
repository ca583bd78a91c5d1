"""`cleanup_old_models`: which checkpoints stay.

An empty file MODEL.CLAIM.keep protects checkpoints, also of a training that is running already. A claim is an epoch,
"all", or "lowest-N" or "highest-N" for that many epochs by the objective and by each score.
"""

import os
import re
from collections.abc import Collection
from pathlib import Path

from recipe.base.files import FilePath, writing
from recipe.returnn.checkpoints.history import Criterion, History, criterion
from recipe.returnn.run.config.options import Cleanup


def claim(model: FilePath, what: str) -> None:
    """Protects checkpoints of `model` from the cleanup."""
    if not (path := Path(f"{os.fspath(model)}.{what}.keep")).exists():
        with writing(path):
            path.touch()


def claims(model: FilePath) -> set[str]:
    """What has been claimed of the checkpoints of `model`."""
    folder, prefix = os.path.split(model)
    pattern = re.compile(re.escape(prefix) + r"\.(all|(?:lowest-|highest-)?[0-9]+)\.keep")
    return {match[1] for match in map(pattern.fullmatch, os.listdir(folder or ".")) if match}


def epochs_to_keep(
    cleanup: Cleanup, epochs: Collection[int], history: History, claimed: Collection[str] = ()
) -> set[int]:
    """Of the stored `epochs`: the last ones, the best by the objective and by each score, and those asked for."""
    if "all" in claimed:
        return set(epochs)
    kept = set(sorted(epochs)[-cleanup.keep_last_n :])
    kept.update(_milestones(max(epochs, default=0)) if cleanup.keep is None else cleanup.keep)
    kept.update(_numbers(claimed, ""))
    lowest, highest = (max(_numbers(claimed, kind), default=0) for kind in ("lowest", "highest"))
    criteria = [Criterion({key: 1.0}) for key in {key for data in history.values() for key in data.scores}]
    for each in [*criteria, criterion(history)] if criteria else []:
        ranked = each.best_epochs(history, among=epochs)
        kept.update(ranked[:lowest], ranked[::-1][:highest])
        if not each.weights.keys() <= set(cleanup.ignore_score_keys):
            kept.update(ranked[: cleanup.keep_best_n])
    return kept.intersection(epochs)


def _numbers(claimed: Collection[str], kind: str) -> list[int]:
    return [int(number) for own_kind, _, number in (what.rpartition("-") for what in claimed) if own_kind == kind]


def _milestones(last_epoch: int) -> set[int]:
    """RETURNN's default for `keep`: evenly spaced epochs and doublings, thinning out as the training grows."""
    spacings = ((10, 4, 5), (50, 20, 5), (100, 40, 10))  # up to this epoch: the spacing, and the first doubling
    long_training = 80 * 2 ** (last_epoch // 240).bit_length(), 20
    every, first = next((spacing[1:] for spacing in spacings if last_epoch <= spacing[0]), long_training)
    return {*range(every, last_epoch + 1, every), *(first * 2**power for power in range(last_epoch.bit_length()))}
