"""Each option that all layers share has its effect on each class, in and out of loops, or is refused by name.

The table `EFFECTS` is checked on the graph, which needs no TensorFlow. The tests after it check values.
"""

from copy import deepcopy
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

from recipe.returnn import Dim, Network, NetworkError
from recipe.returnn.graph.core import ancestors
from recipe.returnn.graph.ops.loops import Loop
from recipe.returnn.graph.ops.pointwise import IfTraining
from recipe.returnn.graph.ops.sources import Constant, Random
from recipe.returnn.netdict.options import options_of
from recipe.returnn.netdict.registry import LAYER_CLASSES, Common
from tests.engine.layer_cases import CASES
from tests.engine.loop_cases import BEAM_CASES
from tests.support.networks import EXTERN_DATA, assert_close, classes_in, layer, linear, make_batch, make_model

INPUTS = EXTERN_DATA | {"other": {"dim": 2}}
THIRTEEN = Dim(13, "thirteen")


def find(net, name):
    """The path to a layer of the class in a net dict, and that layer."""
    for key, options in net.items():
        if LAYER_CLASSES[options["class"]].name == name:
            return key, options
        if (
            options["class"] == "rec"
            and isinstance(options.get("unit"), dict)
            and (found := find(options["unit"], name))
        ):
            return f"{key}/{found[0]}", found[1]
    return None


def example_of(name):
    nets = [{"y": case} if "class" in case else case for case in CASES.values()]
    having = [net for net in nets if find(net, name)]
    return next((net for net in having if find(net, name)[0] == "y"), having[0])


@dataclass
class Built:
    """A network around one layer of the class `name`, which has `options` added."""

    name: str
    in_loop: bool
    options: dict
    neighbours: dict | None = None  # by name, functions from its name and options to further layers beside it
    search: bool = False
    needed: bool = True

    def __post_init__(self):
        net = deepcopy(example_of(self.name))
        inner_path, self.layer = find(net, self.name)
        owner, _, own_name = inner_path.rpartition("/")
        plain = dict(self.layer)
        if self.options.keys() & {"out_dim", "out_type"}:
            self.layer.pop("n_out", None)
        self.layer.update(self.options)
        for key, make in (self.neighbours or {}).items():
            (net[owner]["unit"] if owner else net)[key] = make(own_name, plain)
        self.prefix = ("output/" if self.in_loop else "") + inner_path.removesuffix(own_name)
        self.path = self.prefix + own_name
        # Nothing reads the layer's result, so that no other layer objects to its type.
        built = [
            inner_path.removesuffix(own_name) + key for key in (*[own_name] * self.needed, *(self.neighbours or ()))
        ]
        if self.in_loop:
            net |= {"shift": linear("data:source", 6), "x": layer("combine", ["base:encoder", "shift"], kind="add")}
            unit = net | {"output": layer("copy", "shift", extra_deps=built)}
            net = {"encoder": linear("data", 6), "output": layer("rec", "data:classes", unit=unit)}
        else:
            net |= {"x": linear("data", 6), "output": layer("copy", "x", extra_deps=built)}
        self.network = Network(net, INPUTS, behavior_version=21, search=self.search)

    def having(self, **changes):
        return Built(**{"name": self.name, "in_loop": self.in_loop, "options": self.options, **changes})

    @property
    def type(self):
        return self.network.layers()[self.path][1]

    @property
    def is_built(self):
        return self.path in self.network.layers()

    @property
    def params(self):
        return {name: p for name, p in self.network.params.items() if f"{p.layer}/".startswith(f"{self.path}/")}

    def ops(self, kind, path=None):
        (output,) = (
            output for spec, output in self.network._builder.outputs.items() if spec.path == (path or self.path)
        )
        results = [output.tensor, *(average.value.tensor for average in self.network.averages)]
        nodes = ancestors(results)
        nodes += [inner for node in nodes if isinstance(node.op, Loop) for inner in node.op.body]
        return [node.op for node in nodes if isinstance(node.op, kind)]

    def masks(self, ending):
        return [op for op in self.ops(Random) if op.key.startswith(self.path) and op.key.endswith(ending)]


@cache
def plain(name, in_loop):
    return Built(name, in_loop, {})


def has_size_13(x):
    last = x.type.sparse_dim or x.type.feature
    return last is not None and last.size == 13


def is_unchanged(x):
    before = plain(x.name, x.in_loop)
    return x.type == before.type and x.network.param_shapes == before.network.param_shapes


def drops_its_weights(x):
    return all(x.masks(f":{name}") for name, parameter in x.params.items() if parameter.trainable)


def starts_at_seven(x):
    if not x.prefix:  # outside loops, nothing can read it with `prev:`
        return x.type == plain(x.name, x.in_loop).type
    reader = x.having(neighbours={"before": lambda name, _: layer("copy", f"prev:{name}")})
    return any(np.all(np.asarray(op.value) == 7) for op in reader.ops(Constant, f"{x.prefix}before"))


def has_per_element_mask(x):
    return any(len(op.dims) >= 2 for op in x.masks(":input"))


LOSS, DROPOUT = {"loss": "as_is"}, {"dropout": 0.5}
TWIN = {"twin": lambda name, options: options}
# By option: its value, further options that it needs, and what must hold if the layer takes it.
EFFECTS = {
    "n_out": (13, {}, has_size_13),
    "out_dim": (THIRTEEN, {}, lambda x: THIRTEEN in (*x.type.dims, x.type.sparse_dim)),
    "out_type": ({"dim": 13}, {}, has_size_13),
    "out_shape": ({THIRTEEN}, {}, lambda x: x.type.dims == (THIRTEEN,)),
    "size_target": ("other", {}, lambda x: x.type.time == x.network.inputs["other"].time),
    "target": ("other", {}, lambda x: x.network.layer_target(x.path) == "other"),
    "is_output_layer": (True, {}, lambda x: x.having(needed=False).is_built),
    "register_as_extern_data": ("key", {}, lambda x: x.network.layer_type("data:key") == x.network.layer_type(x.path)),
    "only_on_search": (True, LOSS, lambda x: not x.having(needed=False).network.losses),
    "only_on_eval": (True, LOSS, lambda x: x.network.losses[x.path].only_on_eval),
    "loss": ("as_is", {}, lambda x: x.having(needed=False).network.losses.keys() == {x.path}),
    "loss_scale": (0.25, LOSS, lambda x: x.network.losses[x.path].scale == 0.25),
    "loss_opts": ({"as_error": True}, LOSS, lambda x: x.network.losses[x.path].value is None),
    "loss_only_on_non_search": (True, LOSS, lambda x: not x.having(needed=False, search=True).is_built),
    "L2": (0.25, {}, lambda x: all(parameter.l2 == 0.25 for parameter in x.params.values())),
    "trainable": (False, {}, lambda x: not any(parameter.trainable for parameter in x.params.values())),
    "name_scope": ("/elsewhere", {}, lambda x: all(name.startswith("elsewhere/") for name in x.params)),
    "reuse_params": ("twin", {}, lambda x: not x.params),
    "param_dropout": (0.5, {}, drops_its_weights),
    "param_variational_noise": (
        0.5,
        {},
        lambda x: all(x.masks(f":noise:{n}") for n, p in x.params.items() if p.trainable),
    ),
    "param_dropout_min_ndim": (9, {"param_dropout": 0.5}, lambda x: not any(x.masks(f":{name}") for name in x.params)),
    "batch_norm": (
        {"masked_time": True, "param_version": 1},
        {},
        lambda x: any("batch_norm/gamma" in n for n in x.params),
    ),
    "initial_output": (7, {}, starts_at_seven),
    "dropout": (0.5, {}, lambda x: x.masks(":input")),
    "dropout_axis": (["B", "F"], DROPOUT, has_per_element_mask),
    "dropout_noise_shape": ({"*": None}, DROPOUT, has_per_element_mask),
    "dropout_on_forward": (
        True,
        DROPOUT,
        lambda x: len(x.ops(IfTraining)) < len(x.having(options=DROPOUT).ops(IfTraining)),
    ),
    "need_last": (True, {}, is_unchanged),
    "collocate_with": ("x", {}, is_unchanged),
    "param_device": ("CPU", {}, is_unchanged),
}
# `test_layers.py` requires a case of every class. Those that exist only within a search are in `BEAM_CASES`.
CLASSES = sorted({entry.name for entry in LAYER_CLASSES.values()} - (classes_in(BEAM_CASES) - classes_in(CASES)))


# These errors give the cause in place of the option: a size that doesn't fit, or a value that changes between steps.
CLEAR_CAUSES = ("thirteen(13)", "n_out 13", "differs from step to step", "its lengths", "the same in all steps")


def outcome(name, in_loop, option):
    value, companions, holds = EFFECTS[option]
    try:
        built = Built(name, in_loop, {**companions, option: value}, TWIN if option == "reuse_params" else None)
        return "effective" if holds(built) else "ignored"
    except NetworkError as error:
        is_named = any(word in error.cause for word in (option, *companions, *CLEAR_CAUSES))
        return "refused" if is_named else f"refused without its name: {error}"


def test_the_table_has_every_option():
    assert EFFECTS.keys() == options_of(Common).types.keys() - {"from"}


@pytest.mark.slow
@pytest.mark.parametrize("in_loop", [False, True], ids=["outside", "in a loop"])
@pytest.mark.parametrize("option", EFFECTS)
def test_no_class_ignores_the_option(option, in_loop):
    outcomes = {name: outcome(name, in_loop, option) for name in CLASSES}
    assert {name: text for name, text in outcomes.items() if text not in ("effective", "refused")} == {}
    assert "effective" in outcomes.values() or option == "out_shape"  # whose value here fits no layer


@pytest.mark.parametrize("taken", [True, False])
def test_a_loss_in_a_branch_counts_only_if_the_batch_takes_it(taken):
    branch, batch = linear("data", 2, loss="as_is"), make_batch()
    flag = {"class": "constant", "value": taken}
    net = {
        "flag": flag,
        "other": linear("data", 2),
        "output": layer("cond", [], condition="flag", true_layer=branch, false_layer="other"),
    }
    losses, gradients = make_model(net).losses_and_gradients(batch)
    alone, _ = make_model({"output": branch}).losses_and_gradients(batch)
    assert list(losses.values()) == [pytest.approx(alone["output"] * taken)] and alone["output"] != 0
    assert gradients["output/W"].any() == taken


def test_a_loss_only_on_eval_is_measured_but_not_trained():
    net = {"output": linear("data", 2, loss="as_is"), "measure": linear("data", 2, loss="as_is", only_on_eval=True)}
    model = make_model(net)
    losses, gradients = model.losses_and_gradients(make_batch())
    assert losses["measure"] == 0 and not gradients["measure/W"].any() and gradients["output/W"].any()


@pytest.mark.parametrize("options", [{"loss_scale": 0.5}, {"loss_opts": {"scale": 0.5}}])
def test_a_scale_that_is_given_twice_counts_once(options):
    twice = {"loss_scale": 0.5, "loss_opts": {"scale": 0.5}}
    for given in (options, twice):
        assert Network({"output": linear("data", 2, loss="as_is", **given)}, INPUTS).losses["output"].scale == 0.5


def test_weight_noise_has_its_deviation_in_training_alone():
    model = make_model({"output": layer("variable", shape=[4000], param_variational_noise=0.25)})
    (weights,) = model.get_params().values()
    clean, noisy = (model.forward(make_batch(), ["output"], train=flag)["output"].values for flag in (False, True))
    assert_close(clean, weights)
    assert_close([(noisy - weights).mean(), (noisy - weights).std()], [0, 0.25], tolerance=0.015)


def test_an_empty_batch_norm_is_off():
    assert Network({"output": linear("data", 2, batch_norm={})}, INPUTS).params.keys() == {"output/W", "output/b"}


def test_frozen_parameters_are_dropped_out_too():
    nets = [{"output": linear("data", 8, param_dropout=0.5, trainable=flag)} for flag in (True, False)]
    trained, frozen = (make_model(net).forward(make_batch(), ["output"], train=True)["output"].values for net in nets)
    assert_close(frozen, trained)


def test_a_learned_initial_output_is_the_loops_parameter():
    step = linear(["data:source", "prev:output"], 2, initial_output="var", L2=0.5)
    params = Network({"output": layer("rec", "data", unit={"output": step}, L2=0.25)}, INPUTS).params
    assert (params["output/rec/output/W"].l2, params["output/rec/output/init_output_var"].l2) == (0.75, 0.25)


def test_layers_in_one_name_scope_share_the_largest_l2():
    net = {"a": linear("data", 3, name_scope="both"), "output": linear("a", 3, name_scope="both", L2=0.5)}
    assert Network(net, INPUTS).params["both/W"].l2 == 0.5


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (linear("data", 2, loss="as_is", loss_scale=2, loss_opts={"scale": 3}), "Give only one of them"),
        (layer("softmax", "data", loss="ctc", target="classes"), "'classes' is also a layer"),
        (layer("cond", condition="flag", true_layer=linear("data", 3, loss="as_is"), false_layer="data"), "also count"),
        (layer("copy", "data:classes", out_type={"sparse_dim": THIRTEEN}), "out_type says sparse_dim"),
    ],
)
def test_what_returnn_would_read_differently_is_refused(output, message):
    with pytest.raises(NetworkError, match=message):
        by_sequence = {"length": layer("length", "data"), "flag": layer("compare", "length", value=2)}
        Network({"classes": layer("copy", "data"), **by_sequence, "output": output}, INPUTS)


COUNTER = {
    "output": layer("eval", "prev:output", eval="source(0) + 1.0", n_out=1),
    "end": layer("compare", "output", kind="greater", value=2.5),
}


@pytest.mark.parametrize(
    ("unit", "options", "in_training", "in_search"),
    [
        (COUNTER, {"target": "other"}, 5, 2),
        (COUNTER, {"target": "other", "include_eos": True}, 5, 3),
        (COUNTER | {"seen": layer("copy", "data:other", is_output_layer=True)}, {"target": "other"}, 5, 2),
        ({"output": COUNTER["output"]}, {"target": "other"}, 5, 5),
        ({"output": COUNTER["output"]}, {"size_target": "other"}, 5, 5),
    ],
)
def test_the_steps_of_a_loop_without_a_choice(unit, options, in_training, in_search):
    net = {"output": layer("rec", [], unit=unit, max_seq_len=9, **options)}
    batch = make_batch([3], [1]) | {"other": (np.zeros((1, 5, 2), "float32"), [5])}
    for search, steps in ((False, in_training), (True, in_search)):
        result = make_model(net, INPUTS, search=search).forward(batch, ["output"])["output"]
        assert result.values.ravel().tolist() == list(range(1, steps + 1))
