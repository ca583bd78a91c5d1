"""Classes and options of published configs, against values computed another way."""

from itertools import groupby, product

import numpy as np
import pytest
import tensorflow as tf

from recipe.returnn import Network, NetworkError
from tests.engine.returnn_cases import CASES
from tests.support.networks import EXTERN_DATA, assert_close, layer, linear, make_batch, make_model, on_and_off, probe

FRAMEWISE = make_batch((7, 4, 1), (7, 4, 1))


def values(net, *names, batch=FRAMEWISE, train=False):
    results = make_model(net, outputs=names).forward(batch, names, train)
    return [results[name].values for name in names]


@pytest.mark.parametrize("topology", ["ctc", "rna"])
def test_forced_alignment_is_the_best_of_all_paths(topology):
    batch = make_batch((5, 4, 2, 3, 1, 0), (3, 2, 2, 0, 2, 0))
    batch["classes"][0][:3, :2] = [[1, 1], [0, 3], [2, 2]]
    net = {
        "scores": linear("data", 5, "log_softmax"),
        "path": layer("forced_align", "scores", align_target="data:classes", topology=topology, input_type="log_prob"),
    }
    log_probs, paths, scores = values(net, "scores", "path", "path/scores", batch=batch)
    for row, (frames, labels, count) in enumerate(zip(batch["data"][1], *batch["classes"], strict=True)):
        fitting = {
            path: sum(log_probs[row, t, label] for t, label in enumerate(path))
            for path in product(range(5), repeat=frames)
            if [x for x in ((x for x, _ in groupby(path)) if topology == "ctc" else path) if x != 4]
            == [*labels[:count]]
        } or {(4,) * frames: -1e30}
        assert tuple(paths[row, :frames]) == max(fitting, key=fitting.get)
        assert scores[row] == pytest.approx(max(fitting.values()), rel=1e-5)


def test_transposed_convolution_and_stft_are_tensorflows():
    shapes = {
        f"{size}-{stride}-{padding}": (size, stride, padding)
        for size, stride in [(5, 2), (2, 3)]
        for padding in ("same", "valid")
    }
    net = {
        name: layer(
            "transposed_conv", "data", n_out=2, filter_size=[size], strides=[stride], padding=padding, with_bias=False
        )
        for name, (size, stride, padding) in shapes.items()
    }
    net["samples"] = linear("data", 1)
    net |= {f"stft{size}": layer("stft", "samples", frame_size=size, frame_shift=2, fft_size=8) for size in (4, 5)}
    model, batch = make_model(net, outputs=[*net]), make_batch((9,), (1,))
    results = {name: result.values for name, result in model.forward(batch, [*net]).items()}
    for name, (size, stride, padding) in shapes.items():
        shape = [1, 9 * stride + max(size - stride, 0) * (padding == "valid"), 2]
        filters = model.get_params()[f"{name}/W_native_transposed_conv"][:, 0]
        assert_close(results[name], tf.nn.conv1d_transpose(batch["data"][0], filters, shape, stride, padding.upper()))
    for size in (4, 5):
        np.testing.assert_allclose(
            results[f"stft{size}"], tf.signal.stft(results["samples"][..., 0], size, 2, 8), atol=1e-5
        )


@pytest.mark.slow
def test_masked_from_gives_what_masking_step_by_step_gives():
    net = {"x": linear("data", 6), **CASES["register_as_extern_data and masked_from"]}
    net |= {
        "a_path": net["a_path"] | {"from": "data:classes"},
        "emits": layer("compare", "data:path", kind="not_equal", value=3),
        "labels": layer("masked_computation", "data:path", mask="emits", unit=layer("copy", "data")),
        "history": layer("prefix_in_time", "labels", prefix=0),
    }
    unit = net["y"]["unit"]
    stepwise = net | {"y": net["y"] | {"unit": unit | {"masked": unit["masked"] | {"masked_from": None}}}}
    for first, second in zip(
        on_and_off(net, FRAMEWISE).losses_and_gradients(FRAMEWISE),
        make_model(stepwise).losses_and_gradients(FRAMEWISE),
        strict=True,
    ):
        assert_close(first, second)


@pytest.mark.parametrize("sampler", ["log_uniform", "uniform"])
def test_a_sampled_loss_tends_to_the_exact_one(sampler):
    options = {"num_sampled": 20_000, "sampler": sampler}
    net = {
        "exact": layer("softmax", "data", loss="ce", use_transposed_weights=True, loss_scale=0),
        "sampled": layer(
            "softmax",
            "data",
            loss="sampling_loss",
            loss_opts=options,
            use_transposed_weights=True,
            reuse_params="exact",
        ),
    }
    losses, gradients = make_model(net).losses_and_gradients(FRAMEWISE)
    assert 0 < abs(losses["sampled"] / losses["exact"] - 1) < 0.02
    assert gradients["exact/W"].all() and gradients["exact/b"].all()


def test_elementwise_losses():
    batch = {"data": FRAMEWISE["data"]}
    x = batch["data"][0][np.arange(7) < batch["data"][1][:, None]]
    net = {
        "target": layer("activation", "data", activation="sigmoid"),
        "bin_ce": layer("copy", "data", loss="bin_ce", target="layer:target", loss_opts={"pos_weight": 2}),
        "mean_l1": layer("copy", "data", loss="mean_l1", target="layer:target"),
    }
    expected = {
        "bin_ce": tf.nn.weighted_cross_entropy_with_logits(tf.sigmoid(x), x, 2.0).numpy().sum() / 3,
        "mean_l1": np.abs(tf.sigmoid(x) - x).sum() / 3,
    }
    assert_close(make_model(net).losses_and_gradients(batch)[0], expected)


def test_a_running_mean_moves_towards_the_mean_of_the_real_frames():
    model = make_model({"output": layer("accumulate_mean", "data", exp_average=0.25, is_prob_distribution=True)})
    assert_close(model.network.params["output/mean_1"].initial_value(0), np.full(3, 1 / 3))
    feed = tf.nest.map_structure(tf.constant, model.feed(FRAMEWISE, ["data"]))
    updates = model.evaluate(feed, train=True, step=tf.constant(0, tf.int64)).updates
    assert_close(
        updates["output/mean_1"],
        0.75 * model.get_params()["output/mean_1"] + 0.25 * FRAMEWISE["data"][0].sum((0, 1)) / 12,
    )


@pytest.mark.slow
def test_zoneout_keeps_single_elements_in_training_and_a_share_otherwise():
    options = {"zoneout_factor_output": 0.25, "use_zoneout_output": True}
    net = {
        "plain": layer("rec", "data", unit="standardlstm", n_out=200),
        "zoned": layer("rec", "data", unit="zoneoutlstm", n_out=200, unit_opts=options, reuse_params="plain"),
    }
    plain, zoned = (x[:, 0] for x in values(net, "plain", "zoned"))
    assert_close(zoned, 0.75 * plain)
    zoned = values(net, "zoned", train=True)[0][:, 0]
    assert_close(zoned, np.where(zoned == 0, 0, plain))
    assert 0.2 < (zoned == 0).mean() < 0.3


def test_a_units_output_before_the_first_step_is_its_initial_state():
    unit = {
        "lstm": layer("rec", "data:source", n_out=2, initial_state={"c": 1, "h": "var"}),
        "output": layer("copy", "prev:lstm"),
    }
    model = on_and_off({"output": layer("rec", "data", unit=unit)}, FRAMEWISE, ["output"])
    assert_close(
        model.forward(FRAMEWISE, ["output"])["output"].values[0, 0], model.get_params()["output/rec/lstm/initial_h"]
    )


def test_back_prop_and_param_dropout_stop_gradients():
    net = {
        "lstm": layer("rec", "data", n_out=2, back_prop=False),
        "loop": layer("rec", "data", unit={"output": linear(["data:source", "prev:output"], 2)}, back_prop=False),
        "joined": linear(["lstm", "loop"], 50, param_dropout=0.5, param_dropout_min_ndim=2),
        "probe": probe("joined"),
    }
    _, gradients = make_model(net).losses_and_gradients(FRAMEWISE)
    assert {name for name in gradients if gradients[name].any()} == {"joined/W", "joined/b"}
    assert gradients["joined/b"].all() and 0.4 < (gradients["joined/W"] == 0).mean() < 0.6


def test_a_dynamic_axis_is_squeezed_if_it_has_one_element():
    model = make_model({"output": layer("squeeze", "data:classes", axis="T")})
    batch = make_batch((2, 3), (1, 1))
    assert_close(model.forward(batch, ["output"])["output"].values, batch["classes"][0][:, 0])
    with pytest.raises(NetworkError, match="must be the same"):
        model.forward(make_batch((2, 3), (1, 2)), ["output"])


def test_a_network_lists_what_its_tasks_must_load_and_write():
    unit = {"output": layer("subnetwork", "data:source", subnetwork={"output": linear("data", 2)}, load_on_init="lm")}
    network = Network(
        {"loop": layer("rec", "data", unit=unit), "output": layer("hdf_dump", "loop", filename="a.hdf")}, EXTERN_DATA
    )
    assert network.preloads == [("loop/rec/output/", "lm")]
    assert [(dump.layer, dump.filename) for dump in network.dumps] == [("output", "a.hdf")]


def test_a_parameter_knows_what_lies_side_by_side_in_it():
    net = {"x": linear("data", 5), "output": layer("rec", ["x", "data"], unit="standardlstm", n_out=2)}
    assert Network(net, EXTERN_DATA).params["output/rec/lstm_cell/kernel"].parts == ((5, 3, 2), (2, 2, 2, 2))


def test_labels_of_no_stated_number_are_plain_integers():
    network = Network({"output": layer("copy", "data")}, {"data": {"sparse": True, "dim": None}})
    assert str(network.layer_type("output")) == "[batch, data:time] int32"


def test_stag_finds_a_dynamic_axis_by_the_layer_that_made_it():
    net = {
        "lstm_pool": layer("pool", "data", mode="max", pool_size=(2,), padding="same"),
        "keys": linear("lstm_pool", 2),
        "queries": linear("data:classes", 2),
        "energy": layer("dot", ["queries", "keys"], red1="F", red2="F", var1="T", var2="T"),
        "output": layer("reduce", "energy", mode="sum", axis="stag:lstm"),
    }
    network = Network(net, EXTERN_DATA)
    assert network.layer_type("output").dynamic_dims == network.inputs["classes"].dynamic_dims
    with pytest.raises(NetworkError, match="no axis 'stag:keys'"):  # That layer only passes the axis on.
        Network(net | {"output": net["output"] | {"axis": "stag:keys"}}, EXTERN_DATA)
