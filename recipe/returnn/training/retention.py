"""`cleanup_old_models`: which checkpoints stay."""

from collections.abc import Collection

from recipe.returnn.config.options import Cleanup
from recipe.returnn.training.history import History, best_epochs


def epochs_to_keep(cleanup: Cleanup, epochs: Collection[int], history: History) -> set[int]:
    """Of the stored `epochs`: the last ones, the best by each score, and those asked for."""
    kept = set(sorted(epochs)[-cleanup.keep_last_n :])
    kept.update(_milestones(max(epochs, default=0)) if cleanup.keep is None else cleanup.keep)
    for key in {key for data in history.values() for key in data.scores}:
        kept.update(best_epochs(history, key, among=epochs)[: cleanup.keep_best_n])
    return kept.intersection(epochs)


def _milestones(last_epoch: int) -> set[int]:
    """RETURNN's default for `keep`: evenly spaced epochs and doublings, thinning out as the training grows."""
    spacings = ((10, 4, 5), (50, 20, 5), (100, 40, 10))
    long_training = 80 * 2 ** (last_epoch // 240).bit_length(), 20
    every, first = next((spacing[1:] for spacing in spacings if last_epoch <= spacing[0]), long_training)
    return {*range(every, last_epoch + 1, every), *(first * 2**power for power in range(last_epoch.bit_length()))}
