"""Names of parameters, starting values, hashes and written configs."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from recipe.returnn import Network, nn
from recipe.returnn.identity.snapshot import snapshot
from recipe.returnn.identity.writing.source import config_source
from tests.nn.helpers import FEATURES, HIDDEN, LABELS, TIME, Holder, classes, data


def network_of(root, function, **options):
    with nn.Net(root, **options) as net:
        function().mark_as_default_output()
    return net.network()


def test_copies_of_a_module_start_from_different_values_that_the_seed_repeats():
    """Pitfall: a copy kept the drawn values, so all layers of a stack started equal."""

    def weights(seed):
        linear = nn.Linear(FEATURES, FEATURES)
        stack = nn.Sequential(*(copy.deepcopy(linear) for _ in range(3)))
        params = network_of(stack, lambda: stack(data())).params
        return np.array([params[f"{index}.weight"].initial_value(seed) for index in range(3)])

    assert len(np.unique(weights(1))) == 3 * 3 * 3
    assert (weights(1) == weights(1)).all() and (weights(1) != weights(2)).all()


class Block(nn.Module):
    def __init__(self):
        self.linears = [nn.Linear(FEATURES, FEATURES, with_bias=False)]
        self.norms = {"batch": nn.BatchNorm(FEATURES)}

    def __call__(self, x):
        if not hasattr(self, "shift"):
            self.shift = nn.Parameter([FEATURES])
        for _ in range(2):
            x = nn.make_layer({"class": "linear", "from": x, "out_dim": FEATURES, "with_bias": False})
        return self.norms["batch"](self.linears[0](x)) + self.shift


def test_parameters_have_the_same_names_however_a_module_is_called():
    root = Holder(block=Block())

    def in_a_loop():
        x = data()
        with nn.Loop(axis=TIME) as loop:
            return loop.stack(root.block(loop.unstack(x)))

    def in_a_branch():
        with nn.Cond(nn.train_flag()) as cond:
            cond.true = root.block(data())
            cond.false = in_a_loop()
        return cond.result

    expected = {"linear/W", "linear_2/W", "linears.0.weight", "shift", "norms.batch.gamma", "norms.batch.beta"}
    expected |= {f"norms.batch.running/batch_norm/v2_{name}" for name in ("mean", "variance")}
    for call in (lambda: root.block(data()), lambda: root.block(root.block(data())), in_a_loop, in_a_branch):
        assert network_of(root, call).params.keys() == {f"block.{name}" for name in expected}
    assert network_of(root.block, in_a_loop).params.keys() == expected
    assert network_of(None, in_a_loop, modules={"lm": root.block}).params.keys() == {f"lm.{name}" for name in expected}


def test_a_tied_parameter_has_its_first_path_and_its_latest_settings():
    root = Holder(first=nn.Linear(FEATURES, FEATURES), second=nn.Linear(FEATURES, FEATURES))
    root.second.weight = root.first.weight

    def call():
        y = root.first(root.second(data()))
        root.first.weight.initial, root.first.weight.weight_decay, root.second.bias.trainable = np.eye(3), 0.1, False
        return y

    params = network_of(root, call).params
    assert params.keys() == root.named_parameters().keys() == {"first.weight", "first.bias", "second.bias"}
    assert (params["first.weight"].initial_value(0) == np.eye(3)).all() and params["first.weight"].l2 == 0.1
    assert [parameter.trainable for parameter in params.values()] == [True, True, False]


def test_a_parameter_may_have_the_name_of_a_layer():
    root = Holder(output=nn.Parameter([FEATURES]), data=nn.Parameter([FEATURES]))
    assert network_of(root, lambda: data() + root.output + root.data).params.keys() == {"output", "data"}


def test_layers_are_named_after_modules_and_unneeded_ones_are_left_out():
    root = Holder(ff=nn.FeedForward(FEATURES, dropout=0))
    with nn.Net(root) as net:
        nn.tanh(data())
        (root.ff(data()) + 1).mark_as_default_output()
    layers = [name for name, layer in net.net_dict.items() if layer["class"] != "variable"]
    assert layers == ["ff.linear_ff.affine", "ff.relu", "ff.linear_out.affine", "add_1", "output"]


def sample():
    root = Holder(
        encoder=nn.ConformerEncoder(FEATURES, HIDDEN, num_layers=1, num_heads=2),
        decoder=nn.TransformerDecoder(HIDDEN, LABELS, HIDDEN, num_layers=1, num_heads=2),
    )
    with nn.Net(root, search=True) as net:
        encoded, frames = root.encoder(data(), in_spatial_dim=TIME)
        loop = nn.Loop(target=classes(), max_seq_len=2 * frames)
        loop.state.label = nn.constant(0, sparse_dim=LABELS)
        with loop:
            step = {"spatial_dim": nn.single_step_dim, "encoder": encoded, "encoder_spatial_dim": frames}
            loop.state.label = nn.choice(root.decoder(loop.state.label, **step), input_type="logits", beam_size=2)
            loop.end(loop.state.label == 0)
            labels = loop.stack(loop.state.label)
        nn.decide(labels).mark_as_default_output()
    return net.network().hash, config_source(snapshot(net.config, "config"))


def test_the_written_config_is_the_same_network():
    digest, source = sample()
    values = {}
    exec(source, values)
    assert Network(values["network"], values["extern_data"], search=True).hash == digest


def test_the_same_code_gives_the_same_config_in_any_process_whatever_came_before():
    first = sample()
    assert sample() == first
    code = "from tests.nn.test_names import sample; print(sample())"
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, env=environment, text=True) == f"{first}\n"


def test_each_method_has_its_own_parameters_from_make_layer():
    class Twice(nn.Module):
        def __call__(self, x):
            return self.once(self.once(nn.make_layer({"class": "layer_norm", "from": x})))

        def once(self, x):
            return nn.make_layer({"class": "layer_norm", "from": x})

    module = Twice()
    once = network_of(module, lambda: module.once(data())).params.keys()
    assert once == {"once.layer_norm/scale", "once.layer_norm/bias"}
    assert network_of(module, lambda: module(data())).params.keys() == once | {"layer_norm/scale", "layer_norm/bias"}


def test_name_scope_in_a_net_dict_is_relative_or_from_the_root():
    inner = {
        "a": {"class": "variable", "shape": [1], "name_scope": "shared"},
        "b": {"class": "variable", "shape": [1], "name_scope": "/shared"},
        "output": {"class": "combine", "kind": "add", "from": ["a", "b"]},
    }
    network = Network({"output": {"class": "subnetwork", "from": [], "subnetwork": inner}}, {"data": {"dim": 1}})
    assert network.params.keys() == {"output/shared/a", "shared/b"}
