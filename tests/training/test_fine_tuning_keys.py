"""Freezing, parameter groups, and epochs of a fixed number of steps."""

import numpy as np
import pytest
import tensorflow as tf

from recipe.base.errors import BoulderError
from recipe.returnn.run.config.check import check_config
from recipe.returnn.run.config.optimization import OptimizerOptions, ParamGroup
from recipe.returnn.run.loader import Loader
from recipe.returnn.run.train.optimization.optimizer import Optimizer
from recipe.returnn.run.train.optimization.steps import Steps
from tests.support.networks import assert_close, layer, linear, make_batch, make_model, probe
from tests.support.toy import config_values, utterances, write_dataset

NET = {
    "conv": layer("conv", "data", n_out=4, filter_size=[3], padding="same", batch_norm=True),
    "top": linear("conv", 2),
    "probe": probe("top"),
}


def test_what_is_frozen_stays_and_has_no_backward_pass():
    model, batch = make_model(NET, freeze=["conv"]), make_batch()
    options, before = OptimizerOptions(optimizer="adamw"), model.get_params()
    trainable = {name: variable for name, variable in model.variables.items() if variable.trainable}
    steps, feed = Steps(model, Optimizer(trainable, options.update_rule, options)), model.feed(batch, ["data"])
    steps.train(feed, step=0, learning_rate=0.1)
    assert {name for name, value in model.get_params().items() if (value != before[name]).any()} == {"top/W", "top/b"}
    assert not [
        op for op in steps._traced_train.get_concrete_function().graph.get_operations() if "Backprop" in op.type
    ]
    # A frozen batch norm computes in training what it will compute afterwards.
    assert_close(*(model.forward(batch, ["conv"], train=train)["conv"].values for train in (True, False)))


def test_each_group_has_its_own_rate_and_decay():
    groups = [
        ParamGroup(params=["*.bias"], weight_decay=0.0),
        ParamGroup(params=["encoder"], learning_rate_scale=0.1, weight_decay=0.2),
    ]
    options = OptimizerOptions(optimizer={"class": "adamw", "weight_decay": 0.5}, param_groups=groups)
    variables = {name: tf.Variable(2.0) for name in ("encoder.weight", "encoder.bias", "encoders", "head.weight")}
    Optimizer(variables, options.update_rule, options).step(
        dict.fromkeys(variables, tf.constant(3.0)), usable=True, learning_rate=tf.constant(0.1), step=tf.constant(0)
    )
    # Adam's first step is as long as the rate.
    expected = [2 * (1 - rate * decay) - rate for rate, decay in [(0.01, 0.2), (0.1, 0), (0.1, 0.5), (0.1, 0.5)]]
    assert [float(variable) for variable in variables.values()] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"freeze_params": ["hiden"]}, "'hiden' is the path of no parameter. Did you mean 'hidden'"),
        ({"freeze_params": ["*"]}, "no trainable parameter"),
        ({"param_groups": [{"params": ["hidden"], "weight_decay": 0.1}]}, "needs the optimiser adamw"),
        (
            {"param_groups": [{"params": ["hidden"]}], "freeze_params": ["hidden"]},
            "param_groups: all parameters of 'hidden' are frozen",
        ),
    ],
)
def test_a_key_that_would_have_no_effect_is_refused(keys, message):
    with pytest.raises(BoulderError, match=message):
        check_config(config_values(**keys))


@pytest.mark.parametrize("steps", [1, 3, 25])
def test_epochs_of_some_steps_go_through_the_passes_without_gap_or_repeat(tmp_path, steps):
    data = write_dataset(tmp_path / "data", utterances(30, seed=0))

    def plans(name, epochs, **keys):
        with Loader(check_config(config_values(train=data, dev=data, **keys)), name, ["data"]) as loader:
            return [[batch.tolist() for batch in loader.epoch_plan(epoch)] for epoch in epochs]

    passes = [batch for plan in plans("train", range(1, 40)) for batch in plan]
    expected = [passes[epoch * steps : (epoch + 1) * steps] for epoch in range(5)]
    assert plans("train", range(1, 6), train_steps_per_epoch=steps) == expected
    assert plans("train", [5], train_steps_per_epoch=steps) == expected[4:]  # as after a restart
    (whole,), (first, second) = plans("dev", [1]), plans("dev", [1, 2], eval_steps_per_epoch=steps)
    assert first == second and len(np.unique(np.concatenate(first))) == sum(map(len, first))
    assert len(first) == min(steps, len(whole))
