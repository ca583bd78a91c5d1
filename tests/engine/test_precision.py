"""Matmuls in bfloat16 and TF32."""

import numpy as np
import pytest
import tensorflow as tf

from recipe.returnn import Network, NetworkError
from recipe.returnn.backend import Model
from tests.support.networks import EXTERN_DATA, assert_close, layer, linear, make_batch, make_model, probe

MATMULS = {
    "linear": linear("data", 5),
    "conv": layer("conv", "data", n_out=4, filter_size=[3], strides=2, padding="same"),
    "lstm": layer("rec", "data", unit="nativelstm2", n_out=4),
    "attention": layer("self_attention", "data", num_heads=2, total_key_dim=4, n_out=4),
    "loop": layer("rec", "data", unit={"output": linear(["data:source", "prev:output"], 4)}),
}


@pytest.mark.parametrize("name", MATMULS)
def test_bfloat16_rounds_matmuls_and_keeps_weights_and_results_in_float32(name):
    exact, batch = make_model({"output": MATMULS[name], "loss": probe("output")}), make_batch()
    rounded = Model(exact.network, precision="bfloat16")
    rounded.set_params(exact.get_params())

    (losses, gradients), (exact_losses, exact_gradients) = (m.losses_and_gradients(batch) for m in (rounded, exact))

    assert_close(losses, exact_losses, 0.03)
    assert_close(gradients, exact_gradients, 0.03)
    assert max(np.abs(gradients[key] - exact_gradients[key]).max() for key in gradients) > 1e-4
    assert {x.dtype.name for x in (*gradients.values(), *rounded.get_params().values())} == {"float32"}


def test_no_precision_rounds_what_a_layer_only_moves():
    net = {
        "places": layer("range_in_axis", "data:classes", axis="T"),
        "output": layer(
            "scatter_nd", "data:classes", position="places", position_axis="T", output_dim_via_time_from="data:classes"
        ),
    }
    model = Model(Network(net, {"classes": {"shape": (None,), "dtype": "int32"}}), precision="bfloat16")
    labels = np.array([[2049, 257, 2**24 + 1]])  # too long for the mantissa of TF32, bfloat16 and float32
    moved = model.forward({"classes": (labels, np.array([3]))}, ["output"])["output"]
    np.testing.assert_array_equal(moved.values, labels)


def test_a_gpu_may_round_to_tf32_unless_the_model_that_runs_is_float32():
    network = Network({"output": MATMULS["linear"]}, EXTERN_DATA)
    models = {precision: Model(network, precision=precision) for precision in ("tf32", "float32", "bfloat16")}
    for precision, model in models.items():
        model.forward(make_batch(), ["output"])
        assert tf.config.experimental.tensor_float_32_execution_enabled() == (precision != "float32")


def test_an_unknown_precision_is_refused():
    with pytest.raises(NetworkError, match="'float32' or 'tf32' or 'bfloat16', not 'float16'"):
        Model(Network({"output": MATMULS["linear"]}, EXTERN_DATA), precision="float16")
