"""Models that run through XLA. The layers' own suite has each class compiled."""

import logging

import numpy as np
import pytest

from recipe.base.errors import NetworkError
from recipe.returnn import Network
from recipe.returnn.backend import Model, devices
from recipe.returnn.backend.compilation import function
from tests.engine.test_layers import VERSION, in_a_loop
from tests.support.compiled import assert_same_gradients, compiled_twin
from tests.support.networks import EXTERN_DATA, layer, linear, make_batch, make_model, probe


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, "recipe.returnn")
    return caplog


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["copy with dropout", "batch_norm", "conv, strided", "generic_attention", "rec, lstm", "gather_nd", "cond"]
)
def test_a_layer_in_a_loop(name, log):
    model = make_model(in_a_loop(name), behavior_version=VERSION, optimize_move_layers_out=False)
    assert_same_gradients(model, compiled_twin(model), make_batch(junk=np.nan))
    assert "Compiled the" in log.text and "op by op" not in log.text


def test_one_compilation_serves_all_lengths_of_a_shape(log):
    model = make_model(
        {"x": layer("conv", "data", filter_size=[3], strides=2, n_out=2, padding="same"), "y": probe("x")}
    )
    twin = compiled_twin(model)
    for lengths in ((7, 4, 1, 0), (2, 2, 11, 6)):
        assert_same_gradients(model, twin, make_batch(lengths))
    assert log.text.count("Compiled the backward pass") == 1


def test_the_log_names_the_layer_that_cannot_be_compiled(log, capfd):
    model = make_model({"x": linear("data", 2), "shown": layer("print", "x"), "y": probe("shown")})
    assert_same_gradients(model, compiled_twin(model), make_batch())
    assert "The backward pass runs op by op, since the layer 'shown' prints." in log.messages


def test_a_check_that_fails_in_a_compiled_step_names_its_layer():
    net = {"output": layer("softmax", "data", loss="ce", target="classes")}
    with pytest.raises(NetworkError, match=r"layer 'output': dims .* must be the same"):
        Model(Network(net, EXTERN_DATA), compile=True).losses_and_gradients(make_batch())


@pytest.mark.parametrize("is_miscompiled", [False, True])
def test_on_a_gpu_the_first_step_is_compared_and_a_wrong_one_is_given_up(is_miscompiled, log, monkeypatch):
    model, batch = make_model({"x": linear("data", 6), "y": probe("x")}), make_batch()
    monkeypatch.setattr(devices, "on_gpu", lambda: True)
    if is_miscompiled:
        repeated = function.feeding.with_rows_repeated

        def negated(feed, rows):
            return repeated(feed | {"data": (-feed["data"][0], feed["data"][1])}, rows)

        monkeypatch.setattr(function.feeding, "with_rows_repeated", negated)
    twin = compiled_twin(model)
    for _ in range(2):
        assert_same_gradients(model, twin, batch)
    warnings = [record.getMessage() for record in log.records if record.levelno == logging.WARNING]
    assert len(warnings) == is_miscompiled and all("compiled it gave other results for" in line for line in warnings)
    assert log.text.count("gives the same results compiled and op by op") == (not is_miscompiled)
