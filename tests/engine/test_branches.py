"""A branch fails only for the sequences that take it."""

import numpy as np
import pytest

from recipe.returnn import Dim, Network, NetworkError, batch_dim
from recipe.returnn.backend import Model
from tests.support.networks import assert_close, layer, linear, make_batch, make_model

TIME, FOUR, FEATURE = Dim(None, "time"), Dim(4, "four"), Dim(1, "feature")
INPUTS = {"data": {"dim_tags": [batch_dim, TIME, FEATURE]}}
LENGTH = {"length": layer("length", "data")}

# Each branch gives one number, and can be computed only for a sequence of four frames, from its source `data`.
BRANCHES = {
    "a declared dim": (
        {
            "fixed": layer("reinterpret_data", "data", set_dim_tags={"T": FOUR}),
            "output": layer("reduce", "fixed", mode="sum", axes=[FOUR, FEATURE]),
        },
        10,
    ),
    "a check within a loop": (
        {
            "steps": layer(
                "rec",
                "data",
                unit={
                    "fixed": layer("reinterpret_data", "base:data", set_dim_tags={"T": FOUR}),
                    "output": layer("gather", "fixed", axis=FOUR, position=":i"),
                },
            ),
            "output": layer("reduce", "steps", mode="sum", axes=["T", "F"]),
        },
        10,
    ),
    "TensorFlow code": (
        {
            "output": layer(
                "eval",
                "data",
                eval="tf.gather(tf.reshape(source(0, auto_convert=False), [-1, 4]), 3, axis=1)",
                out_type={"dim_tags": [batch_dim]},
            )
        },
        4,
    ),
    "an integer division": (
        {
            "length": layer("length", "data"),
            "fits": layer("compare", "length", value=4),
            "divisor": layer("cast", "fits", dtype="int32"),
            "quotient": layer("combine", ["length", "divisor"], kind="floordiv"),
            "output": layer("cast", "quotient", dtype="float32"),
        },
        4,
    ),
}


def run(net, lengths, **options):
    values = np.broadcast_to(np.arange(1.0, max(lengths) + 1)[:, None], (len(lengths), max(lengths), 1))
    return Model(Network(net, INPUTS, **options)).forward({"data": (values, lengths)}, ["output"])["output"].values


def choose(condition, branch, source="data"):
    true_layer = layer("subnetwork", source, subnetwork=branch)
    return layer("cond", condition=condition, true_layer=true_layer, false_layer=layer("constant", value=-1.0))


@pytest.mark.parametrize("name", BRANCHES)
def test_only_the_sequences_that_take_a_branch_can_fail_in_it(name):
    branch, value = BRANCHES[name]
    net = {**LENGTH, "even": layer("eval", "length", eval="source(0) % 2"), "test": layer("compare", "even", value=0)}
    model = Model(Network({**net, "output": choose("test", branch)}, INPUTS))

    def results(*lengths):
        values = np.tile(np.arange(1.0, 8)[:, None], (len(lengths), 1, 1))
        return model.forward({"data": (values, lengths)}, ["output"])["output"].values.tolist()

    assert results(7, 4, 1, 4) == [-1, value, -1, value]
    assert results(3) == [-1]
    with pytest.raises(NetworkError, match=r"^layer 'output/true_layer/"):
        results(6, 3)


def test_an_inner_branch_counts_only_where_the_outer_one_is_taken_too():
    branch, value = BRANCHES["a declared dim"]
    inner = {**LENGTH, "long": layer("compare", "length", kind="greater", value=3), "output": choose("long", branch)}
    net = {**LENGTH, "short": layer("compare", "length", kind="less", value=5), "output": choose("short", inner)}
    assert run(net, [6, 4, 2]).tolist() == [-1, value, -1]


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", ["a declared dim", "TensorFlow code", "an integer division"])
def test_a_branch_or_a_masked_unit_in_a_loop(name, optimize):
    branch, value = BRANCHES[name]
    unit = {
        # It holds in the padding of the short sequence too, which must not count.
        "test": layer("eval", [":i", "base:length"], eval="tf.logical_and(source(0) == 2, source(1) < 5)"),
        "picked": choose("test", branch, "base:data"),
        "masked": layer(
            "masked_computation", [], mask="test", unit=layer("subnetwork", "base:data", subnetwork=branch)
        ),
        "output": layer("combine", ["picked", "masked"], kind="add"),
    }
    net = {**LENGTH, "output": layer("rec", "data", unit=unit)}
    expected = [[-1] * 5, [-1, -1, 2 * value, value - 1, 0], [-1, -1, 0, 0, 0]]
    assert run(net, [5, 4, 2], optimize_move_layers_out=optimize).tolist() == expected


def test_a_branch_not_taken_gives_its_own_parameters_no_nan():
    branch = {
        "length": layer("length", "data"),
        "scale": layer("variable", shape=[], init=1.0),
        "spare": layer("cast", "length", dtype="float32"),
        "output": layer("eval", ["scale", "spare"], eval="source(0) * tf.sqrt(source(1) - 3)"),
    }
    net = {**LENGTH, "long": layer("compare", "length", kind="greater", value=3)}
    net["output"] = choose("long", branch) | {"loss": "as_is"}
    _, gradients = Model(Network(net, INPUTS)).losses_and_gradients({"data": (np.ones((2, 7, 1)), [7, 1])})
    assert [float(gradient) for gradient in gradients.values()] == [2]


def test_tensorflow_code_in_a_branch_keeps_lengths_and_gradients():
    code = "tf.cumsum(source(0), 1) * source(0)[:, 2:3]"
    net = {
        **LENGTH,
        "x": layer("linear", "data", n_out=1, with_bias=False, forward_weights_init=1.0),
        "test": layer("compare", "length", value=3),
        "output": layer("cond", condition="test", true_layer=layer("eval", "x", eval=code), false_layer="data"),
    }
    assert run(net, [1, 3, 4])[..., 0].tolist() == [[1, 0, 0, 0], [3, 9, 18, 0], [1, 2, 3, 4]]
    net["output"]["loss"] = "as_is"
    _, gradients = Model(Network(net, INPUTS)).losses_and_gradients({"data": (np.ones((3, 4, 1)), [1, 3, 4])})
    assert gradients["x/W"].item() == 12


def test_a_label_out_of_range_is_an_error_only_where_it_is_looked_up():
    labels = Dim(3, "labels")
    branch = {
        "length": layer("length", "data"),
        "label": layer("reinterpret_data", "length", set_sparse_dim=labels),
        "table": layer("constant", value=np.array([[5.0], [6], [7]]), shape=[labels, FEATURE]),
        "output": layer("affine", "label", weights="table"),
    }
    net = {**LENGTH, "short": layer("compare", "length", kind="less", value=4), "output": choose("short", branch)}
    assert run(net, [9, 2]).tolist() == [[-1], [7]]
    with pytest.raises(NetworkError, match=r"^layer 'output/true_layer/output': .* 3 is not in \[0, 3\)$"):
        run(net, [9, 3])


@pytest.mark.slow
def test_a_branch_in_a_search_counts_for_each_hypothesis():
    def search(**inverse):
        unit = {
            "label": layer("reinterpret_data", "prev:output", set_sparse=False),
            "nonzero": layer("compare", "label", kind="greater", value=0),
            "inverse": layer("cond", condition="nonzero", true_layer=inverse, false_layer="label"),
            "scores": layer("eval", ["data:source", "inverse"], eval="source(0) * tf.cast(source(1) - 1, tf.float32)"),
            "output": layer("choice", "scores", input_type="logits", beam_size=3, target="classes", initial_output=0),
        }
        net = {"x": linear("data", 4), "output": layer("rec", "x", unit=unit)}
        return make_model(net, search=True).search(make_batch(), ["output"])["output"]

    expected = search(**layer("eval", "label", eval="6 // tf.maximum(source(0), 1)"))
    for code in ("6 // source(0)", "tf.gather([6, 3, 2], source(0) - 1)"):
        found = search(**layer("eval", "label", eval=code))
        assert_close(found.values, expected.values)
        assert_close(found.scores, expected.scores)
