"""The forms of `extern_data`, `out_type` and `out_shape`, and the names of axes."""

import numpy as np
import pytest

from recipe.returnn import Dim, Network, NetworkError, batch_dim
from tests.support.networks import EXTERN_DATA, assert_close, layer, linear, make_batch, make_model

TIME, OTHER = Dim(None, name="time"), Dim(None, name="other")
HEADS, FEATURES = Dim(2, name="heads"), Dim(3, name="features")
COPY = {"output": layer("copy", "data")}


def input_dims(description):
    return Network(COPY, {"data": description}).inputs["data"].dims


@pytest.mark.parametrize(
    ("description", "dims"),
    [
        ({"dims": (batch_dim, TIME, FEATURES), "version": 1}, (TIME, FEATURES)),
        ({"dims": (TIME, HEADS, batch_dim, FEATURES)}, (TIME, HEADS, FEATURES)),
        ({"dim_tags": (batch_dim, FEATURES, TIME)}, (TIME, FEATURES)),
        ({"dims": (batch_dim, FEATURES, HEADS, TIME), "feature_dim": FEATURES}, (TIME, HEADS, FEATURES)),
        ({"dims": (batch_dim, FEATURES, HEADS, TIME), "feature_dim_axis": 1}, (TIME, HEADS, FEATURES)),
        ({"dims": (batch_dim, OTHER, TIME), "time_dim_axis": 2}, (TIME, OTHER)),
        ({"shape": (3, None), "same_dim_tags_as": {1: FEATURES, 2: TIME}}, (TIME, FEATURES)),
        ({"dim": 3, "time_dim_axis": 2, "same_dim_tags_as": {1: FEATURES, 2: TIME}}, (TIME, FEATURES)),
        (
            {"dim": 3, "batch_dim_axis": 1, "time_dim_axis": 0, "same_dim_tags_as": {0: TIME, 2: FEATURES}},
            (TIME, FEATURES),
        ),
    ],
)
def test_the_written_order_of_an_inputs_axes_only_says_which_are_time_and_feature(description, dims):
    assert input_dims(description) == (batch_dim, *dims)


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ({"dims": (batch_dim,), "dim_tags": (batch_dim,)}, "not both"),
        ({"dims": (batch_dim, TIME), "batch_dim_axis": 1}, "not the batch dim"),
        ({"shape": (None, 3), "batch_dim_axis": 3}, "only 3 axes"),
        ({"shape": (None, 3), "time_dim_axis": 2}, "that of a dynamic dim"),
        ({"shape": (None, 3), "time_dim_axis": 0}, "the batch or no axis"),
        ({"shape": (None, 3), "feature_dim_axis": 1}, "last static one"),
        ({"dims": (batch_dim, TIME, FEATURES), "feature_dim": HEADS}, "no dim heads"),
    ],
)
def test_an_input_that_contradicts_itself_is_refused(description, message):
    with pytest.raises(NetworkError, match=message):
        input_dims(description)


def test_all_inputs_have_the_batch_dim_or_none_does():
    assert input_dims({"dims": (FEATURES,)}) == (batch_dim, FEATURES)
    with pytest.raises(NetworkError, match="One value for the whole batch"):
        Network(COPY, {"data": {"dim": 3}, "scale": {"dims": ()}})


def test_an_input_has_lengths_along_each_dynamic_axis():
    model = make_model(
        {"output": layer("reduce", "data", mode="sum", axes=[TIME, OTHER])},
        {"data": {"dims": (batch_dim, TIME, OTHER), "dtype": "int32", "sparse_dim": FEATURES}},
    )
    labels = np.full((2, 4, 5), 99)
    labels[0, :4, :2], labels[1, :1, :3] = 1, 2
    for lengths, sums in (([[4, 2], [1, 3]], [8, 6]), ([2, 1], [4, 2])):
        assert model.forward({"data": (labels, lengths)}, ["output"])["output"].values.tolist() == sums
    with pytest.raises(NetworkError, match="has the label 99"):
        model.forward({"data": (labels, [[4, 3], [1, 3]])}, ["output"])
    with pytest.raises(NetworkError, match="cannot have the lengths"):
        model.forward({"data": (labels, [[5, 2], [1, 3]])}, ["output"])


def test_an_out_type_may_be_time_major_unless_the_users_code_makes_the_array():
    out_type = {"shape": (None, 3), "batch_dim_axis": 1, "time_dim_axis": 0}
    network = Network({"output": layer("eval", "data", eval="2 * source(0)", out_type=out_type)}, EXTERN_DATA)
    assert network.layer_type("output") == network.inputs["data"]
    with pytest.raises(NetworkError, match="must be in the order batch"):
        Network({"output": layer("eval", "data", eval="tf.zeros_like(source(0))", out_type=out_type)}, EXTERN_DATA)


def test_eval_code_with_one_result_runs_for_each_sequence_alone():
    out_type = {"shape": (), "batch_dim_axis": None}
    code = "tf.reduce_sum(source(0)) * tf.cast(tf.shape(source(0))[1], tf.float32)"
    net = {"x": linear("data", 2, None), "output": layer("eval", "x", eval=code, out_type=out_type, loss="as_is")}
    model, batch = make_model(net), make_batch(junk=9.0)
    lengths, results = batch["data"][1], model.forward(batch, ["x", "output"])
    assert_close(results["output"].values, results["x"].values.sum(axis=(1, 2)) * lengths)
    assert_close(model.losses_and_gradients(batch)[1]["x/b"], [(lengths**2).sum()] * 2)


def test_out_shape_may_have_implicit_dims_but_no_others():
    labels = {"data": {"dims": (batch_dim, TIME), "sparse_dim": FEATURES}}
    Network({"output": layer("copy", "data", out_shape={batch_dim, TIME, FEATURES})}, labels)
    Network({"output": layer("constant", value=1, out_shape={})}, labels)
    for wrong in ({}, {batch_dim, FEATURES}, {batch_dim, TIME, HEADS}):
        with pytest.raises(NetworkError, match="out_shape says"):
            Network({"output": layer("copy", "data", out_shape=wrong)}, labels)


def square(dim):
    net = {
        "weights": layer("variable", shape=[dim, dim.copy(match_priority=1)]),
        "output": layer("dot", ["data", "weights"], reduce=dim, out_shape={batch_dim, TIME, dim}),
    }
    return net, {"data": {"dims": (batch_dim, TIME, dim)}}


def test_a_dot_sums_over_the_axis_of_a_square_matrix_that_has_priority():
    model, batch = make_model(*square(FEATURES)), make_batch()
    (weights,) = model.get_params().values()
    assert_close(model.forward(batch, ["output"])["output"].values, batch["data"][0] @ weights.T)
    assert model.network.hash == Network(*square(Dim(3, name="renamed"))).hash


@pytest.mark.parametrize(
    ("tag", "sizes"),
    [
        ("stag:pool1:conv:s0", [None, 4]),
        ("stag:pool1:conv:s1", [3, 4]),
        ("stag-single:1:pool1:conv", [None, 4]),
        ("stag:split_split_dims1", [None, 3]),
    ],
)
def test_stag_knows_the_names_that_returnn_gives_to_dims(tag, sizes):
    net = {
        "wide": linear("data", 24),
        "split": layer("split_dims", "wide", axis="F", dims=[6, 4]),
        "pool1": layer("pool", "split", mode="max", pool_size=[2, 3], in_spatial_dims=["dim:6", "T"]),
        "output": layer("reduce", "pool1", mode="sum", axis=tag),
    }
    assert [dim.size for dim in Network(net, EXTERN_DATA).layer_type("output").dims[1:]] == sizes


def test_a_name_under_a_cond_is_that_layer_of_the_branch_that_is_taken():
    def branch(a):
        return layer("subnetwork", subnetwork={"a": layer("constant", value=a), "output": layer("constant", value=0)})

    net = {
        "length": layer("length", "data"),
        "is_long": layer("compare", "length", kind="greater", value=3),
        "short": branch(5),
        "cond": layer("cond", condition="is_long", true_layer=branch(2), false_layer="short"),
        "output": layer("copy", "cond/a"),
    }
    assert make_model(net).forward(make_batch(), ["output"])["output"].values.tolist() == [2, 2, 5, 5]
    with pytest.raises(NetworkError, match="no layer 'cond/b'"):
        Network(net | {"output": layer("copy", "cond/b")}, EXTERN_DATA)


def test_a_search_leaves_out_the_layers_that_prepare_a_target():
    net = {
        "embedded": linear("data:classes", 2, register_as_extern_data="vectors"),
        "projected": linear("data", 2, register_as_extern_data="features"),
        "pooled": layer("reduce", "data", mode="mean", axis="T"),
        "output": linear("pooled", 2, target="vectors"),
    }
    for search, owners in ((False, {"embedded", "projected", "output"}), (True, {"projected", "output"})):
        assert {parameter.layer for parameter in Network(net, EXTERN_DATA, search=search).params.values()} == owners


def test_a_subnetwork_needs_no_from_in_the_latest_behavior_version():
    net = {"output": layer("subnetwork", subnetwork={"output": linear("base:data", 2)})}
    assert Network(net, EXTERN_DATA, behavior_version=38).param_shapes["output/output/W"] == (3, 2)
    with pytest.raises(NetworkError, match="from 0 to 38"):
        Network(net, EXTERN_DATA, behavior_version=39)
