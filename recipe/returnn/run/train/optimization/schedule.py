"""The learning rate of an epoch and of a step. Both follow from the options and the history alone."""

import logging
import math
from itertools import pairwise
from statistics import fmean

from recipe.base.errors import BoulderError
from recipe.returnn.checkpoints.checkpoint import Checkpoint
from recipe.returnn.checkpoints.history import Criterion, EpochData, History, criterion
from recipe.returnn.run.config.optimization import LearningRateOptions
from recipe.returnn.run.config.options import Config, TrainOptions
from recipe.returnn.run.config.step_schedules import OneCycle, Progress

log = logging.getLogger(__name__)


def epoch_learning_rate(options: LearningRateOptions, history: History, epoch: int) -> float:
    """The epoch's entry in `learning_rates`, or else the rate of the epoch before, as changed by Newbob."""
    listed = options.listed_rates
    if epoch in listed:
        return listed[epoch]
    earlier = [data for number, data in sorted(history.items()) if number < epoch]
    if not earlier:
        return _base_rate(options)
    rate = earlier[-1].learning_rate
    if options.learning_rate_control == "constant":
        return rate if listed else _base_rate(options)

    patience = options.learning_rate_control_min_num_epochs_per_new_lr
    if len(earlier) < max(2, patience) or any(data.learning_rate != rate for data in earlier[::-1][:patience]):
        return rate
    window = 1
    threshold = grow_threshold = options.newbob_relative_error_threshold
    if options.learning_rate_control == "newbob_abs":
        threshold = grow_threshold = options.newbob_error_threshold
    elif options.learning_rate_control == "newbob_multi_epoch":
        window = options.newbob_multi_num_epochs
        if (epoch - 1) % (options.newbob_multi_update_interval or window):
            return rate
        if options.newbob_relative_error_grow_threshold is not None:
            grow_threshold = options.newbob_relative_error_grow_threshold

    measure = newbob_criterion(options, earlier[-1])
    recent = earlier[-window - 1 :]
    if any(measure.weights.keys() - data.scores for data in recent):
        return rate
    change = fmean(_change(options, measure, old, new) for old, new in pairwise(recent))
    if change > threshold or math.isnan(change):
        decay = options.learning_rate_decay or options.newbob_learning_rate_decay
        return max(rate * decay, options.min_learning_rate)
    if change < grow_threshold:
        return rate * (options.learning_rate_growth or options.newbob_learning_rate_growth)
    return rate


def overridden_learning_rate(config: Config[TrainOptions]) -> float | None:
    """The rate that the network's `#config` sets, which wins over `learning_rates` and Newbob."""
    is_set = config.stage is not None and "learning_rate" in config.stage.overrides
    return config.options.learning_rate if is_set else None


def newbob_criterion(options: LearningRateOptions, last_epoch: EpochData) -> Criterion:
    """What Newbob goes by: `learning_rate_control_error_measure`, or else the objective."""
    try:
        return criterion({0: last_epoch}, options.learning_rate_control_error_measure)
    except BoulderError as error:
        raise BoulderError(f"learning_rate_control_error_measure: {error}") from None


def step_learning_rate(config: Config[TrainOptions], epoch_rate: float, progress: Progress) -> float:
    """The epoch's rate, scaled by `learning_rate_schedule` and then passed through `dynamic_learning_rate`."""
    schedule = config.options.step_schedule
    rate = epoch_rate if schedule is None else epoch_rate * schedule.factor(progress)
    if (function := config.options.dynamic_learning_rate) is not None:
        rate = float(
            function(
                learning_rate=rate,
                global_train_step=progress.steps - 1,
                epoch=math.ceil(progress.epochs),
                epoch_continuous=progress.epochs,
                network=config.network,
            )
        )
        if not 0 <= rate < math.inf:
            raise BoulderError(f"dynamic_learning_rate gave {rate} for step {progress.steps - 1}")
    return rate


def warn_of_moved_cycle(config: Config[TrainOptions], start: Checkpoint) -> None:
    """Warns if a training resumes in the middle of another cycle than it followed, as after raising `num_epochs`."""
    cycle, epoch = config.options.step_schedule, start.finished_epochs
    last = start.history.get(epoch)
    if not isinstance(cycle, OneCycle) or last is None or last.effective_learning_rate is None:
        return
    progress = Progress(steps=start.step, epochs=epoch, num_epochs=config.options.num_epochs)
    rate = last.learning_rate * cycle.factor(progress)
    is_plain_cycle = config.options.dynamic_learning_rate is None and config.at(epoch).options.step_schedule == cycle
    if is_plain_cycle and cycle.first_epoch <= epoch and not math.isclose(rate, last.effective_learning_rate):
        log.warning(
            "The learning rate jumps from %.3g to %.3g, since num_epochs or the one-cycle schedule has changed."
            " For a new cycle over the remaining epochs, give the schedule 'first_epoch': %d.",
            last.effective_learning_rate,
            rate,
            epoch + 1,
        )


def _base_rate(options: LearningRateOptions) -> float:
    return max(options.listed_rates.values()) if options.learning_rate is None else options.learning_rate


def _change(options: LearningRateOptions, measure: Criterion, old: EpochData, new: EpochData) -> float:
    change = measure.of(new) - measure.of(old)
    if options.learning_rate_control == "newbob_abs" or change == 0:
        return change
    reference = abs(measure.of(old if options.newbob_relative_error_div_by_old else new))
    change = change / reference if reference else math.copysign(1.0, change)
    if options.learning_rate_control_relative_error_relative_lr and new.learning_rate > 0:
        change *= _base_rate(options) / new.learning_rate  # A smaller rate is expected to gain less.
    return change
