"""Ways of writing a net dict that RETURNN's users have."""

import numpy as np
import pytest

from recipe.returnn import Network, NetworkError
from tests.support.networks import EXTERN_DATA, alone, assert_close, layer, linear, make_batch, make_model, on_and_off
from tests.support.searches import attention_model


def outputs(net, *layers, batch=None, **options):
    results = make_model(net, outputs=layers, **options).forward(batch or make_batch(), layers)
    return [results[name].values for name in layers]


def sizes(net, name="output", **options):
    return [dim.size for dim in Network(net, EXTERN_DATA, **options).layer_type(name).dims]


@pytest.mark.slow
@pytest.mark.parametrize("in_subnetwork", [False, True])
def test_the_hidden_state_of_the_step_before(in_subnetwork):
    cell = layer("rnn_cell", "data" if in_subnetwork else "x", unit="LSTMBlock", n_out=2, initial_state=[0.5, -1])
    unit = {
        "before": layer("get_last_hidden_state", "prev:output", n_out=4),
        "x": linear(["data:source", "before"], 3),
        "output": layer("subnetwork", "x", subnetwork={"output": cell}) if in_subnetwork else cell,
        "now": layer("get_last_hidden_state", "output", n_out=4),
    }
    layers = ["output/before", "output/now"]
    model = on_and_off({"output": layer("rec", "data", unit=unit)}, make_batch(), layers)
    before, now = (result.values[0] for result in map(model.forward(make_batch(), layers).get, layers))
    assert_close(before, np.concatenate([[[0.5, 0.5, -1, -1]], now[:-1]]))


def test_an_initial_state_that_changes_from_step_to_step_is_refused():
    unit = {"x": linear("data:source", 2), "output": layer("rnn_cell", "x", unit="gru", n_out=2, initial_state="x")}
    with pytest.raises(NetworkError, match=r"layer 'output/output': its initial state .* outside the loop"):
        Network({"output": layer("rec", "data", unit=unit)}, EXTERN_DATA)


def test_a_unit_under_a_condition_starts_from_a_layer():
    cell = layer("rnn_cell", "data:source", unit="gru", n_out=3, initial_state="base:mean")
    always = layer("compare", ":i", kind="greater_equal", value=0)
    net = {
        "mean": layer("reduce", "data", mode="mean", axes="T"),
        "plain": layer("rec", "data", unit={"output": cell}),
        "output": layer(
            "rec",
            "data",
            unit={"output": layer("cond", condition=always, true_layer=cell, false_layer="data:source")},
            reuse_params="plain",
        ),
    }
    assert_close(*outputs(net, "output", "plain"))


def test_an_inner_lstm_goes_on_from_its_last_state_of_the_step_before():
    unit = {
        "lstm": layer("rec", "base:data", n_out=2, initial_state="prev:output"),
        "output": layer("get_last_hidden_state", "lstm", n_out=4),
    }
    net = {"output": layer("rec", "data:classes", unit=unit)}
    twice = {
        "twice": layer("expand_dims", "data", axis="spatial", dim=2),
        "flat": layer("merge_dims", "twice", axes=["dim:2", "T"], keep_order=True),
        "long": layer("rec", "flat", n_out=2, reuse_params="output/lstm"),
        "state": layer("get_last_hidden_state", "long"),
    }
    stepwise, at_once = outputs(net | twice, "output", "state")
    assert_close(stepwise[0, 1], at_once[0])


def test_learned_initial_states_have_returnns_names():
    cell = layer("rnn_cell", "data", unit="gru", n_out=2, initial_state="var")
    net = {"along": cell, "output": layer("rec", "along", unit={"output": cell | {"from": "data:source"}})}
    learned = {name for name in Network(net, EXTERN_DATA).param_shapes if "initial" in name}
    assert learned == {"along/rec/initial_var", "output/rec/output/initial_var"}


@pytest.mark.parametrize("sources", [[], "data"])
def test_size_target_gives_a_loop_its_steps(sources):
    loop = layer("rec", sources, unit={"output": layer("copy", ":i")}, size_target="classes", back_prop=True)
    network = Network({"output": loop}, EXTERN_DATA)
    assert network.layer_type("output").time == network.inputs["classes"].time


def test_conv_makes_an_image_of_its_input():
    def conv(source, **options):
        return layer("conv", source, n_out=2, filter_size=[3, 2], padding="same", dropout=None, **options)

    net = {
        "x": linear("data", 6, "leaky_relu"),
        "image": layer("split_dims", "x", axis="F", dims=[3, 2]),
        "output": conv("image"),
        "split": conv("x", input_split_feature_dim=2, reuse_params="output"),
        "expanded": conv("x", input_expand_dims=1),
    }
    assert_close(*outputs(net, "output", "split"))
    assert sizes(net, "expanded") == [None, None, 1, 2]


def test_data_in_a_loop_is_the_input_and_not_the_source():
    net = {"wide": linear("data", 7), "output": layer("rec", "wide", unit={"output": layer("copy")})}
    assert sizes(net) == [None, None, 3]


def test_a_subnetwork_starts_from_its_own_initial_output():
    inner = {"output": layer("copy", "data", initial_output=5)}
    unit = {"inner": layer("subnetwork", "data:source", subnetwork=inner), "output": layer("copy", "prev:inner")}
    net = {"output": layer("rec", "data", unit=unit)}
    assert_close(outputs(net, "output")[0][0, 0], np.zeros(3))
    unit["inner"]["initial_output"] = 2
    assert_close(outputs(net, "output")[0][0, 0], np.full(3, 2))


@pytest.mark.slow
def test_end_stops_a_loop_along_a_sequence_unless_it_has_a_target():
    unit = {"end": layer("compare", ":i", value=2), "output": linear(["data:source", "prev:output"], 2)}
    for options, lengths in [({}, [2, 2, 1, 0]), ({"target": "classes"}, [7, 4, 1, 0])]:
        model = on_and_off({"output": layer("rec", "data", unit=unit, **options)}, make_batch(), ["output"])
        assert model.forward(make_batch(), ["output"])["output"].lengths.tolist() == lengths


def test_booleans_count_as_numbers_when_joined_or_summed():
    net = {
        "signs": layer("compare", "data", kind="greater", value=0),
        "output": layer("copy", ["signs", "data"]),
        "counts": layer("cumsum", "signs"),
    }
    data, (joined, counts) = make_batch()["data"][0][0], outputs(net, "output", "counts")
    assert_close(joined[0], np.concatenate([data > 0, data], -1))
    assert_close(counts[0], np.cumsum(data > 0, 0))


def test_computed_labels_may_be_out_of_range_in_the_padding():
    net = {
        "shifted": layer("eval", "data:classes", eval="source(0) - 1"),
        "embedding": linear("shifted", 2, None, with_bias=False),
        "output": layer("softmax", "embedding", target="layer:shifted", loss="ce"),
    }
    model, batch = make_model(net), {"classes": (np.array([[1, 3], [2, 0]]), np.array([2, 1]))}
    assert_close(model.forward(batch, ["embedding"])["embedding"].values[0], model.get_params()["embedding/W"][[0, 2]])
    losses = [model.losses_and_gradients(part)[0]["output"] for part in (batch, alone(batch, 0), alone(batch, 1))]
    assert_close(losses[0], losses[1] + losses[2])


def test_a_softmax_of_many_axes():
    net = {"split": layer("split_dims", "data", axis="F", dims=[1, 1, 1, 3])}
    net["output"] = layer("activation", "split", activation="softmax")
    weights = np.exp(make_batch()["data"][0][0])
    assert_close(outputs(net, "output")[0][0].squeeze(), weights / weights.sum(-1, keepdims=True))


def test_a_time_axis_that_was_kept_broadcasts_over_time():
    net = {
        "mean": layer("reduce", "data", mode="mean", axes="T", keep_dims=True),
        "output": layer("combine", ["mean", "data"], kind="sub"),
        "joined": layer("copy", ["data", "mean"]),
    }
    data = make_batch()["data"][0][0]
    assert_close(outputs(net, "output")[0][0], data.mean(0) - data)
    assert sizes(net, "joined") == [None, None, 6]


def test_dot_is_a_matrix_product_by_default_before_version_3():
    net = {"matrix": layer("variable", shape=[3, 2], add_batch_axis=True), "output": layer("dot", ["data", "matrix"])}
    product, matrix = outputs(net, "output", "matrix")
    assert_close(product, make_batch()["data"][0] @ matrix)
    with pytest.raises(NetworkError, match="needs either 'reduce'"):
        Network(net, EXTERN_DATA, behavior_version=3)
    with pytest.raises(NetworkError, match="both summed over and kept"):
        Network({"output": layer("dot", ["data", "data"], red1="F", red2="F", var1="T")}, EXTERN_DATA)


def test_a_subnetwork_reads_a_source_by_its_name():
    inner = {"output": layer("copy", "data:wide")}
    net = {"wide": linear("data", 7), "output": layer("subnetwork", ["data", "wide"], subnetwork=inner)}
    net["output"]["concat_sources"] = False
    assert sizes(net) == [None, None, 7]


@pytest.mark.slow
def test_decide_cuts_every_axis_that_the_search_made():
    net = attention_model(beam_size=3) | {
        "all": linear("output", 4),
        "best": linear("decision", 4, reuse_params="all"),
        "all_pairs": layer("dot", ["encoder", "all"], reduce="F"),
        "decided_late": layer("decide", "all_pairs"),
        "decided_early": layer("dot", ["encoder", "best"], reduce="F"),
    }
    late, early = outputs(net, "decided_late", "decided_early", search=True)
    assert early.any()
    assert_close(late, early)


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (layer("length", ["data", "data:classes"]), "takes one source"),
        (layer("decide", ["data", "data"]), "takes one source"),
        (layer("rec", [], unit={"output": layer("copy", ":i")}, size_target="clases"), "Did you mean 'classes'"),
        (layer("subnetwork", "dta", subnetwork={"output": linear("base:data", 2)}), "no layer 'dta'"),
        (layer("rec", "data", n_out=10**12), "go up to 10,000,000"),
        (layer("softmax", "data", out_type={"dim": [1]}), "'dim' must be"),
        (layer("eval", "data", eval="source(0.0)"), r"reads source\(0.0\)"),
        (layer("get_last_hidden_state", []), "at least one source"),
        (layer("constant", value=[1, [2]]), "nor an array of numbers"),
        (linear("data", 2, bias_init=[1, [2]]), "an initialiser is"),
        (linear("data", 2, bias_init=["a", "b"]), "an initialiser is"),
        (layer("rec", "data", unit={"output": linear("data", 2)}, bias_init=np.zeros(2)), "for a named unit"),
        (layer("rec", "data", unit={"output": linear("data", 2)}, initial_state=0), "for a named unit"),
    ],
)
def test_an_option_that_cannot_be_followed_is_refused(faulty, message):
    with pytest.raises(NetworkError, match=f"layer 'output': .*{message}"):
        Network({"output": faulty}, EXTERN_DATA)


@pytest.mark.parametrize("search", [False, True])
def test_a_decoder_may_leave_out_its_from(search):
    net = attention_model(beam_size=2, max_seq_len=9)
    (expected,) = outputs(net, "output", search=search)
    del net["output"]["from"]
    assert_close(*outputs(net, "output", search=search), expected)


def test_changing_a_net_dict_afterwards_does_not_change_its_network():
    net = {"output": linear("data", 2), "spare": linear(["data"], 2)}
    first, expected = Network(net, EXTERN_DATA), Network(net, EXTERN_DATA).hash
    net["spare"]["n_out"] = 5
    net["spare"]["from"].append("output")
    assert first.hash == expected != Network(net, EXTERN_DATA).hash
    assert first.layer_type("spare").feature.size == 2


def test_print_shows_its_source_without_the_padding(capfd):
    net = {"output": layer("print", "data", extra_print_args=["frames"])}
    model = make_model(net, {"data": {"dim": 10, "sparse": True}})
    model.forward({"data": (np.int32([[1, 0, 3], [2, 1, 9]]), [3, 2])}, ["output"])
    assert " ".join(capfd.readouterr().out.split()) == "output: [[1 0 3] [2 1 0]] frames"
