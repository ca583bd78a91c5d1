"""The task "train": the loop over epochs."""

import logging
import time
from contextlib import closing

from recipe.returnn.backend import Model
from recipe.returnn.config.options import Cleanup, Config
from recipe.returnn.data.files import writing
from recipe.returnn.errors import BoulderError
from recipe.returnn.training.checkpoint import Checkpoint, checkpoint_path, existing_checkpoints, write_checkpoint
from recipe.returnn.training.evaluation import score_dataset, warn_of_unaligned
from recipe.returnn.training.history import EpochData, write_history
from recipe.returnn.training.loader import Loader
from recipe.returnn.training.retention import epochs_to_keep
from recipe.returnn.training.schedule import (
    epoch_learning_rate,
    error_measure,
    overridden_learning_rate,
    step_learning_rate,
)
from recipe.returnn.training.scores import Sums, format_scores
from recipe.returnn.training.step_schedules import Progress
from recipe.returnn.training.trainee import Trainee

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_PROGRESS_LINES = 30


def train(config: Config, model: Model, start: Checkpoint) -> None:
    """Trains `model`, which holds the parameters of `start`, from there up to `num_epochs`."""
    with closing(Trainee(config, model, start)) as trainee:
        _Training(trainee, start).run()


class _Training:
    def __init__(self, trainee: Trainee, start: Checkpoint) -> None:
        options = trainee.config.options
        assert options.model is not None and options.num_epochs is not None
        self._trainee, self._options = trainee, options  # No epoch's `#config` changes the options that are read here.
        self._prefix, self._num_epochs = options.model, options.num_epochs
        self._epoch, self._step, self._history = start.epoch, start.step, dict(start.history)

    def run(self) -> None:
        trainee = self._trainee
        if self._epoch:  # A kill may have come between the writes that end an epoch.
            self._write_history()
            self._remove_old_checkpoints()
        while self._epoch < self._num_epochs:
            self._epoch += 1
            started = time.monotonic()
            trainee.enter(self._epoch)
            if (rate := overridden_learning_rate(trainee.config)) is None:
                rate = epoch_learning_rate(trainee.config.options, self._history, self._epoch)
            scores, last_rate = self._train_epoch(trainee.loaders["train"], rate)
            for name, loader in trainee.loaders.items():
                if name != "train":
                    scores |= score_dataset(trainee.config, trainee.steps, loader, self._epoch)
            self._history[self._epoch] = EpochData(rate, scores)
            summary = f"{format_scores(scores)}, learning rate {last_rate:.3g}, {time.monotonic() - started:.1f} s"
            log.info("Epoch %d/%d: %s", self._epoch, self._num_epochs, summary)
            self._save()
            if self._options.learning_rate_control != "constant":
                error_measure(self._options, self._history)  # A wrong key shows now, and not when it is first used.

    def _train_epoch(self, loader: Loader, epoch_rate: float) -> tuple[dict[str, float], float]:
        """The train scores, and the learning rate of the last step."""
        config, steps = self._trainee.config, self._trainee.steps
        plan = loader.epoch_plan(self._epoch)
        title = f"Epoch {self._epoch}"
        sums, unusable, rate = Sums(), 0, epoch_rate
        last_line = time.monotonic()
        for done, (indices, feed) in enumerate(loader.batches(plan, steps.feed), 1):
            epochs = self._epoch - 1 + done / len(plan)
            progress = Progress(steps=self._step + 1, epochs=epochs, num_epochs=self._num_epochs)
            rate = step_learning_rate(config, epoch_rate, progress)
            batch_sums = steps.train(feed, step=self._step, learning_rate=rate)
            self._step += 1
            place = f"{title}, batch {done}/{len(plan)}"
            if batch_sums is None:
                unusable += 1
                problem = f"{place}: the loss or gradient is not finite. The sequences are {loader.describe(indices)}."
                if self._options.stop_on_nonfinite_train_score:
                    raise BoulderError(problem)
                log.warning("%s The batch is left out.", problem)
                continue
            sums += batch_sums
            log.debug("%s: %s, learning rate %.3g", place, format_scores(batch_sums.scores("train")), rate)
            if time.monotonic() - last_line > _SECONDS_BETWEEN_PROGRESS_LINES:
                last_line = time.monotonic()
                log.info("%s: %s", place, format_scores(sums.scores("train")))
        if unusable == len(plan):
            raise BoulderError(f"{title}: no batch had a finite loss and gradient. Try a lower learning rate.")
        warn_of_unaligned(sums, title)
        return sums.scores("train", exp=self._options.calculate_exp_loss), rate

    def _save(self) -> None:
        # The scores come first, so that whoever sees a checkpoint finds its scores too.
        self._write_history()
        if self._epoch % self._options.save_interval == 0 or self._epoch == self._num_epochs:
            checkpoint = Checkpoint(
                params=self._trainee.model.get_params(),
                optimizer=self._trainee.optimizer.get_state(),
                epoch=self._epoch,
                step=self._step,
                history=self._history,
                network_hash=self._trainee.network_hash,
            )
            write_checkpoint(checkpoint_path(self._prefix, self._epoch), checkpoint)
            self._remove_old_checkpoints()

    def _write_history(self) -> None:
        if self._options.learning_rate_file is not None:
            write_history(self._options.learning_rate_file, self._history)

    def _remove_old_checkpoints(self) -> None:
        if not (cleanup := self._options.cleanup_old_models):
            return
        # Later files are damaged, or from a longer run. They must not count as the last ones.
        stored = {epoch: path for epoch, path in existing_checkpoints(self._prefix).items() if epoch <= self._epoch}
        kept = epochs_to_keep(cleanup if isinstance(cleanup, Cleanup) else Cleanup(), stored, self._history)
        for epoch in stored.keys() - kept:
            with writing(stored[epoch]):
                stored[epoch].unlink(missing_ok=True)
