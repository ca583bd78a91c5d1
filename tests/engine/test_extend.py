"""Layer classes and losses of the user's own."""

import re
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal

import numpy as np
import pytest

from recipe.returnn import Network, NetworkError, nn
from recipe.returnn.extend import Dim, F, Layer, Tensor, batch_dim
from recipe.returnn.netdict.registry import LAYER_CLASSES, as_in_a_job, layer_class
from tests.conftest import ROOT
from tests.support.manual import examples
from tests.support.networks import EXTERN_DATA, assert_close, layer, linear, make_batch, make_model, on_and_off


def scale(layer: Layer, *, factor: float) -> Tensor:
    return F.mul(layer.input, factor)


def dense(layer, bias=0.5):
    x, out = layer.input, layer.out_dim()
    weights = layer.param("W", [F.feature_of(x), out], "glorot_uniform")
    return F.tanh(F.add(F.dot(x, weights, F.feature_of(x)), bias))


def gated(layer: "NotImported", gate: "Tensor", floor: "float" = None) -> "NotImported":  # noqa: F821, RUF013
    return F.mul(layer.input, F.maximum(F.sigmoid(gate), floor or 0))


def running_sum(layer):
    x = layer.input
    return layer.recur([layer.broadcast(F.constant(0.0), x.dims)], lambda before: [F.add(before, x)])[0]


def squared_error(output, target, *, weight: float = 1.0):
    return F.mul(F.square(F.sub(output, target)), weight)


def cross_entropy(output: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    classes = F.feature_of(output)
    wrong = F.negation(F.equal(F.reduce("argmax", output, classes), target))
    return F.mul(F.take(F.safe_log(output), classes, target), -1), wrong


def activity(output):
    return F.abs(output)


def values_of(net, **options):
    return make_model(net, **options).forward(make_batch(), ["output"])["output"].values


DATA = make_batch()["data"][0]


def test_a_function_is_a_layer_class():
    net = {"half": layer(scale, "data", factor=0.5), "output": layer(partial(scale, factor=3), "half")}
    assert_close(values_of(net), 1.5 * DATA)
    assert Network(net, EXTERN_DATA).layers()["output"][0] == "scale"


def test_its_parameters_are_those_of_a_built_in_class():
    own, built_in = (
        make_model({"output": options | {"loss": "as_is", "L2": 0.1}}).losses_and_gradients(make_batch())
        for options in (layer(dense, "data", n_out=2, bias=0), linear("data", 2, with_bias=False))
    )
    for actual, expected in zip(own, built_in, strict=True):
        assert_close(actual, expected)


def test_an_option_names_a_layer_whose_axes_pair_with_the_inputs():
    layers = {"gate": linear("data", 3)}
    own = values_of(layers | {"output": layer(gated, "data", gate="gate", floor=None)})
    assert_close(
        own, values_of(layers | {"output": layer("eval", ["data", "gate"], eval="source(0) * tf.sigmoid(source(1))")})
    )
    with pytest.raises(NetworkError, match=r"gate:out\(2\).*does not match"):
        Network({"gate": linear("data", 2), "output": layer(gated, "data", gate="gate")}, EXTERN_DATA)


@pytest.mark.slow
def test_in_a_loop():
    unit = {
        "sum": layer(running_sum, "data:source"),
        "output": layer(dense, ["sum", "prev:output"], n_out=3, loss=squared_error, target="data"),
    }
    model = on_and_off({"output": layer("rec", "data", unit=unit)}, make_batch(), ["output"])
    assert_close(model.forward(make_batch(), ["output/sum"])["output/sum"].values[0], DATA[0].cumsum(axis=0))


def test_losses_equal_the_built_in_ones():
    def results(ce, squares, options, absolute):
        net = {
            "labels": layer("softmax", "data", loss=ce),
            "frames": linear("data", 3, loss=squares, target="data", loss_opts=options),
            "hidden": linear("data", 2),
            "size": absolute,
        }
        return make_model(net).losses_and_gradients(make_batch(label_lengths=(7, 4, 1, 0)))

    own = results(cross_entropy, squared_error, {"weight": 1 / 3}, layer("copy", "hidden", loss=activity))
    built_in = results("ce", "mse", {}, layer("activation", "hidden", activation="abs", loss="as_is"))
    for actual, expected in zip(own, built_in, strict=True):
        assert_close(actual, expected)


def test_from_nn():
    time, features = nn.SpatialDim("time"), nn.FeatureDim("features", 3)
    with nn.Net() as net:
        x = nn.get_extern_data("data", [batch_dim, time, features])
        y = nn.make_layer({"class": gated, "from": x, "gate": x})
        y.mark_as_loss("distance", loss=squared_error, target=x, weight=2.0)
        y.mark_as_loss("activity", loss=activity)
    assert [name for name, options in net.net_dict.items() if options["class"] is gated] == ["gated_1"]
    losses, _ = make_model(net.net_dict, net.extern_data).losses_and_gradients({"data": make_batch()["data"]})
    expected = DATA / (1 + np.exp(-DATA))
    assert_close(losses, {"distance": 2 * ((expected - DATA) ** 2).sum(), "activity": abs(expected).sum()})


def test_functions_along_axes():
    def combined(layer):
        x = layer.input
        time = F.time_of(x)
        parts = [F.slice(x, time, time, start=-1), F.cumsum(x, time), F.softmax(x), F.where(F.less(x, 0), 0, x)]
        return layer.dropout(F.concat([*parts, F.if_training(0, x)], layer.dim("out", 15)), 0.5)

    x = DATA[0]
    softmax = np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
    expected = np.hstack([np.vstack([[0, 0, 0], x[:-1]]), x.cumsum(axis=0), softmax, x.clip(0), x])
    assert_close(values_of({"output": layer(combined, "data")})[0], expected)


def test_options_have_the_types_of_their_annotations():
    seen = {}

    def record(
        layer, pair: tuple[int, float], mode: Literal["a", "b"], table: np.ndarray, free, *,
        sizes: Sequence = (), documented: Annotated[int, "a note"] = 0, dim: Dim | None = None, **rest,
    ):  # fmt: skip
        seen.update(pair=pair, mode=mode, free=free, rest=rest)
        return layer.input

    good = {"pair": [1, 2], "mode": "B", "table": np.ones(2), "free": "data", "sizes": [1], "further": 1}
    Network({"output": layer(record, "data", **good)}, EXTERN_DATA)
    assert seen == {"pair": (1, 2.0), "mode": "b", "free": "data", "rest": {"further": 1}}
    for name, value in {"pair": [1], "mode": "c", "table": [1], "sizes": 1, "documented": 0.5, "dim": 3}.items():
        with pytest.raises(NetworkError, match=f"option '{name}' must be"):
            Network({"output": layer(record, "data", **good | {name: value})}, EXTERN_DATA)


def wrong_axis(layer):
    return F.reduce("sum", layer.input, Dim(2, "absent"))


def with_operator(layer):
    return layer.input * 2


def with_unknown_annotation(layer, size: "Missing"): ...  # noqa: F821


def takes_n_out(layer, n_out): ...


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (layer(scale, "data", factr=1), r"class 'scale' has no option 'factr'. Did you mean 'factor'\?"),
        (layer(scale, "data"), "needs the option 'factor'"),
        (layer(scale, "data", factor="half"), "'factor' must be a number, not 'half'"),
        (layer(wrong_axis, "data"), r"no dim absent(.|\n)*: return F.reduce"),
        (layer(with_operator, "data"), r"TypeError.*Use F.add(.|\n)*: return layer.input \* 2"),
        (layer(lambda layer: None, "data"), "must return a Tensor, not None"),
        (layer(lambda: None, "data"), "must take the layer as its first argument"),
        (layer(lambda layer: layer.param("b", [3], 0), "data"), "a list of Dims"),
        (layer(lambda layer: F.apply("gelo", layer.input), "data"), "Did you mean 'gelu'"),
        (layer(with_unknown_annotation, "data", size=1), "annotation of the argument 'size'"),
        (layer(takes_n_out, "data", n_out=1), "'n_out' is an option of every layer"),
        (layer("copy", "data", loss=squared_error, loss_opts={"wieght": 1}), "Did you mean 'weight'"),
        (layer("copy", "data", loss=lambda output: 0.0), "must return the losses"),
        (layer("copy", "data", loss=lambda output, *, scale=1: output), "'scale' is an option of every loss"),
    ],
)
def test_an_error_names_the_layer_and_the_users_line(options, message):
    with pytest.raises(NetworkError, match=f"layer 'output': .*{message}") as raised:
        Network({"output": options}, EXTERN_DATA)
    assert str(raised.value).count(f"\n  at {__file__}:") == 1


def test_dropout_is_refused_if_the_class_bypasses_it():
    with pytest.raises(NetworkError, match="doesn't use the input that 'dropout' applies to"):
        Network({"output": layer(lambda layer: layer.sources[0], "data", dropout=0.1)}, EXTERN_DATA)


@pytest.fixture
def registered():
    layer_class("Scale")(scale)
    yield {"output": layer("scale", "data", factor=2)}
    del LAYER_CLASSES["scale"]


def test_a_registered_name_works_except_in_a_job(registered):
    assert_close(values_of(registered), 2 * DATA)
    with as_in_a_job():
        with pytest.raises(NetworkError, match='Pass the function itself, as in "class": scale'):
            Network(registered, EXTERN_DATA)
        layer_class("scale")(scale)  # as the job's own config may, which the worker runs too
        assert Network(registered, EXTERN_DATA).layers().keys() == {"output"}


def test_a_built_in_name_cannot_be_taken():
    for name, traits in (("linear", {}), ("Hidden", {}), ("new", {"aliases": ("copy",)})):
        with pytest.raises(NetworkError, match="is a built-in layer class"):
            layer_class(name, **traits)(scale)
    assert "new" not in LAYER_CLASSES


@pytest.mark.slow
def test_a_built_in_name_is_refused_before_any_network_exists():
    code = "from recipe.returnn.layers.registry import layer_class\nlayer_class('linear')(lambda layer: layer.input)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "'linear' is a built-in layer class" in result.stderr


def test_the_manuals_example_runs_and_lists_all_functions():
    (example,) = examples("extending.md")
    exec(example, {})
    page = (ROOT / "docs/extending.md").read_text()
    assert set(re.findall(r"`(\w+)[`(]", page.partition("| Kind | In `F` |")[2].partition("\n\n")[0])) == set(F.__all__)
