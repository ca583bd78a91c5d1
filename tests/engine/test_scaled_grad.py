"""The gradient that `scaled_grad` gives its source."""

import numpy as np
import pytest
import tensorflow as tf

from recipe.returnn import Network
from recipe.returnn.backend import Model
from tests.support.networks import layer


@pytest.mark.parametrize("option", ["scale_shift_by_sum_over_axis", "clip_max_axis"])
def test_a_sum_or_a_limit_along_time_leaves_out_the_padding(option):
    net = {
        "x": layer("linear", "data", n_out=1, with_bias=False, forward_weights_init=1.0),
        "scaled": layer("scaled_grad", "x", scale=2, shift=0.5, **{option: "T"}),
        "output": layer("activation", "scaled", activation="sqrt", loss="as_is"),  # infinitely steep in the padding
    }
    model = Model(Network(net, {"data": {"dim": 1}}))

    def gradient(values, lengths):
        feed = tf.nest.map_structure(tf.constant, model.feed({"data": (values, lengths)}, ["data"]))
        with tf.GradientTape() as tape:
            loss = model.evaluate(feed, train=True, step=tf.constant(0, tf.int64)).losses["output"]
        return tape.gradient(loss, model.variables["x/W"]).numpy().item()

    batch = np.float32([[[1], [4], [9]], [[4], [0], [0]]])
    assert gradient(batch, [3, 1]) == pytest.approx(gradient(batch[:1], [3]) + gradient(batch[1:, :1], [1]))
