"""A mistake gives one short error that names the layer at fault."""

import subprocess
import sys

import numpy as np
import pytest

from recipe.returnn import Dim, Network, NetworkError
from tests.support.networks import EXTERN_DATA, layer, linear, make_batch, make_model

A, B = Dim(5, name="a"), Dim(5, name="b")
MISTAKES = {
    "option": (linear("x", 2, activaton="relu"), "no option 'activaton'. Did you mean 'activation'"),
    "shared option": (linear("x", 2, dropuot=0.1), "Did you mean 'dropout'"),
    "value": (linear("x", 2, "rleu"), "Did you mean 'relu'"),
    "range": (linear("x", 2, dropout=1.5), "'dropout' must be a number from 0 to below 1"),
    "class": (layer("liner", "x"), "no layer class 'liner'. Did you mean 'linear'"),
    "missing option": (layer("conv", "x", n_out=2, padding="same"), "needs the option 'filter_size'"),
    "missing size": (layer("linear", "x"), "needs 'n_out'"),
    "option of no use": (layer("combine", ["x", "x"], kind="add", dropout=0.1), "no option 'dropout'"),
    "source": (linear("wdie", 2), "no layer 'wdie'. Did you mean 'wide'"),
    "input": (linear("x", 2, target="clases"), "no 'clases' in extern_data. Did you mean 'classes'"),
    "part": (layer("copy", "x/1"), "no layer '.*x/1'"),
    "sizes": (layer("combine", ["x", "wide"], kind="add"), r"x:out\(4\).* does not match .*wide:out\(9\)"),
    "declared size": (layer("copy", "x", n_out=7), "n_out says 7"),
    "axis": (layer("reduce", "x", mode="sum", axis="dim:11"), "no axis 'dim:11'"),
    "batch axis": (layer("reduce", "x", mode="sum", axis="B"), "must not depend on its batch"),
    "split": (layer("split_dims", "x", axis="F", dims=[3, -1]), "no multiple of 3"),
    "cycle": (linear(["x", "after"], 4), "depends on itself: .*after <- .*faulty"),
    "initialiser": (linear("x", 2, forward_weights_init="__import__('os').getcwd()"), "initialiser"),
    "eval source": (layer("eval", "x", eval="source(1)"), r"source\(1\), but it has 1"),
    "eval name": (layer("eval", "x", eval="sorce(0)"), "Did you mean 'source'"),
    "loss": (linear("x", 4, loss="cee"), "no loss 'cee'. Did you mean 'ce'"),
    "loss option": (linear("x", 4, loss="ce", loss_opts={"label_smothing": 0.1}), "Did you mean 'label_smoothing'"),
    "loss size": (linear("x", 5, loss="ce"), "does not have the 4 classes"),
    "unit option": (layer("rec", "x", n_out=2, unit_opts={"zoneout": 0.1}), "no option 'zoneout'"),
}


def around(faulty, in_loop):
    layers = {
        "x": linear(["data", "prev:output"] if in_loop else "data", 4),
        "wide": linear("x", 9),
        "faulty": faulty,
        "after": layer("activation", "faulty", activation="tanh"),
        "output": layer("copy", "after"),
    }
    return {"output": layer("rec", "data", unit=layers)} if in_loop else layers


@pytest.mark.parametrize("in_loop", [False, True])
@pytest.mark.parametrize("name", MISTAKES)
def test_the_layer_at_fault_is_named(name, in_loop):
    faulty, message = MISTAKES[name]
    with pytest.raises(NetworkError, match=message) as raised:
        Network(around(faulty, in_loop), EXTERN_DATA)
    at_fault = "after" if name == "cycle" else "faulty"
    assert raised.value.layer == (f"output/{at_fault}" if in_loop else at_fault)
    assert len(str(raised.value).splitlines()) <= 15


def test_a_cycle_that_leaves_a_type_open_names_the_option_that_settles_it():
    unit = {
        "a": layer("copy", ["prev:output", "data:source"]),
        "output": layer("reduce_out", "a", mode="max", num_pieces=2),
    }
    with pytest.raises(NetworkError, match=r"output/output <- output/a <- output/output\. Give it 'n_out'"):
        Network({"output": layer("rec", "data", unit=unit)}, EXTERN_DATA)
    unit["output"]["n_out"] = 3
    assert Network({"output": layer("rec", "data", unit=unit)}, EXTERN_DATA).layer_type("output").feature.size == 3


def test_a_missing_base_is_suggested():
    net = {"encoder": linear("data", 2), "output": layer("rec", "data", unit={"output": layer("copy", "encoder")})}
    with pytest.raises(NetworkError, match="Did you mean 'base:encoder'"):
        Network(net, EXTERN_DATA)


def test_a_net_dict_that_contains_itself_is_refused():
    net = {}
    net["output"] = layer("subnetwork", "data", subnetwork=net)
    with pytest.raises(NetworkError, match="nested too deeply") as raised:
        Network(net, EXTERN_DATA)
    assert len(str(raised.value)) < 300


def test_checking_a_network_imports_no_tensorflow():
    code = (
        "import sys; from recipe.returnn import Network;"
        "Network({'output': {'class': 'rec', 'n_out': 2}}, {'data': {'dim': 3}}).hash;"
        "sys.exit('tensorflow' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def two_projections(**output):
    return {
        "a": layer("linear", "data", out_dim=A),
        "b": layer("linear", "data", out_dim=B),
        "output": {"from": ["a", "b"], **output},
    }


def test_dims_of_equal_size_are_not_taken_for_one():
    """Pitfall: `dot` guesses its common axes by size."""
    assert Network(two_projections(**layer("dot", reduce="T")), EXTERN_DATA).layer_type("output").dims[1:] == (A, B)
    with pytest.raises(NetworkError, match=r"b\(5\).* does not match dim a\(5\)"):
        Network(two_projections(**layer("combine", kind="add")), EXTERN_DATA)
    sized = {"a": linear("data", 5), "b": linear("data", 5)}
    for output, sizes in [
        (layer("dot", ["a", "b"], reduce="T"), [None, 5, 5]),
        (layer("combine", ["a", "b"], kind="add"), [None, None, 5]),
    ]:
        assert [dim.size for dim in Network(sized | {"output": output}, EXTERN_DATA).layer_type("output").dims] == sizes


def test_lengths_that_cannot_be_equal_are_refused_at_once():
    net = {
        "padded": layer("pad", "data", axes="T", padding=1),
        "output": layer("combine", ["data", "padded"], kind="add"),
    }
    with pytest.raises(NetworkError, match=r"data:time\+2 cannot be the same as data:time"):
        Network(net, EXTERN_DATA)


def test_a_declaration_is_held_against_earlier_ones():
    short = Dim(None, name="short")
    net = {
        "first": layer("slice", "data", axis="T", slice_start=1, out_dim=short),
        "second": layer("slice", "data", axis="T", slice_start=2, out_dim=short),
        "output": layer("combine", ["first", "second"], kind="add"),
    }
    with pytest.raises(NetworkError, match="data:time-2 = data:time-1"):
        Network(net, EXTERN_DATA)


def test_lengths_that_may_be_equal_are_checked_at_run_time():
    model = make_model({"output": layer("softmax", "data", loss="ce")})
    assert model.losses_and_gradients(make_batch((3, 2), (3, 2)))[0]["output"] > 0
    with pytest.raises(NetworkError) as raised:
        model.losses_and_gradients(make_batch((3, 2), (3, 1)))
    message = "layer 'output': dims classes:time and data:time must be the same, but their sizes are [3 1] and [3 2]"
    assert str(raised.value) == message


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": (np.zeros((4, 7, 2)), [7, 4, 1, 0])}, "input 'data' must be"),
        ({"data": (np.zeros((4, 7, 3)), [8, 4, 1, 0])}, "cannot have the lengths"),
        ({"classes": (np.full((4, 2), 4), [2, 2, 1, 0])}, "has the label 4, but only 4 classes"),
        ({"classes": (np.zeros((3, 2), int), [2, 2, 1])}, "share dim batch"),
    ],
)
def test_a_wrong_batch_is_refused(change, message):
    with pytest.raises(NetworkError, match=message):
        make_model({"output": linear("data", 2)}).forward(make_batch() | change, ["output"])


def test_opaque_code_is_held_to_its_declared_type():
    model = make_model({"output": layer("eval", "data", eval="tf.reduce_sum(source(0), -1)")})
    with pytest.raises(NetworkError, match=r"layer 'output': .*Declare an out_type"):
        model.forward(make_batch(), ["output"])
