"""`transposed_conv` to a length that is known already."""

import numpy as np
import pytest
import tensorflow as tf

from recipe.returnn import Dim, Network, NetworkError
from tests.support.networks import assert_close, layer, make_batch, make_model

TIME = Dim(None, "time")
INPUTS = {"data": {"dim": 3, "same_dim_tags_as": {"t": TIME}}}


def down_and_up(size, stride, padding, up_stride=None):
    options = {"filter_size": [size], "strides": [stride], "padding": padding, "n_out": 2, "with_bias": False}
    up = options | {"strides": [up_stride or stride], "out_spatial_dims": [TIME]}
    return {"short": layer("conv", "data", **options), "output": layer("transposed_conv", "short", **up)}


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(("size", "stride"), [(2, 2), (3, 2), (5, 3), (2, 3), (4, 1)])
def test_each_sequence_gets_its_own_length_back(size, stride, padding):
    lengths = (9, 8, 7, 5, 0)
    model = make_model(down_and_up(size, stride, padding), INPUTS)
    results = model.forward(make_batch(lengths, lengths), ["short", "output"])
    filters = model.get_params()["output/W_native_transposed_conv"][:, 0]
    assert tuple(results["output"].lengths) == lengths
    for row, length in enumerate(lengths[:-1]):
        short = results["short"].values[row : row + 1, : results["short"].lengths[row]]
        expected = tf.nn.conv1d_transpose(short, filters, [1, length, 2], stride, padding.upper())
        assert_close(results["output"].values[row, :length], np.asarray(expected[0]))


def test_a_frame_that_pooling_left_over_gets_only_the_bias():
    net = {
        "short": layer("pool", "data", mode="max", pool_size=[2]),
        "even": layer("transposed_conv", "short", filter_size=[2], n_out=2),
    }
    net["output"] = net["even"] | {"out_spatial_dims": [TIME], "reuse_params": "even"}
    model, lengths = make_model(net, INPUTS), (5, 4, 1)
    results = model.forward(make_batch(lengths, lengths), ["even", "output"])
    expected = np.pad(results["even"].values, [(0, 0), (0, 1), (0, 0)])
    expected[0, 4] = expected[2, 0] = model.get_params()["even/bias"]
    assert_close(results["output"].values, expected)


def test_a_length_that_does_not_fit_the_stride_is_refused_by_the_check():
    with pytest.raises(NetworkError, match=r"'output'.* cannot be the same as ceil\(time/3\)"):
        Network(down_and_up(3, 2, "same", up_stride=3), INPUTS)


@pytest.mark.parametrize(
    "halving",
    [
        layer("pool", "data", mode="max", pool_size=[2], padding="same", out_spatial_dims=[TIME]),
        layer("conv", "data", n_out=2, filter_size=[3], strides=2, padding="same", out_spatial_dims=[TIME]),
        layer("slice", "data", axis="T", slice_step=2, out_dim=TIME),
        layer("window", "data", window_size=3, stride=2, out_spatial_dim=TIME),
    ],
    ids=lambda options: options["class"],
)
def test_a_halved_length_cannot_be_declared_the_whole(halving):
    with pytest.raises(NetworkError, match="cannot be the same as time"):
        Network({"output": halving}, INPUTS)
