"""The learning rate of an epoch and of a step. Both follow from the options and the history alone."""

import math
from itertools import pairwise
from statistics import fmean

from recipe.base.errors import BoulderError
from recipe.returnn.checkpoints.history import EpochData, History, score_key
from recipe.returnn.run.config.options import Config, Options
from recipe.returnn.run.config.step_schedules import Progress


def epoch_learning_rate(options: Options, history: History, epoch: int) -> float:
    """`learning_rates` where it has an entry, and after that the last rate, changed as Newbob sees fit."""
    listed = _listed_rates(options)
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

    key = error_measure(options, {0: earlier[-1]})
    recent = earlier[-window - 1 :]
    if any(key not in data.scores for data in recent):
        return rate
    change = fmean(_change(options, key, old, new) for old, new in pairwise(recent))
    if change > threshold or math.isnan(change):
        decay = options.learning_rate_decay or options.newbob_learning_rate_decay
        return max(rate * decay, options.min_learning_rate)
    if change < grow_threshold:
        return rate * (options.learning_rate_growth or options.newbob_learning_rate_growth)
    return rate


def overridden_learning_rate(config: Config) -> float | None:
    """The rate that the network's `#config` sets, which wins over `learning_rates` and Newbob."""
    is_set = config.stage is not None and "learning_rate" in config.stage.overrides
    return config.options.learning_rate if is_set else None


def error_measure(options: Options, history: History) -> str:
    """The score that Newbob goes by."""
    try:
        return score_key(history, options.learning_rate_control_error_measure)
    except BoulderError as error:
        raise BoulderError(f"learning_rate_control_error_measure: {error}") from None


def step_learning_rate(config: Config, epoch_rate: float, progress: Progress) -> float:
    rate = epoch_rate if config.step_schedule is None else epoch_rate * config.step_schedule.factor(progress)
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


def _listed_rates(options: Options) -> dict[int, float]:
    listed = options.learning_rates or {}
    return listed if isinstance(listed, dict) else dict(enumerate(listed, 1))


def _base_rate(options: Options) -> float:
    return max(_listed_rates(options).values()) if options.learning_rate is None else options.learning_rate


def _change(options: Options, key: str, old: EpochData, new: EpochData) -> float:
    change = new.scores[key] - old.scores[key]
    if options.learning_rate_control == "newbob_abs" or change == 0:
        return change
    reference = abs((old if options.newbob_relative_error_div_by_old else new).scores[key])
    change = change / reference if reference else math.copysign(1.0, change)
    if options.learning_rate_control_relative_error_relative_lr and new.learning_rate > 0:
        change *= _base_rate(options) / new.learning_rate  # A smaller rate is expected to gain less.
    return change
