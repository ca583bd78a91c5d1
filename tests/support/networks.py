"""Small networks, batches and comparisons for the engine's tests."""

import numpy as np

from recipe.returnn import Network
from recipe.returnn.backend import Model
from recipe.returnn.netdict.registry import LAYER_CLASSES

EXTERN_DATA = {"data": {"dim": 3}, "classes": {"dim": 4, "sparse": True}}


def layer(layer_class, source=None, **options):
    return {"class": layer_class, **({} if source is None else {"from": source}), **options}


def linear(source, n_out, activation="tanh", **options):
    return layer("linear", source, n_out=n_out, activation=activation, **options)


def probe(source):
    """A loss that depends on every element of the source."""
    return layer("eval", source, eval="tf.sin(1.3 * tf.cast(source(0), tf.float32) + 0.2)", loss="as_is")


def classes_in(value):
    if not isinstance(value, dict):
        return set()
    own = {LAYER_CLASSES[value["class"]].name} if isinstance(value.get("class"), str) else set()
    return own.union(*map(classes_in, value.values()))


def make_model(net, extern_data=EXTERN_DATA, **options):
    """A model whose parameters are all random, biases too, and depend only on their names."""
    model = Model(Network(net, extern_data, **options))
    model.set_params({name: _random_parameter(name, shape) for name, shape in model.network.param_shapes.items()})
    return model


def _random_parameter(name, shape):
    values = np.random.default_rng(list(name.encode())).uniform(-0.8, 0.8, shape)
    return np.abs(values) + 0.2 if name.endswith("variance") else values


def make_batch(lengths=(7, 4, 1, 0), label_lengths=(2, 3, 1, 0), junk=0.0, seed=0):
    rng = np.random.default_rng(seed)
    data = rng.normal(size=(len(lengths), max(lengths), 3)).astype("float32")
    classes = rng.integers(4, size=(len(lengths), max(label_lengths)))
    data[np.arange(data.shape[1]) >= np.array(lengths)[:, None]] = junk
    classes[np.arange(classes.shape[1]) >= np.array(label_lengths)[:, None]] = 99 if junk else 0
    return {"data": (data, np.array(lengths)), "classes": (classes, np.array(label_lengths))}


def alone(batch, row):
    return {key: (x[row : row + 1, : n[row]], n[row : row + 1]) for key, (x, n) in batch.items()}


def assert_close(actual, expected, tolerance=2e-4):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        pairs = [(actual[key], expected[key], key) for key in expected]
    else:
        pairs = [(actual, expected, "")]
    for a, b, name in pairs:
        assert np.shape(a) == np.shape(b), name
        scale = max(1.0, np.abs(np.asarray(b, float)).max(initial=0))
        np.testing.assert_allclose(np.asarray(a, float), b, atol=tolerance * scale, equal_nan=False, err_msg=name)


def assert_row_equals(batched, single, row):
    """One sequence's result in a batch equals its result alone. Padding is zero in both."""
    values = single.values[0]
    padding = [(0, whole - own) for whole, own in zip(batched.values[row].shape, values.shape, strict=True)]
    assert_close(batched.values[row], np.pad(values, padding) if padding else values)
    for part in ("lengths", "scores"):
        if getattr(batched, part) is not None:
            assert_close(getattr(batched, part)[row], getattr(single, part)[0])


def on_and_off(net, batch, layers=(), extern_data=EXTERN_DATA, **options):
    """Require the same results with and without moving layers out of loops. Gives the model that moves them."""
    on, off = (make_model(net, extern_data, optimize_move_layers_out=flag, **options) for flag in (True, False))
    assert on.network.param_shapes == off.network.param_shapes
    if layers:
        first, second = (model.forward(batch, layers, train=not options.get("search")) for model in (on, off))
        for name in layers:
            for part in ("values", "lengths", "scores"):
                if getattr(first[name], part) is not None:
                    assert_close(getattr(first[name], part), getattr(second[name], part))
    if on.network.losses:
        for first, second in zip(on.losses_and_gradients(batch), off.losses_and_gradients(batch), strict=True):
            assert_close(first, second)
    return on
