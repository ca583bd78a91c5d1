"""Parameters shared across a loop's boundary."""

import numpy as np
import pytest

from recipe.returnn import Dim, Network, NetworkError, get_variable
from recipe.returnn.backend import Model
from recipe.returnn.checkpoints.parameter_names import with_present_names
from tests.support.networks import EXTERN_DATA, assert_close, layer, linear, make_batch, make_model, on_and_off, probe

KINDS = {
    "linear": linear("input", 3),
    "LSTMBlock": layer("rnn_cell", "input", unit="LSTMBlock", n_out=3),
    "nativelstm2": layer("rec", "input", unit="nativelstm2", n_out=3),
    "self_attention": layer("self_attention", "input", num_heads=1, total_key_dim=2, n_out=3, attention_left_only=True),
    "subnetwork": layer("subnetwork", "input", subnetwork={"a": linear("data", 3), "output": layer("layer_norm", "a")}),
}


def by_absolute_name(full_name, shape, **_):
    return get_variable(full_name.replace("FF_1", "FF_0"), shape)


def two_uses(kind, reuse_params):
    unit = {
        "input": layer("copy", ["prev:output", "data:source"]),
        "FF_0": KINDS[kind],
        "FF_1": KINDS[kind] | {"reuse_params": reuse_params},
        "output": linear("FF_0", 2),
        "first_loss": probe("output"),
        "second_loss": probe("FF_1"),
    }
    return {"output": layer("rec", "data", unit=unit)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "reuse_params"),
    [
        *((kind, "FF_0") for kind in KINDS),
        ("linear", {"map": {"W": {"reuse_layer": "FF_0"}, "b": {"reuse_layer": "FF_0"}}}),
        ("nativelstm2", {"map": {"W": "FF_0", "W_re": "FF_0", "b": "FF_0"}}),
        ("linear", {"map": {"W": {"custom": by_absolute_name}, "b": {"custom": by_absolute_name}}}),
        ("LSTMBlock", {"custom": by_absolute_name}),
        ("nativelstm2", {"reuse_layer": "FF_0", "custom": lambda reuse_layer, name, **_: reuse_layer.params[name]}),
    ],
)
def test_the_gradient_is_the_sum_of_the_uses_inside_and_outside_the_loop(kind, reuse_params):
    batch = make_batch()
    shared = on_and_off(two_uses(kind, reuse_params), batch)
    assert "FF_0" in shared.network.notes[0]
    assert "FF_1" not in shared.network.notes[0]
    apart = make_model(two_uses(kind, None))
    values = shared.get_params()
    apart.set_params({name: values[name.replace("FF_1", "FF_0")] for name in apart.get_params()})
    expected = dict.fromkeys(values, 0)
    for name, gradient in apart.losses_and_gradients(batch)[1].items():
        expected[name.replace("FF_1", "FF_0")] += gradient
    assert_close(shared.losses_and_gradients(batch)[1], expected)


@pytest.mark.parametrize(
    "options",
    [
        layer("conv", "data", filter_size=[3], padding="same", n_out=2, with_bias=True),
        layer("batch_norm", "data", param_version=2),
        layer("batch_norm", "data"),
        layer("relative_positional_encoding", "data", n_out=2),
        layer("rec", "data", unit="gru", n_out=2),
        layer("rec", "data", unit={"output": linear(["prev:output", "data:source"], 2)}),
        layer("variable", shape=[2]),
    ],
)
def test_any_layer_with_parameters_can_reuse_them(options):
    own = Network({"output": options}, EXTERN_DATA).param_shapes
    net = {"output": options, "second": options | {"reuse_params": "output", "is_output_layer": True}}
    assert Network(net, EXTERN_DATA).param_shapes == own != {}


def test_a_layer_outside_can_reuse_one_inside_a_later_loop():
    net = {
        "before": linear("data", 3, reuse_params="output/output"),
        "output": layer("rec", "before", unit={"output": linear("data:source", 3)}),
    }
    assert set(Network(net, EXTERN_DATA).params) == {"output/rec/output/W", "output/rec/output/b"}


def test_frozen_layers_get_no_gradient():
    frozen = layer("subnetwork", "data", subnetwork={"output": linear("data", 2)}, trainable=False)
    model = make_model({"frozen": frozen, "output": linear("frozen", 2), "probe": probe("output")})
    assert set(model.losses_and_gradients(make_batch())[1]) == {"output/W", "output/b"}


@pytest.mark.parametrize(
    ("reuse_params", "message"),
    [
        ("wide", r"needs the shape \(3, 2\), but 'wide/W' has the shape \(3, 5\)"),
        ("norm", "'norm' has no parameter 'W'"),
        ("wdie", "no layer 'wdie'. Did you mean 'wide'"),
        ({"map": {"W": None}}, "says nothing about 'b'"),
        ({"map": {"w": "wide"}, "auto_create_missing": True}, "maps 'w'.*Did you mean 'W'"),
        ({"custom": lambda name, **_: get_variable(f"wdie/{name}")}, "no parameter 'wdie/W' to reuse"),
        ({"custom": lambda **_: 3}, "must return"),
    ],
)
def test_mistakes_name_the_layer_that_reuses(reuse_params, message):
    net = {
        "wide": linear("data", 5),
        "norm": layer("layer_norm", "data"),
        "output": linear("data", 2, reuse_params=reuse_params),
    }
    with pytest.raises(NetworkError, match=f"layer 'output': .*{message}"):
        Network(net, EXTERN_DATA)


def tied(*rules):
    """Linear maps from 3 to 4 features and back, each with the weights that its rule gives."""
    net = {"map0": linear("data", 4, with_bias=False)}
    for n, rule in enumerate(rules, start=1):
        net[f"map{n}"] = linear(f"map{n - 1}", 3 if n % 2 else 4, with_bias=False, reuse_params=rule)
    return net | {"output": probe(f"map{len(rules)}")}


def transposed(name):
    return {"custom": lambda **_: get_variable(name).transposed()}


def test_transposed_weights_get_the_gradients_of_all_their_uses():
    shared = make_model(tied(transposed("map0/W"), transposed("map1/W")))
    (weights,) = shared.get_params().values()
    apart, batch = make_model(tied(None, None)), make_batch()
    apart.set_params({"map0/W": weights, "map1/W": weights.T, "map2/W": weights})
    losses, gradients = apart.losses_and_gradients(batch)
    ours, summed = shared.losses_and_gradients(batch)
    assert_close(ours, losses)
    assert_close(summed, {"map0/W": gradients["map0/W"] + gradients["map1/W"].T + gradients["map2/W"]})


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ((None, transposed("map0/W")), r"has the shape \(3, 4\), before it is transposed"),
        (({"custom": lambda **_: get_variable("map0/W").transposed([0, 2])},), "not an order of the axes"),
        (({"custom": lambda **_: get_variable("map0/W").transposed([2, 0, 1])},), "orders 3 axes"),
        (({"map": {"W": {"layer_output": "data"}}},), "but reuse_params gives it"),
        (({"layer_output": "data"},), "belongs in the 'map'"),
    ],
)
def test_weights_that_do_not_fit_are_refused(rules, message):
    with pytest.raises(NetworkError, match=message):
        Network(tied(*rules), EXTERN_DATA)


def test_a_layers_output_takes_the_place_of_a_parameter():
    rows, columns = Dim(4, name="rows"), Dim(3, name="columns")
    net = tied({"map": {"W": {"layer_output": "squared", "shape": (rows, columns)}, "b": None}})
    net |= {
        "root": layer("variable", shape=[columns, rows]),
        "squared": layer("activation", "root", activation="square"),
    }
    model, plain, batch = make_model(net), make_model(tied(None)), make_batch()
    root = model.get_params()["root/root"]
    plain.set_params({"map1/W": root.T**2})
    expected = plain.losses_and_gradients(batch)[1]
    expected["root/root"] = 2 * root * expected.pop("map1/W").T
    assert_close(model.losses_and_gradients(batch)[1], expected)


def test_a_loops_name_scope_replaces_rec_and_released_checkpoints_still_fit():
    net = {"output": layer("rec", "data", name_scope="", unit={"output": linear("data:source", 2, with_bias=False)})}
    network = Network(net, EXTERN_DATA)
    assert network.param_shapes == {"output/W": (3, 2)}
    assert "output" in network.layers()
    stored = np.ones((3, 2))
    assert with_present_names({"rec/output/W": stored}, network.param_shapes)["output/W"] is stored
    assert "output/W" not in with_present_names({"rec/output/W": stored.T}, network.param_shapes)


@pytest.mark.parametrize(("scope", "ours", "other"), [("lm", "lm/b", "lm/rec/b"), ("/lm", "lm/rec/b", "lm/b")])
def test_a_units_checkpoints_fit_with_and_without_rec_after_its_name_scope(scope, ours, other):
    net = {"output": layer("rec", "data", unit="nativelstm2", n_out=2, name_scope=scope)}
    assert ours in with_present_names({other: np.ones(8)}, Network(net, EXTERN_DATA).param_shapes)


def test_a_parameter_can_start_at_the_norm_of_anothers_start():
    rows, columns = Dim(4, name="rows"), Dim(3, name="columns")
    net = {
        "start": layer("random", shape=[rows, columns], distribution="normal", static=True),
        "squares": layer("combine", ["start", "start"], kind="*"),
        "norm": layer("reduce", "squares", mode="sum", axis=rows),
        "direction": layer("variable", shape=[columns, rows], init_by_layer="start", is_output_layer=True),
        "output": layer("variable", shape=[columns], init_by_layer="norm"),
    }
    params = Model(Network(net, EXTERN_DATA)).get_params()
    assert params["direction/direction"].std() > 0.3
    assert_close(params["output/output"], (params["direction/direction"] ** 2).sum(axis=1))
    with pytest.raises(NetworkError, match="cannot depend on an input, a parameter"):
        Network(net | {"squares": layer("copy", "direction")}, EXTERN_DATA)
