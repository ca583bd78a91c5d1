"""The task "train": the loop over epochs."""

import logging
import math
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from recipe.base.errors import BoulderError
from recipe.returnn.backend import Model
from recipe.returnn.checkpoints.checkpoint import Checkpoint, EpochSoFar
from recipe.returnn.checkpoints.history import EpochData
from recipe.returnn.checkpoints.position import save_position
from recipe.returnn.checkpoints.scores import format_scores
from recipe.returnn.run.config.options import Config
from recipe.returnn.run.config.step_schedules import Progress
from recipe.returnn.run.evaluate import score_dataset, warn_of_unaligned
from recipe.returnn.run.train.events import Events
from recipe.returnn.run.train.interruption import Interrupted, deferred_sigterm
from recipe.returnn.run.train.records import save_checkpoint, save_history
from recipe.returnn.run.train.replicas import Team
from recipe.returnn.run.train.schedule import (
    epoch_learning_rate,
    error_measure,
    overridden_learning_rate,
    step_learning_rate,
)
from recipe.returnn.run.train.state import Trainee

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_PROGRESS_LINES = 30
_STEPS_BETWEEN_EVENTS = 50


def train(config: Config, model: Model, start: Checkpoint, team: Team) -> None:
    """Trains `model`, which holds the parameters of `start`, from there up to `num_epochs`."""
    with ExitStack() as stack:
        trainee = stack.enter_context(closing(Trainee(config, model, start, team)))
        events = None
        if team.worker.is_chief and (folder := config.options.tf_log_dir):
            path = Path(f"{config.options.model}.tensorboard" if folder is True else folder)
            events = stack.enter_context(closing(Events(path, epoch=start.finished_epochs, step=start.step)))
        signals = stack.enter_context(deferred_sigterm())
        with team.together():
            _Training(trainee, start, events, signals).run()


class _Training:
    def __init__(self, trainee: Trainee, start: Checkpoint, events: Events | None, signals: list[int]) -> None:
        options = trainee.config.options
        assert options.num_epochs is not None
        self._trainee, self._options = trainee, options  # No epoch's `#config` changes the options that are read here.
        self._team, self._events, self._signals = trainee.team, events, signals
        self._num_epochs = options.num_epochs
        self._epoch, self._step, self._history = start.finished_epochs, start.step, dict(start.history)
        self._so_far, self._share_of_epoch = start.within or EpochSoFar(), 0.0
        self._saved_step, self._saved_at = start.step, time.monotonic()

    def run(self) -> None:
        trainee = self._trainee
        while self._epoch < self._num_epochs:
            self._epoch += 1
            started = time.monotonic()
            trainee.enter(self._epoch)
            if (rate := overridden_learning_rate(trainee.config)) is None:
                rate = epoch_learning_rate(trainee.config.options, self._history, self._epoch)
            last_rate = self._train_epoch(rate)
            scores = self._so_far.sums.scores("train", exp=self._options.calculate_exp_loss)
            for name, loader in trainee.loaders.items():
                if name != "train":
                    scores |= score_dataset(trainee.config, trainee.steps, loader, self._epoch, self._after_batch)
            summary = f"{format_scores(scores)}, learning rate {last_rate:.3g}, {time.monotonic() - started:.1f} s"
            log.info("Epoch %d/%d: %s", self._epoch, self._num_epochs, summary)
            self._end_epoch(EpochData(rate, scores), last_rate)

    def _train_epoch(self, epoch_rate: float) -> float:
        """Returns the learning rate of the last step."""
        config, steps, loader = self._trainee.config, self._trainee.steps, self._trainee.loaders["train"]
        plan, so_far, title = loader.epoch_plan(self._epoch), self._so_far, f"Epoch {self._epoch}"
        # A position in sequences keeps its meaning if a training resumes with another batch size.
        ends = np.cumsum([len(indices) for indices in plan])
        first = int(np.searchsorted(ends, so_far.sequences, side="right"))

        def rate_of(steps: int, done: int) -> float:
            progress = Progress(steps=steps, epochs=self._epoch - 1 + done / len(plan), num_epochs=self._num_epochs)
            return step_learning_rate(config, epoch_rate, progress)

        last_line = time.monotonic()
        for done, (indices, feed) in enumerate(steps.feeds(loader, plan[first:]), first + 1):
            place, rate = f"{title}, batch {done}/{len(plan)}", rate_of(self._step + 1, done)
            if (sums := steps.train(feed, step=self._step, learning_rate=rate)) is None:
                self._report_unusable(place, indices)
            else:
                so_far.sums += sums
                so_far.usable_batches += 1
                log.debug("%s: %s, learning rate %.3g", place, format_scores(sums.scores("train")), rate)
                if self._events and self._step % _STEPS_BETWEEN_EVENTS == 0:
                    self._events.add("step", self._step + 1, sums.scores("train") | {"learning_rate": rate})
            self._step, so_far.sequences = self._step + 1, int(ends[done - 1])
            self._share_of_epoch = done / len(plan)
            if time.monotonic() - last_line > _SECONDS_BETWEEN_PROGRESS_LINES:
                last_line = time.monotonic()
                log.info("%s: %s", place, format_scores(so_far.sums.scores("train")))
            self._after_batch()
        if not so_far.usable_batches:
            raise BoulderError(f"{title}: no batch had a finite loss and gradient. Try a lower learning rate.")
        warn_of_unaligned(so_far.sums, title)
        return rate_of(self._step, len(plan))

    def _report_unusable(self, place: str, indices: np.ndarray) -> None:
        trainee = self._trainee
        cause = trainee.diagnosis.explain(trainee.loaders["train"], self._team.shares(indices), self._step)
        problem = f"{place}: the loss or gradient is not finite. {cause}"
        if self._options.stop_on_nonfinite_train_score:
            raise BoulderError(problem)
        log.warning("%s The batch is left out.", problem)

    def _after_batch(self) -> None:
        # A signal may reach the workers at different steps, and one that went on alone would hang.
        stop, minutes = self._team.any(bool(self._signals)), self._options.save_interval_minutes
        is_due = time.monotonic() - self._saved_at >= 60 * (math.inf if minutes is None else minutes)
        if (stop or is_due) and self._step != self._saved_step:
            self._save(self._so_far)
        if stop:
            self._team.any(True)  # Slurm ends all workers with the first, so they wait until the chief has written.
            raise Interrupted(f"Stopped by SIGTERM in epoch {self._epoch}. A checkpoint holds all that was done.")

    def _end_epoch(self, data: EpochData, last_rate: float) -> None:
        self._history[self._epoch], self._so_far = data, EpochSoFar()
        # The scores come first, so that whoever sees a checkpoint finds its scores too.
        if self._events:
            self._events.add("epoch", self._epoch, data.scores | {"learning_rate": last_rate})
        if self._team.worker.is_chief:
            save_history(self._options, self._history)
        if self._epoch % self._options.save_interval == 0 or self._epoch == self._num_epochs:
            self._save(None)
        if self._options.learning_rate_control != "constant":
            error_measure(self._options, self._history)  # A wrong key shows now, and not when it is first used.

    def _save(self, within: EpochSoFar | None) -> None:
        if self._team.worker.is_chief:
            checkpoint = Checkpoint(
                params=self._trainee.model.get_params(),
                optimizer=self._trainee.optimizer.get_state(),
                epoch=self._epoch,
                step=self._step,
                history=self._history,
                network_hash=self._trainee.network_hash,
                within=within,
            )
            save_checkpoint(self._options, checkpoint)
            if within is not None:
                assert self._options.model is not None
                save_position(self._options.model, self._epoch - 1 + self._share_of_epoch)
        self._saved_step, self._saved_at = self._step, time.monotonic()
