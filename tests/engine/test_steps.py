"""Loops that get their length from an axis or a layer, and the layers that read a loop's steps."""

import numpy as np
import pytest

from recipe.returnn import Dim, Network, NetworkError, batch_dim
from tests.support.networks import assert_close, layer, linear, make_batch, make_model, on_and_off, probe

LENGTHS = (5, 3, 1, 0)
BATCH = make_batch(LENGTHS, LENGTHS, junk=1e3)
SEQUENCES = [x[:length] for x, length in zip(BATCH["data"][0], LENGTHS, strict=True)]
TIME, KEYS, STEPS = (Dim(None, name=name) for name in ("time", "keys", "steps"))
EXTERN_DATA = {"data": {"dim_tags": [batch_dim, TIME, Dim(3, name="in")]}, "classes": {"dim": 4, "sparse": True}}


def results_of(net, name="output"):
    return on_and_off(net, BATCH, [name], EXTERN_DATA).forward(BATCH, [name])[name]


def assert_each(result, expected_for):
    for row, x in enumerate(SEQUENCES):
        if len(x):
            assert_close(result.values[row, : result.lengths[row]], expected_for(x))


def attention(source):
    """The steps so far, averaged with weights that their own values give."""
    return {
        "keys": layer("cum_concat", source, out_spatial_dim=KEYS),
        "values": layer("cum_concat", source, out_spatial_dim=KEYS),
        "energy": layer("dot", ["keys", source], reduce="F"),
        "weights": layer("softmax_over_spatial", "energy", axis=KEYS, energy_factor=1.0),
        "output": layer("dot", ["weights", "values"], reduce=KEYS),
    }


def attended(x):
    weights = np.tril(np.exp(x @ x.T))
    return weights / weights.sum(1, keepdims=True) @ x


@pytest.mark.slow
def test_cum_concat_gives_causal_attention():
    net = {"output": layer("rec", "data", unit=attention("data:source"))}
    assert_each(results_of(net), attended)
    on_and_off({"x": linear("data", 3), "y": net["output"] | {"from": "x"}, "z": probe("y")}, BATCH, (), EXTERN_DATA)


@pytest.mark.slow
@pytest.mark.parametrize("search", [False, True])
def test_weights_whose_length_grows_are_padded_as_an_output_and_refused_as_an_input(search):
    unit = attention("data:source")
    unit["weights"] |= {"is_output_layer": True}
    unit["label"] = layer("choice", "data:source", beam_size=2, search=True, is_output_layer=search)
    net = {"output": layer("rec", "data", unit=unit)}
    weights = results_of(net, "output/weights").values
    for row, x in enumerate(SEQUENCES):
        expected = np.tril(np.exp(x @ x.T))
        expected = np.pad(expected / expected.sum(1, keepdims=True), (0, 5 - len(x)))
        assert_close(weights[row, 0] if search else weights[row], expected)
    with pytest.raises(NetworkError, match="differs from step to step"):
        Network(net | {"reader": probe("output/weights")}, EXTERN_DATA)


def test_two_masks_may_name_the_selected_frames_alike():
    masked = layer("masked_computation", "data", mask="mask", unit=layer("copy", "data"), out_spatial_dim=STEPS)
    net = {
        "mask": layer("compare", "classes", kind="greater", value=1),
        "classes": layer("reinterpret_data", "data:classes", size_base="data"),
        "a": masked,
        "b": masked,
        "output": layer("combine", ["a", "b"], kind="add"),
    }
    assert Network(net, EXTERN_DATA).layer_type("output").time == STEPS
    result = results_of(net)
    assert_close(result.values[0, : result.lengths[0]], 2 * SEQUENCES[0][BATCH["classes"][0][0] > 1])


@pytest.mark.slow
def test_cum_concat_under_a_mask_holds_only_the_steps_that_ran():
    unit = {
        "mask": layer("eval", ":i", eval="tf.equal(source(0) % 2, 0)", out_type={"dtype": "bool"}),
        "output": layer(
            "masked_computation",
            "data:source",
            mask="mask",
            unit=layer("subnetwork", "data", subnetwork=attention("data")),
        ),
    }
    result = results_of({"output": layer("rec", "data", unit=unit)})
    assert_each(result, lambda x: attended(x[::2]).repeat(2, 0)[: len(x)])


@pytest.mark.slow
def test_cum_concat_follows_each_hypothesis():
    def net(total):
        unit = {
            "embedding": linear("prev:output", 3),
            "so_far": layer("cum_concat", "embedding", out_spatial_dim=KEYS),
            "total": total,
            "scores": layer("softmax", ["total", "data:source"], target="classes"),
            "output": layer("choice", "scores", target="classes", beam_size=3),
        }
        return {"output": layer("rec", "data", unit=unit)}

    ours, expected = (
        make_model(net(total), search=True).search(BATCH, ["output"])["output"]
        for total in (layer("reduce", "so_far", mode="sum", axis=KEYS), layer("cumsum", "embedding"))
    )
    assert_close(ours.values, expected.values)
    assert_close(ours.scores[:3], expected.scores[:3])


def test_a_layer_in_a_masked_unit_keeps_its_value_where_the_mask_is_false():
    inner = {"sum": layer("cumsum", "data", initial_output=2), "output": layer("copy", "data")}
    unit = {
        "mask": layer("eval", ":i", eval="tf.equal(source(0) % 2, 1)", out_type={"dtype": "bool"}),
        "masked": layer(
            "masked_computation", "data:source", mask="mask", unit=layer("subnetwork", "data", subnetwork=inner)
        ),
        "output": layer("copy", "masked/sum"),
    }
    result = results_of({"output": layer("rec", "data", unit=unit)})
    assert_each(result, lambda x: 2 + np.cumsum(x * (np.arange(len(x)) % 2)[:, None], 0))


@pytest.mark.parametrize(
    ("loop", "unstack"),
    [({"axis": TIME}, {}), ({}, {"declare_rec_time": True}), ({"axis": STEPS}, {"declare_rec_time": True})],
)
def test_a_loop_without_a_source_runs_along_its_axis(loop, unstack):
    unit = {
        "frame": layer("rec_unstack", "base:data", **unstack),
        "output": layer("combine", ["frame", "prev:output"], kind="add"),
    }
    net = {"output": layer("rec", [], unit=unit, **loop)}
    assert Network(net, EXTERN_DATA).layer_type("output").time == loop.get("axis", TIME)
    assert_each(results_of(net), lambda x: np.cumsum(x, 0))


def test_max_seq_len_via_limits_each_sequence():
    unit = {"output": layer("copy", ":i"), "end": layer("compare", ":i", value=4)}
    net = {"limit": layer("length", "data"), "output": layer("rec", [], unit=unit, max_seq_len_via="limit", axis=STEPS)}
    assert results_of(net).lengths.tolist() == [4, 3, 1, 0]


@pytest.mark.parametrize("direction", [1, -1])
def test_rec_last_output_is_that_of_each_sequences_last_step(direction):
    unit = {
        "state": layer("eval", ["prev:state", "data:source"], eval="source(0) / 2 + source(1)", initial_output=1),
        "output": layer("copy", "data:source"),
    }
    net = {
        "loop": layer("rec", "data", unit=unit, direction=direction),
        "output": layer("rec_last_output", rec_layer="loop", sub_layer_name="state"),
    }
    expected = [0.5 ** len(x) + 0.5 ** np.arange(len(x)) @ x[::-direction] for x in SEQUENCES]
    assert_close(results_of(net).values, expected)


def test_the_initial_output_may_be_the_layer_applied_to_zeros():
    unit = {"x": linear("data:source", 2, initial_output="apply(0)", dropout=0.3), "output": layer("copy", "prev:x")}
    model = make_model({"output": layer("rec", "data", unit=unit)})
    first = model.forward(BATCH, ["output"])["output"].values[0, 0]
    assert_close(first, np.tanh(model.get_params()["output/rec/x/b"]))


def test_a_window_may_start_at_the_peak_of_the_weights_before():
    unit = {
        "peak": layer("reduce", "prev:output", mode="argmax", axis="T"),
        "start": layer("eval", "peak", eval="source(0) + 1"),
        "output": layer("softmax_over_spatial", "base:energy", window_start="start", window_size=1),
    }
    net = {
        "energy": layer("reduce", "data", mode="sum", axis="F"),
        "output": layer("rec", [], unit=unit, max_seq_len=3),
    }
    assert_close(results_of(net).values[0], np.eye(5)[1:4])


@pytest.mark.parametrize(
    ("unit", "words"),
    [
        ({"output": layer("cum_concat", "data:source", out_spatial_dim=TIME)}, "lengths from outside the loop"),
        ({"output": layer("cum_concat", "data:source", out_spatial_dim=KEYS + 1)}, "a dynamic dim of its own"),
        ({"output": layer("cumsum", "data:source", initial_output="apply(0)")}, "only for 'prev:'"),
    ],
)
def test_errors(unit, words):
    with pytest.raises(NetworkError, match=words):
        Network({"output": layer("rec", "data", unit=unit)}, EXTERN_DATA)
