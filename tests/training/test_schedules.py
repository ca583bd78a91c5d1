import math

import pytest

from recipe.base.errors import BoulderError
from recipe.returnn.checkpoints.history import EpochData
from recipe.returnn.run.config.check import check_config
from recipe.returnn.run.config.options import Cleanup
from recipe.returnn.run.config.step_schedules import Progress
from recipe.returnn.run.train.optimization.schedule import epoch_learning_rate, step_learning_rate
from recipe.returnn.run.train.retention import epochs_to_keep
from tests.support.toy import config_values

SCORES = [4.0, 3.0, 3.1, 2.0, 1.99, 1.0, 1.0]


def epoch_rates(scores, **changes):
    options = check_config(config_values(learning_rate=1.0, **changes)).options
    history = {}
    for epoch, score in enumerate(scores, 1):
        history[epoch] = EpochData(epoch_learning_rate(options, history, epoch), {"dev_score": score})
    return [data.learning_rate for data in history.values()]


@pytest.mark.parametrize(
    "control, changes, expected",
    [
        ("constant", {}, [1] * 7),
        ("constant", {"learning_rates": [0.1, 0.2]}, [0.1] + [0.2] * 6),
        ("constant", {"learning_rates": {3: 0.5}}, [1, 1] + [0.5] * 5),
        ("newbob", {}, [1, 1, 1, 0.5, 0.5, 0.25, 0.25]),
        ("newbob", {"min_learning_rate": 0.4}, [1, 1, 1, 0.5, 0.5, 0.4, 0.4]),
        ("newbob", {"learning_rate_control_min_num_epochs_per_new_lr": 3}, [1, 1, 1, 0.5, 0.5, 0.5, 0.5]),
        ("newbob", {"learning_rate_control_relative_error_relative_lr": True}, [1, 1, 1, 0.5, 0.5, 0.5, 0.5]),
        ("newbob", {"newbob_learning_rate_growth": 2.0}, [1, 1, 2, 1, 2, 1, 2]),
        ("newbob_abs", {"newbob_error_threshold": -1.05}, [1, 1, 0.5, 0.25, 0.25, 0.125, 0.0625]),
        (
            "newbob_multi_epoch",
            {"newbob_multi_num_epochs": 2, "newbob_relative_error_threshold": -0.3},
            [1, 1, 1, 1, 0.5, 0.5, 0.5],
        ),
    ],
)
def test_rates_of_epochs(control, changes, expected):
    assert epoch_rates(SCORES, learning_rate_control=control, **changes) == expected


def test_newbob_takes_nan_for_no_gain_and_copes_with_zero():
    assert epoch_rates([1.0, math.nan, 1.0], learning_rate_control="newbob") == [1, 1, 0.5]
    assert epoch_rates([1.0, 0.0, 0.0, 0.0], learning_rate_control="newbob") == [1, 1, 1, 0.5]


def test_an_unknown_error_measure_is_refused():
    with pytest.raises(BoulderError, match="Did you mean 'dev_score'"):
        epoch_rates(SCORES, learning_rate_control="newbob", learning_rate_control_error_measure="dev_scor")


@pytest.mark.parametrize(
    "schedule, factors",
    [
        ({"class": "warmup", "steps": 4}, {1: 0.25, 4: 1, 100: 1}),
        ({"class": "warmup", "epochs": 2, "decay": "inverse_sqrt"}, {10: 0.5, 20: 1, 80: 0.5}),
        ({"class": "one_cycle", "first_epoch": 9}, {80: 0.1, 89: 1, 98: 0.1, 100: 0.001}),
        ("one_cycle", {9: 0.28, 45: 1, 90: 0.1, 100: 0.001}),
        ({"class": "one_cycle", "peak_at": 0, "end_at": 1, "final_factor": 0}, {25: 0.75, 100: 0}),
    ],
)
def test_rates_of_steps(schedule, factors):
    config = check_config(config_values(learning_rate_schedule=schedule, num_epochs=10))
    for steps, factor in factors.items():
        progress = Progress(steps=steps, epochs=steps / 10, num_epochs=10)
        assert step_learning_rate(config, 2.0, progress) == pytest.approx(2 * factor)


def test_a_function_can_set_the_rate():
    def rate(*, learning_rate, global_train_step, epoch, **_):
        return learning_rate * global_train_step + epoch

    config = check_config(config_values(dynamic_learning_rate=rate))
    assert step_learning_rate(config, 10.0, Progress(steps=4, epochs=2.0, num_epochs=3)) == 32


def test_cleanup_keeps_the_last_the_best_and_the_listed():
    scores = [math.nan, 1.0, 5.0, 4.0, 3.0, 2.0, 2.0]
    history = {epoch: EpochData(1.0, {"dev_score": score}) for epoch, score in enumerate(scores, 1)}
    assert epochs_to_keep(Cleanup(keep_last_n=1, keep_best_n=1, keep=[3, 99]), history, history) == {2, 3, 7}
    assert epochs_to_keep(Cleanup(keep_last_n=1, keep_best_n=0), history, history) == {4, 5, 7}
    ignoring = Cleanup(keep_last_n=1, keep=[], ignore_score_keys=list(history[1].scores))
    assert epochs_to_keep(ignoring, history, history) == {7}
    assert epochs_to_keep(ignoring, history, history, ["lowest-1"]) == {2, 7}  # another job needs it all the same
    assert epochs_to_keep(Cleanup(), range(1, 301), {}) == {20, 40, 80, 160, 299, 300}
