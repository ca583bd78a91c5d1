"""Every class that RETURNN has too gives the parameters, outputs, losses and gradients that were recorded there."""

import numpy as np
import pytest
import tensorflow as tf

from recipe.returnn.layers.losses import LOSSES
from recipe.returnn.netdict.registry import LAYER_CLASSES
from tests.engine.returnn_cases import CASES, FORWARD_ONLY
from tests.returnn_reference.layers import CLASS_NAMES, RECORDED, RUNS, SEQUENCES, net_of, our_model, question, renamed
from tests.support.networks import assert_close, classes_in

SLOW = {"expected_loss", "expected_loss, plain", "search_score"}


def test_every_class_that_both_have_and_every_loss_is_compared():
    theirs = RECORDED.answer(*CLASS_NAMES)
    shared = {entry.name for name, entry in LAYER_CLASSES.items() if name in theirs}
    assert len(shared) > 50 and shared - classes_in(CASES) == set()
    losses = {layer.get("loss") for name in CASES for layer in net_of(name).values()}
    assert LOSSES.keys() - losses == {"transducer", "full_sum", "fast_bw"}  # RETURNN has only the last, through RASR


@pytest.mark.parametrize("case", [pytest.param(x, marks=pytest.mark.slow) if x in SLOW else x for x in RUNS])
def test_same_as_in_returnn(case):
    name, version = RUNS[case]
    model = our_model(name, version)
    theirs = RECORDED.answer(case, question(name, version, model))
    assert renamed(name, model.network.param_shapes) == {key: tuple(x) for key, x in theirs["shapes"].items()}
    for batch, expected in zip(SEQUENCES, theirs["sequences"], strict=True):
        values = model.forward(batch, ["y"])["y"].values
        # RETURNN folds a beam into the batch.
        assert_close(values[0] if model.network.layer_type("y").beam else values, np.array(expected["y"]))
        if name in FORWARD_ONLY:
            continue
        losses, gradients = model.losses_and_gradients(batch)
        assert_close(renamed(name, gradients), {key: np.array(x) for key, x in expected["gradients"].items()})
        del losses["probe"]
        assert_close(losses, expected["errors"] | expected["losses"])
        # For a regression, RETURNN counts the frames whose largest feature differs. We count nothing.
        if expected["errors"] and name not in ("mse", "mean_l1"):
            feed = tf.nest.map_structure(tf.constant, model.feed(batch, batch))
            errors = model.evaluate(feed, train=True, step=tf.constant(0, tf.int64), errors=True).errors
            assert_close(errors, expected["errors"])
