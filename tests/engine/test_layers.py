"""The one suite that every layer class passes."""

import logging
import re

import numpy as np
import pytest

from recipe.base.errors import NetworkError
from recipe.returnn.backend import Model
from recipe.returnn.netdict.registry import LAYER_CLASSES
from tests.engine.layer_cases import CASES, NOT_COMPILED, TIED_TO_THE_BATCH_IN_TRAINING, WITH_ANOTHER_GRADIENT
from tests.engine.loop_cases import BEAM_CASES
from tests.support.compiled import assert_same_gradients, compiled_twin
from tests.support.networks import (
    alone,
    assert_close,
    assert_row_equals,
    classes_in,
    layer,
    linear,
    make_batch,
    make_model,
    on_and_off,
    probe,
)
from tests.support.onnx_runs import assert_onnx_agrees

VERSION = 21


def layers_of(name):
    case = CASES[name]
    return {**({"y": case} if "class" in case else case), "probe": probe("y")}


def test_every_class_has_a_case():
    assert classes_in(CASES) | classes_in(BEAM_CASES) == {entry.name for entry in LAYER_CLASSES.values()}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_layer(name, caplog):
    model = make_model({"x": linear("data", 6), **layers_of(name)}, behavior_version=VERSION)
    check_padding_does_not_matter(model)
    check_batch_does_not_matter(model, in_training=name not in TIED_TO_THE_BATCH_IN_TRAINING)
    if name not in WITH_ANOTHER_GRADIENT:
        check_gradients(model)
    check_onnx_agrees_or_refuses(model)
    caplog.set_level(logging.INFO, "recipe.returnn")
    check_compiling_does_not_matter(model)
    assert NOT_COMPILED[name] in caplog.text if name in NOT_COMPILED else "op by op" not in caplog.text


def check_compiling_does_not_matter(model):
    twin, batch = compiled_twin(model), make_batch(junk=np.nan)
    found = twin.forward(batch, ["y"], capacity={"data": (6, 9), "classes": (6, 4)})["y"]
    expected = model.forward(batch, ["y"])["y"]
    assert_close(found.values, expected.values)
    np.testing.assert_array_equal(found.lengths, expected.lengths)
    assert_same_gradients(model, twin, batch)


def check_padding_does_not_matter(model):
    values = model.forward(make_batch(), ["y"])["y"].values
    losses, gradients = model.losses_and_gradients(make_batch())
    assert values.any()
    for junk in (1e9, np.nan):
        assert_close(model.forward(make_batch(junk=junk), ["y"])["y"].values, values, tolerance=0)
        for actual, expected in zip(
            model.losses_and_gradients(make_batch(junk=junk)), (losses, gradients), strict=True
        ):
            assert_close(actual, expected, tolerance=0)


def check_batch_does_not_matter(model, in_training):
    batch = make_batch()
    batched = model.forward(batch, ["y"])["y"]
    for row in range(4):
        assert_row_equals(batched, model.forward(alone(batch, row), ["y"])["y"], row)
    if in_training:
        singles = [model.losses_and_gradients(alone(batch, row)) for row in range(4)]
        for part, together in enumerate(model.losses_and_gradients(batch)):
            assert_close({name: sum(single[part][name] for single in singles) for name in together}, together)


def check_gradients(model):
    batch, start = make_batch(), model.get_params()
    _, gradients = model.losses_and_gradients(batch)
    rng = np.random.default_rng(0)
    for name, gradient in gradients.items():
        direction = rng.normal(size=gradient.shape)
        direction /= np.linalg.norm(direction)

        def loss_at(distance, name=name, direction=direction):
            model.set_params(start | {name: start[name] + distance * direction})
            return model.losses_and_gradients(batch)[0]["probe"]

        slope = (loss_at(2e-3) - loss_at(-2e-3)) / 4e-3
        assert slope == pytest.approx((gradient * direction).sum(), rel=0.02, abs=0.01), name
    model.set_params(start)


def in_a_loop(name):
    step = {"shift": linear("data:source", 6), "x": layer("combine", ["base:encoder", "shift"], kind="add")}
    unit = {**step, **layers_of(name), "output": layer("copy", "shift")}
    # A loss leaves the loop, which an axis whose length changes from step to step cannot.
    unit["sine"] = {key: value for key, value in unit["probe"].items() if key != "loss"}
    unit["probe"] = layer("reduce", "sine", mode="sum", axes="except_batch", loss="as_is")
    return {"encoder": linear("data", 6), "output": layer("rec", "data:classes", unit=unit)}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_layer_in_a_loop_and_moved_out_of_it(name):
    """Pitfall: a layer that is moved out of its loop computes something else."""
    on_and_off(in_a_loop(name), make_batch(junk=np.nan), behavior_version=VERSION)


def test_a_fresh_model_with_the_same_parameters_computes_the_same():
    net = {"x": linear("data", 6), "y": layer("rec", "x", n_out=3, batch_norm=True), "output": linear("y", 2)}
    first = make_model(net)
    second = Model(first.network, seed=1)
    second.set_params(first.get_params())
    results = [model.forward(make_batch(), ["output"])["output"].values for model in (first, second)]
    assert_close(*results, tolerance=0)


def check_onnx_agrees_or_refuses(model):
    y = model.network.tensor("y").type
    if (
        len(y.dims) == 3
        and y.time
        and y.feature
        and y.is_float
        and list(model.network.required_inputs(["y"])) == ["data"]
    ):
        try:
            assert_onnx_agrees(model, "y", make_batch(lengths=(7, 4, 1, 0), junk=1e3))
        except NetworkError as error:
            assert error.layer is not None and re.search(
                "can't be exported|can be exported|must not|doesn't give", error.cause
            )
