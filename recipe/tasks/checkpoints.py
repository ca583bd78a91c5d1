"""Choosing and averaging the checkpoints of a finished training."""

import operator
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from recipe.base.errors import BoulderError
from recipe.base.files import atomic_path
from recipe.returnn.checkpoints.history import criterion, read_history
from recipe.tasks.training import MODEL_NAME, claim_checkpoints
from recipe.workflow import DelayedBase, Job, Task, tk


class GetBestEpochJob(Job):
    """Finds `out_epoch`, the epoch with the lowest score among those that have a checkpoint and a finite score.

    Args:
        model_dir: The training's `out_model_dir`.
        learning_rates: The training's `out_learning_rates`.
        key: The score to go by, such as "dev_error". By default it is the training objective on the dev set: the sum
            of the losses, each times its `loss_scale`.
        index: 0 is the best epoch, 1 the next best, and -1 the worst.
    """

    def __init__(self, model_dir: tk.Path, learning_rates: tk.Path, key: str | None = None, index: int = 0) -> None:
        self.model_dir = model_dir
        self.learning_rates = learning_rates
        self.key = key
        self.index = index
        self.out_epoch = self.output_var("epoch")
        claim_checkpoints(model_dir, f"lowest-{index + 1}" if index >= 0 else f"highest-{-index}")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        path = self.learning_rates.get_path()
        history = read_history(path)
        measure = criterion(history, self.key)
        print(f"Epochs are ranked by {measure.name}")
        epochs = measure.best_epochs(history, among=_checkpoints(self.model_dir))
        if not -len(epochs) <= self.index < len(epochs):
            raise BoulderError(
                f"{path}: {len(epochs)} epochs have a checkpoint and a finite score, too few for index {self.index}"
            )
        if epochs[self.index] != (by_scores := measure.best_epochs(history)[self.index]):
            print(f"Warning: the scores give epoch {by_scores}, but not all epochs have a checkpoint")
        self.out_epoch.set(epochs[self.index])


class GetBestTFCheckpointJob(GetBestEpochJob):
    """Finds the best epoch as `GetBestEpochJob` does, and copies its checkpoint to `out_checkpoint`.

    Args:
        model_dir: The training's `out_model_dir`.
        learning_rates: The training's `out_learning_rates`.
        key: The score to go by, such as "dev_error". By default it is the training objective on the dev set: the sum
            of the losses, each times its `loss_scale`.
        index: 0 is the best epoch, 1 the next best, and -1 the worst.
    """

    def __init__(self, model_dir: tk.Path, learning_rates: tk.Path, key: str | None = None, index: int = 0) -> None:
        super().__init__(model_dir, learning_rates, key, index)
        self.out_checkpoint = self.output_path("best.h5")

    def run(self) -> None:
        from recipe.returnn.checkpoints.checkpoint import read_checkpoint, write_checkpoint

        super().run()
        (source,) = _files_of(self.model_dir, [self.out_epoch.get()])
        if source.suffix == ".index":  # RETURNN's
            write_checkpoint(self.out_checkpoint.get_path(), read_checkpoint(source))
            return
        with atomic_path(self.out_checkpoint.get_path()) as partial:
            partial.unlink(missing_ok=True)
            try:
                os.link(source, partial)
            except OSError:  # another file system, or one without hard links
                shutil.copyfile(source, partial)


class AverageTFCheckpointsJob(Job):
    """Averages the parameters of some epochs into `out_checkpoint`, which holds no optimiser state.

    Args:
        model_dir: The training's `out_model_dir`.
        epochs: Numbers, or variables such as a `GetBestEpochJob`'s `out_epoch`.

    Example:
        AverageTFCheckpointsJob(training.out_model_dir, range(16, 21))
    """

    def __init__(self, model_dir: tk.Path, epochs: Sequence[int | DelayedBase]) -> None:
        if not epochs:
            raise BoulderError("AverageTFCheckpointsJob needs at least one epoch")
        self.model_dir = model_dir
        self.epochs = epochs
        self.out_checkpoint = self.output_path("average.h5")
        for epoch in epochs:
            if not isinstance(epoch, DelayedBase):
                claim_checkpoints(model_dir, operator.index(epoch))
            elif not isinstance(job := getattr(epoch, "creator", None), GetBestEpochJob) or job.model_dir != model_dir:
                claim_checkpoints(model_dir, "all")  # It could turn out to be any epoch.

    def epoch_of(self, checkpoint: tk.Path) -> int:
        """A training that loads an average starts at epoch 1."""
        return 0

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        epochs = [e if isinstance(e, DelayedBase) else operator.index(e) for e in parsed_args["epochs"]]
        return super().hash(parsed_args | {"epochs": epochs})

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt={"cpu": 1, "mem": 4, "time": 1})

    def run(self) -> None:
        from recipe.returnn.checkpoints.checkpoint import average_checkpoints, write_checkpoint

        epochs = [epoch.get() if isinstance(epoch, DelayedBase) else epoch for epoch in self.epochs]
        write_checkpoint(self.out_checkpoint.get_path(), average_checkpoints(_files_of(self.model_dir, epochs)))


def _checkpoints(model_dir: tk.Path) -> dict[int, Path]:
    from recipe.returnn.checkpoints.checkpoint import finished_checkpoints

    return finished_checkpoints(os.path.join(model_dir.get_path(), MODEL_NAME))


def _files_of(model_dir: tk.Path, epochs: Iterable[int]) -> list[Path]:
    files = _checkpoints(model_dir)
    try:
        return [files[epoch] for epoch in epochs]
    except KeyError as error:
        raise BoulderError(
            f"{model_dir.get_path()} has no checkpoint of epoch {error}, only of {list(files)}. "
            "It was never saved, or was cleaned up before this job was added."
        ) from None
