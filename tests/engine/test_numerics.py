"""Values against plain NumPy and TensorFlow's own ops."""

import numpy as np
import pytest
import tensorflow as tf

from recipe.returnn import Network, NetworkError
from recipe.returnn.backend import Model
from tests.support.networks import (
    EXTERN_DATA,
    alone,
    assert_close,
    assert_row_equals,
    layer,
    linear,
    make_batch,
    make_model,
    probe,
)

CTC = {"logits": linear("data", 5, None), "output": layer("activation", "logits", activation="softmax", loss="ctc")}


def evaluate(model, batch, train=False):
    return model.evaluate(model.feed(batch, batch), train=train, step=tf.constant(0, tf.int64), errors=True)


def test_strided_same_padding_goes_by_each_sequences_own_length():
    """Pitfall: the left padding is computed from the batch's longest sequence."""
    model = make_model({"output": layer("conv", "data", filter_size=[3], strides=2, padding="same", n_out=2)})
    batch = make_batch((7, 8), (1, 1))
    result = model.forward(batch, ["output"])["output"]
    for row, length in enumerate((7, 8)):
        expected = tf.nn.conv1d(batch["data"][0][None, row, :length], model.get_params()["output/W"], 2, "SAME")
        assert_close(result.values[row], expected[0].numpy())


def test_padding_never_leaks_through_a_chain_of_layers():
    """Pitfall: a bias fills the padding, and convolution and pooling read it."""
    net = {
        "biased": linear("data", 4, None),
        "conv": layer("conv", "biased", filter_size=[3], padding="same", n_out=4),
        "output": layer("pool", "conv", mode="max", pool_size=[2], padding="same"),
        "probe": probe("output"),
    }
    model = make_model(net)
    expected = model.losses_and_gradients(make_batch())
    for junk in (0, 1e9, np.nan):
        batch = make_batch(junk=junk)
        assert_row_equals(
            model.forward(batch, ["output"])["output"], model.forward(alone(batch, 2), ["output"])["output"], 2
        )
        for actual, wanted in zip(model.losses_and_gradients(batch), expected, strict=True):
            assert_close(actual, wanted, tolerance=0)


def test_a_softmax_without_any_valid_position_changes_nothing():
    """Pitfall: a row of only -inf gives NaN, which masking doesn't remove from the gradient."""
    net = {
        "x": layer("self_attention", "data", num_heads=1, total_key_dim=2, n_out=2),
        "weights": layer("softmax_over_spatial", "x", window_start=2, window_size=2),
        "context": layer("generic_attention", weights="weights", base="data"),
        "loss": layer("eval", "context", eval="source(0) * source(0)", loss="as_is"),
    }
    model, batch = make_model(net), make_batch((5, 2, 0), (1, 1, 1))
    for with_rows, without in zip(
        model.losses_and_gradients(batch), model.losses_and_gradients(alone(batch, 0)), strict=True
    ):
        assert_close(with_rows, without)


def test_ctc_equals_tensorflows():
    model, batch = make_model(CTC), make_batch((30, 9, 4, 3), (11, 4, 1, 2), junk=np.nan)
    (data, lengths), (labels, label_lengths) = make_batch((30, 9, 4, 3), (11, 4, 1, 2)).values()
    weights, bias = model.variables["logits/W"], model.variables["logits/b"]
    with tf.GradientTape() as tape:
        sparse = tf.RaggedTensor.from_tensor(labels.astype("int32"), label_lengths).to_sparse()
        loss = tf.reduce_sum(
            tf.nn.ctc_loss(sparse, data @ weights + bias, None, lengths.astype("int32"), False, blank_index=4)
        )
    losses, gradients = model.losses_and_gradients(batch)
    assert_close(losses["output"], loss.numpy())
    assert_close(gradients["logits/W"], tape.gradient(loss, weights).numpy())


@pytest.mark.parametrize("labels", [[1, 2, 3], [1, 1]])
def test_a_sequence_without_a_ctc_alignment_is_counted_and_not_trained_on(labels):
    """Pitfall: its loss is zero, but its gradient is the softmax."""
    model, batch = make_model(CTC), make_batch((6, 2), (3, len(labels)))
    batch["classes"][0][1, : len(labels)] = labels
    for both, first in zip(model.losses_and_gradients(batch), model.losses_and_gradients(alone(batch, 0)), strict=True):
        assert_close(both, first)
    assert evaluate(model, batch).skipped["output"] == 1


def test_error_counts_are_edit_distances():
    paths = np.array([[1, 1, 4, 1, 2, 2], [4, 4, 4, 0, 0, 0]])
    batch = {"data": (np.eye(5)[paths], [6, 3]), "classes": (np.array([[1, 2, 3], [0, 0, 0]]), [3, 2])}
    net = {
        "output": layer("activation", "data", activation="softmax", loss="ctc"),
        "decoded": layer("copy", "data", loss="edit_distance", loss_opts={"ctc_decode": True}),
        "frames": layer("copy", "data", loss="edit_distance"),
    }
    result = evaluate(make_model(net, EXTERN_DATA | {"data": {"dim": 5}}), batch)
    assert_close(result.errors, {"output": 2 + 2, "decoded": 2 + 2, "frames": 4 + 3})
    assert_close(result.counts, dict.fromkeys(net, 5))
    assert list(result.losses) == ["output"]


def test_the_objective_is_the_scaled_losses_and_l2():
    model = make_model({"output": linear("data", 3, None, loss="mse", target="data", loss_scale=0.5, L2=0.1)})
    batch, (weights, bias) = make_batch((4,), (1,)), model.get_params().values()
    data = batch["data"][0][0]
    squares = ((data @ weights + bias - data) ** 2).mean(1).sum()
    result = evaluate(model, batch)
    assert_close(result.losses["output"], squares)
    assert_close(result.objective, 0.5 * squares + 0.1 * ((weights**2).sum() + (bias**2).sum()))


def test_training_moves_the_running_statistics_by_the_momentum():
    model = Model(
        Network(
            {"output": layer("batch_norm", "data", masked_time=True), "probe": probe("output")},
            EXTERN_DATA,
            behavior_version=21,
        )
    )
    batch = make_batch((4, 2), (1, 1), junk=1e4)
    frames = np.concatenate([batch["data"][0][0], batch["data"][0][1, :2]])
    expected = {
        "output/batch_norm/v2_mean": 0.1 * frames.mean(0),
        "output/batch_norm/v2_variance": 0.9 + 0.1 * frames.var(0),
    }
    assert_close(evaluate(model, batch, train=True).updates, expected)
    assert evaluate(model, batch).updates == {}


def test_dropout_keeps_the_mean_and_draws_anew_for_each_step_and_seed():
    net = {"output": layer("dropout", "data", dropout=0.3, dropout_noise_shape={"*": None}, loss="as_is")}
    batch = {"data": (np.ones((8, 500, 3)), [500] * 8)}
    model = make_model(net)
    values = model.forward(batch, ["output"], train=True)["output"].values
    assert values.mean() == pytest.approx(1, abs=0.03)
    for axis in range(3):
        assert abs(np.corrcoef(values.ravel(), np.roll(values, 1, axis).ravel())[0, 1]) < 0.04
    assert (model.forward(batch, ["output"])["output"].values == 1).all()
    sums = [
        float(
            Model(model.network, seed)
            .evaluate(model.feed(batch, batch), train=True, step=tf.constant(step, tf.int64))
            .objective
        )
        for seed, step in [(0, 0), (0, 0), (0, 1), (1, 0)]
    ]
    assert sums[0] == sums[1]
    assert len(set(sums)) == 3


def test_spec_augment_zeroes_stretches_and_bands_only_in_training():
    net = {
        "output": layer("spec_augment", "data", time_masks=1, time_mask_size=6, feature_masks=1, feature_mask_size=3)
    }
    model, batch = make_model(net, {"data": {"dim": 10}}), {"data": (np.ones((200, 40, 10)), [40] * 199 + [10])}
    zeros = model.forward(batch, ["output"], train=True)["output"].values == 0
    frames, bands = zeros[:-1].all(2), zeros[:-1].all(1)
    assert (zeros[:-1] == frames[:, :, None] | bands[:, None, :]).all()
    assert (set(frames.sum(1)), set(bands.sum(1))) == (set(range(7)), set(range(4)))
    assert zeros[-1, :10].all(1).sum() <= 2
    assert model.forward(batch, ["output"])["output"].values[0].all()


@pytest.mark.parametrize(
    ("initializer", "mean", "stddev"),
    [
        ("glorot_uniform", 0, (2 / 400) ** 0.5),
        ("variance_scaling_initializer(mode='fan_in', distribution='uniform', scale=0.78)", 0, (0.78 / 100) ** 0.5),
        ("he_normal", 0, (2 / 100) ** 0.5),
        ("random_normal_initializer(mean=1.0, stddev=1 / math.sqrt(25))", 1, 0.2),
        ({"class": "RandomUniform", "minval": -1, "maxval": 3}, 1, 4 / 12**0.5),
        ("orthogonal", 0, (1 / 300) ** 0.5),
        (0.5, 0.5, 0),
    ],
)
def test_initialisers(initializer, mean, stddev):
    network = Network({"output": linear("data", 300, forward_weights_init=initializer)}, {"data": {"dim": 100}})
    values = network.params["output/W"].initial_value(seed=0)
    assert values.mean() == pytest.approx(mean, abs=0.03 * stddev)
    assert values.std() == pytest.approx(stddev, rel=0.02)


def test_a_layer_that_nothing_needs_owns_no_parameters_but_can_be_asked_for():
    model = make_model({"output": linear("data", 2), "spare": linear("data", 1, None, with_bias=False)})
    assert set(model.network.param_shapes) == {"output/W", "output/b"}
    model.set_params({"spare/W": np.ones((3, 1))})
    batch = make_batch()
    assert_close(model.forward(batch, ["spare"])["spare"].values, batch["data"][0].sum(2, keepdims=True))
    with pytest.raises(NetworkError, match="no parameter 'output/w'"):
        model.set_params({"output/w": np.ones((3, 2))})
