"""The task "train": the loop over epochs."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from recipe.base.errors import BoulderError, DataError
from recipe.returnn.backend import Model
from recipe.returnn.backend.devices import on_gpu
from recipe.returnn.checkpoints.checkpoint import Checkpoint, EpochSoFar
from recipe.returnn.checkpoints.history import (
    EpochData,
    SkipReason,
    criterion,
    main_dataset,
    main_loss_keys,
    returnn_score_key,
    save_position,
)
from recipe.returnn.checkpoints.scores import Sums, format_scores
from recipe.returnn.run.config.options import Config, TrainOptions
from recipe.returnn.run.config.step_schedules import Progress
from recipe.returnn.run.evaluate import DatasetScores, dataset_scores, score_dataset
from recipe.returnn.run.train.distribution.replicas import Replicas
from recipe.returnn.run.train.distribution.workers import Interrupted, deferred_sigterm
from recipe.returnn.run.train.events import Events
from recipe.returnn.run.train.optimization.schedule import (
    epoch_learning_rate,
    newbob_criterion,
    overridden_learning_rate,
    step_learning_rate,
    warn_of_moved_cycle,
)
from recipe.returnn.run.train.saving import save_checkpoint, save_history
from recipe.returnn.run.train.state import TrainState

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_PROGRESS_LINES = 30
_STEPS_BETWEEN_EVENTS = 50


def train(config: Config[TrainOptions], model: Model, start: Checkpoint, replicas: Replicas) -> None:
    """Trains `model`, which holds the parameters of `start`, from there up to `num_epochs`."""
    warn_of_moved_cycle(config, start)
    with ExitStack() as stack:
        state = stack.enter_context(closing(TrainState(config, model, start, replicas)))
        events = None
        if replicas.worker.is_chief and (folder := config.options.tf_log_dir):
            path = Path(f"{config.options.model}.tensorboard" if folder is True else folder)
            events = stack.enter_context(closing(Events(path, epoch=start.finished_epochs, step=start.step)))
        signals = stack.enter_context(deferred_sigterm())
        with replicas.together():
            _Training(state, start, events, signals).run()


class _Launched(NamedTuple):
    """A step whose result the host has not read yet. `result` waits for it."""

    place: str
    indices: np.ndarray
    step: int
    rate: float
    result: Callable[[], Sums | None]


class _Training:
    def __init__(self, state: TrainState, start: Checkpoint, events: Events | None, signals: list[int]) -> None:
        self._state, self._replicas, self._events, self._signals = state, state.replicas, events, signals
        self._options = state.config.options  # only for keys that no epoch's `#config` can change
        self._epoch, self._step, self._history = start.finished_epochs, start.step, dict(start.history)
        self._so_far, self._share_of_epoch = start.within or EpochSoFar(), 0.0
        self._saved_step, self._saved_at = start.step, time.monotonic()
        self._logged_criterion = ""
        self._launched: deque[_Launched] = deque()
        # A GPU gets its next step before the host waits for the last. A training that is to stop at a step that isn't
        # finite doesn't run ahead, so that the diagnosis sees that step's weights.
        self._steps_ahead = int(on_gpu() and not self._options.stop_on_nonfinite_train_score)

    def run(self) -> None:
        while self._epoch < self._options.num_epochs:
            self._epoch += 1
            started = time.monotonic()
            self._state.enter(self._epoch)
            data = self._run_epoch()
            last_rate = data.learning_rate if data.effective_learning_rate is None else data.effective_learning_rate
            summary = f"{format_scores(data.scores)}, learning rate {last_rate:.3g}, {time.monotonic() - started:.1f} s"
            log.info("Epoch %d/%d: %s", self._epoch, self._options.num_epochs, summary)
            self._end_epoch(data, last_rate)

    def _run_epoch(self) -> EpochData:
        """Trains for the rest of the current epoch, and scores the other datasets."""
        state, options = self._state, self._state.config.options
        rate = overridden_learning_rate(state.config)
        if rate is None:
            rate = epoch_learning_rate(options, self._history, self._epoch)
        plan = state.loaders["train"].epoch_plan(self._epoch)
        last_rate = self._train_batches(plan, rate)
        results = {"train": self._train_scores()}
        score = partial(score_dataset, epoch=self._epoch, exp=options.calculate_exp_loss, after_batch=self._after_batch)
        results |= {name: score(state.steps, loader) for name, loader in state.loaders.items() if name != "train"}

        shares: dict[str, dict[SkipReason, float]] = {
            name: {"no_alignment": max(result.unaligned.values(), default=0.0)} for name, result in results.items()
        }
        shares["train"]["length"] = state.loaders["train"].share_left_out
        shares["train"]["not_finite"] = max(0.0, 1 - self._so_far.usable_batches / len(plan))
        skipped = {name: {str(why): share for why, share in by.items() if share} for name, by in shares.items()}
        scores = {key: value for result in results.values() for key, value in result.scores.items()}
        has_step_rates = options.step_schedule is not None or options.dynamic_learning_rate is not None
        return EpochData(
            learning_rate=rate,
            scores=scores,
            effective_learning_rate=last_rate if has_step_rates else None,
            objective=self._objective(scores, results[main_dataset(scores)]),
            skipped={name: by for name, by in skipped.items() if by},
        )

    def _train_batches(self, plan: list[np.ndarray], epoch_rate: float) -> float:
        """Returns the learning rate of the last step."""
        config, steps, loader = self._state.config, self._state.steps, self._state.loaders["train"]
        so_far, title = self._so_far, f"Epoch {self._epoch}"
        # A position in sequences keeps its meaning if a training resumes with another batch size.
        ends = np.cumsum([len(indices) for indices in plan])
        first = int(np.searchsorted(ends, so_far.sequences, side="right"))

        def rate_of(steps: int, done: int) -> float:
            epochs = self._epoch - 1 + done / len(plan)
            progress = Progress(steps=steps, epochs=epochs, num_epochs=self._options.num_epochs)
            return step_learning_rate(config, epoch_rate, progress)

        last_line = time.monotonic()
        for done, (indices, feed) in enumerate(steps.feeds(loader, plan[first:]), first + 1):
            place, rate = f"{title}, batch {done}/{len(plan)}", rate_of(self._step + 1, done)
            with loader.computing(indices, place):
                result = steps.launch(feed, step=self._step, learning_rate=rate)
            self._launched.append(_Launched(place, indices, self._step, rate, result))
            self._read_results(but=self._steps_ahead)
            self._step, so_far.sequences = self._step + 1, int(ends[done - 1])
            self._share_of_epoch = done / len(plan)
            if so_far.usable_batches and time.monotonic() - last_line > _SECONDS_BETWEEN_PROGRESS_LINES:
                last_line = time.monotonic()
                log.info("%s: %s", place, format_scores(so_far.sums.scores("train")))
            self._after_batch()
        self._read_results()
        return rate_of(self._step, len(plan))

    def _read_results(self, but: int = 0) -> None:
        """Waits for the launched steps, `but` the last so many, and adds their scores to the epoch's."""
        while len(self._launched) > but:
            place, indices, step, rate, result = self._launched.popleft()
            with self._state.loaders["train"].computing(indices, place):
                sums = result()
            if sums is None:
                self._report_not_finite(place, indices, step)
                continue
            self._so_far.sums += sums
            self._so_far.usable_batches += 1
            log.debug("%s: %s, learning rate %.3g", place, format_scores(sums.scores("train")), rate)
            if self._events and step % _STEPS_BETWEEN_EVENTS == 0:
                self._events.add("step", step + 1, sums.scores("train") | {"learning_rate": rate})

    def _train_scores(self) -> DatasetScores:
        """The scores of the epoch's batches. It is an error if the model could learn from none of them."""
        so_far, title = self._so_far, f"Epoch {self._epoch}"
        if not so_far.usable_batches:
            raise BoulderError(f"{title}: no batch had a finite loss and gradient. Try a lower learning rate.")
        exp = self._options.calculate_exp_loss
        result = dataset_scores(so_far.sums, so_far.sequences, "train", exp=exp, title=title)
        trained = [layer for layer, scale in self._loss_scales().items() if scale]
        if trained and all(result.unaligned.get(layer, 0) >= 1 for layer in trained):
            raise BoulderError(
                f"{title}: none of the {so_far.sequences} sequences has an alignment in the layer {trained[0]!r},"
                " since each has too few frames for its labels. Subsample less, or use a larger vocabulary."
            )
        return result

    def _loss_scales(self) -> dict[str, float]:
        """The weight in the training objective of each loss that has a score."""
        losses = {layer: loss for layer, loss in self._state.config.network.losses.items() if loss.value is not None}
        return {layer: 0.0 if loss.only_on_eval else float(loss.scale) for layer, loss in losses.items()}

    def _objective(self, scores: dict[str, float], main: DatasetScores) -> dict[str, float]:
        """The weights of the scores by which epochs are ranked. A single loss on the main dataset needs none."""
        scales = self._loss_scales()
        if self._options.rank_epochs_by == "returnn":
            key = returnn_score_key(scores)
            return {} if [key] == main_loss_keys(scores) else {key: 1.0}
        if len(scales) == 1:
            return {}
        counted = [layer for layer in sorted(scales) if scales[layer] and main.unaligned.get(layer, 0) < 1]
        return {f"{main_dataset(scores)}_score_{layer}": scales[layer] for layer in counted}

    def _report_not_finite(self, place: str, indices: np.ndarray, step: int) -> None:
        state = self._state
        cause = state.diagnosis.explain(state.loaders["train"], self._replicas.shares(indices), step)
        message = f"{place}: the loss or gradient is not finite. {cause}"
        if self._options.stop_on_nonfinite_train_score:
            raise BoulderError(message)
        log.warning("%s The batch is left out.", message)

    def _after_batch(self) -> None:
        # A signal may reach the workers at different steps, and one that went on alone would hang.
        stop, minutes = self._replicas.any(bool(self._signals)), self._options.save_interval_minutes
        is_due = time.monotonic() - self._saved_at >= 60 * (math.inf if minutes is None else minutes)
        if (stop or is_due) and self._step != self._saved_step:
            self._read_results()
            self._save(self._so_far)
        if stop:
            self._replicas.barrier()  # Slurm ends all workers with the first, so they wait for the chief's checkpoint.
            raise Interrupted(f"Stopped by SIGTERM in epoch {self._epoch}. A checkpoint holds all that was done.")

    def _end_epoch(self, data: EpochData, last_rate: float) -> None:
        self._history[self._epoch], self._so_far = data, EpochSoFar()
        # The scores come first, so that whoever sees a checkpoint finds its scores too.
        if self._events:
            self._events.add("epoch", self._epoch, data.scores | {"learning_rate": last_rate})
        if self._replicas.worker.is_chief:
            save_history(self._options, self._history)
        if self._epoch % self._options.save_interval == 0 or self._epoch == self._options.num_epochs:
            self._save(None)
        self._log_criterion()

    def _log_criterion(self) -> None:
        """Says what epochs are ranked by, whenever that changes. A wrong key for Newbob fails here, after epoch 1."""
        line = f"Epochs are ranked by {criterion(self._history).name}"
        if self._options.learning_rate_control != "constant":
            line += f". Newbob goes by {newbob_criterion(self._options, self._history[self._epoch]).name}"
        if line != self._logged_criterion:
            log.info("%s", line)
            self._logged_criterion = line

    def _save(self, within: EpochSoFar | None) -> None:
        if self._replicas.worker.is_chief:
            checkpoint = Checkpoint(
                params=self._state.model.get_params(),
                optimizer=self._state.optimizer.get_state(),
                epoch=self._epoch,
                step=self._step,
                history=self._history,
                network_hash=self._state.network_hash,
                within=within,
            )
            save_checkpoint(self._options, checkpoint)
            if within is not None:
                with suppress(DataError):  # Resuming doesn't need the position.
                    save_position(self._options.model, self._epoch - 1 + self._share_of_epoch)
        self._saved_step, self._saved_at = self._step, time.monotonic()
