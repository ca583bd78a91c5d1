"""Grouped and wide convolutions have a backward pass of their own on a CPU."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from recipe.returnn.backend.kernels.convolution import convolution
from tests.support.networks import assert_close
from tests.support.setup_folder import ROOT


def by_products(images, filters, strides, dilations):
    """The sum over the window's places of one small product each."""
    *window, channels, outputs = filters.shape
    groups, total = images.shape[-1] // channels, 0
    for place in np.ndindex(*window):
        axes = zip(place, window, strides, dilations, images.shape[1:], strict=False)
        x = images[:, *(slice(at * d, length - (size - 1 - at) * d, s) for at, size, s, d, length in axes)]
        shape = x.shape[:-1].as_list()
        x, weights = tf.reshape(x, [-1, groups, channels]), tf.reshape(filters[place], [channels, groups, -1])
        total += tf.reshape(tf.einsum("ngc,cgo->ngo", x, weights), [*shape, outputs])
    return total


@pytest.mark.parametrize(
    ("batch", "window", "strides", "dilations", "groups"),
    [
        (2, [4], [1], [1], 3),
        (1, [3], [2], [1], 6),
        (2, [3], [1], [2], 2),
        (2, [15], [3], [1], 1),
        (3, [2, 3], [2, 3], [1, 1], 2),
        (2, [2, 2], [1, 1], [1, 3], 3),
        (1, [2, 1, 2], [1, 1, 1], [1, 1, 1], 2),
        (0, [3], [1], [1], 2),
    ],
)
def test_values_and_gradients_equal_those_of_plain_products(batch, window, strides, dilations, groups):
    rng = np.random.default_rng(0)
    lengths = [3 * s + (size - 1) * d + 1 for size, s, d in zip(window, strides, dilations, strict=True)]
    inputs = [tf.constant(rng.normal(size=s), tf.float32) for s in ([batch, *lengths, 6], [*window, 6 // groups, 12])]

    @tf.function(autograph=False)
    def results(function):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            output = tf.sin(function(*inputs, strides, dilations))
        return dict(enumerate([output, *tape.gradient(output, inputs)]))

    assert_close(results(convolution), results(by_products), 1e-4)


@pytest.mark.slow
def test_one_sequence_does_not_get_onednns_reference_code():
    """That code is a hundred times slower, and makes a step of wav2vec2 take ten minutes."""
    code = """
from tests.support.networks import layer, make_batch, make_model, probe
a, b = (layer("conv", "data", n_out=16, filter_size=[width], padding="same") for width in (3, 15))
make_model({"a": a, "b": b, "probe": probe("a"), "other": probe("b")}).losses_and_gradients(make_batch([40], [1]))
"""
    environment = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1", "ONEDNN_VERBOSE": "1"}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment, text=True)
    kernels = re.findall(r"exec,cpu,convolution,([^,]+),forward", printed)
    assert len(kernels) >= 2 and not any(kernel.startswith("ref") for kernel in kernels)
