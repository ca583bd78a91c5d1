"""Writing a training's scores and checkpoints, and removing those that are superseded."""

from contextlib import suppress

from recipe.base.files import partial_path, writing
from recipe.returnn.checkpoints.checkpoint import Checkpoint, checkpoint_path, existing_checkpoints, write_checkpoint
from recipe.returnn.checkpoints.foreign import FOREIGN_FORMATS
from recipe.returnn.checkpoints.history import History, position_file, write_history
from recipe.returnn.run.config.options import Cleanup, TrainOptions
from recipe.returnn.run.train.retention import claims, epochs_to_keep


def save_history(options: TrainOptions, history: History) -> None:
    if options.learning_rate_file is not None:
        write_history(options.learning_rate_file, history)


def save_checkpoint(options: TrainOptions, checkpoint: Checkpoint) -> None:
    path = checkpoint_path(options.model, checkpoint.epoch, unfinished=checkpoint.within is not None)
    write_checkpoint(path, checkpoint)
    if options.save_returnn_checkpoints and checkpoint.within is None:
        for foreign in FOREIGN_FORMATS:
            foreign.write(options.model, checkpoint)
    _remove_superseded(options, checkpoint)


def complete_returnn_checkpoint(options: TrainOptions, start: Checkpoint) -> None:
    """Writes `start` in RETURNN's format, if a kill came between the two formats.

    This starts TensorFlow, so a training calls it only once its devices are chosen.
    """
    if options.save_returnn_checkpoints and checkpoint_path(options.model, start.epoch).exists() and not start.within:
        for foreign in FOREIGN_FORMATS:
            if start.epoch not in foreign.existing(options.model):
                foreign.write(options.model, start)


def tidy_up(options: TrainOptions, start: Checkpoint) -> None:
    """Finishes the saving of the checkpoint `start`, in case a kill interrupted it."""
    for epoch in range(max(start.epoch, 1), min(start.epoch + options.save_interval, options.num_epochs) + 1):
        path = checkpoint_path(options.model, epoch, unfinished=True)
        with suppress(OSError):  # A later save overwrites a finished epoch's partial file, but maybe not this one.
            partial_path(path).unlink()
    if start.epoch:
        save_history(options, start.history)
        _remove_superseded(options, start)


def _remove_superseded(options: TrainOptions, latest: Checkpoint) -> None:
    # Later files are damaged, or from a longer run. They must not count as the last ones.
    stored, unfinished = (
        {epoch: path for epoch, path in files.items() if epoch <= latest.finished_epochs}
        for files in (existing_checkpoints(options.model), existing_checkpoints(options.model, unfinished=True))
    )
    superseded = list(unfinished.values())
    if latest.within is None:
        superseded.append(position_file(options.model))
    if stored and (cleanup := options.cleanup_old_models):
        rule = cleanup if isinstance(cleanup, Cleanup) else Cleanup()
        kept = epochs_to_keep(rule, stored, latest.history, claims(options.model))
        for epoch in sorted(stored.keys() - kept):
            superseded.append(stored[epoch])
            for foreign in FOREIGN_FORMATS if options.save_returnn_checkpoints else ():
                foreign.remove(options.model, epoch)
    for path in superseded:
        with writing(path):
            path.unlink(missing_ok=True)
