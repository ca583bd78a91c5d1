"""Functions and small modules against NumPy, in a padded batch."""

import numpy as np
import pytest

from recipe.returnn import nn
from tests.nn.helpers import (
    FEATURES,
    HIDDEN,
    LABEL_TIME,
    LABELS,
    TIME,
    Holder,
    assert_sequences,
    classes,
    data,
    model_of,
    outputs,
    sequences,
    sigmoid,
    softmax,
)
from tests.support.networks import assert_close, make_batch

BATCH = make_batch(lengths=(7, 4, 2), label_lengths=(2, 3, 1), junk=np.nan)
ROWS = sequences(*BATCH["data"])
TWO = nn.FeatureDim("two", 2)


def cat(*parts, axis=0):
    return np.concatenate(parts, axis)


def fill(rows, value=0.0):
    return np.full((rows, 3), value)


CASES = {
    "operators": (lambda x: (2 - x) * -x / 3 + abs(x) ** 2 % 1.5, lambda a: (2 - a) * -a / 3 + abs(a) ** 2 % 1.5),
    "numpy scalars": (lambda x: np.float32(0.5) * x // 0.25 - -1, lambda a: 0.5 * a // 0.25 + 1),
    "negative base": (lambda x: (-2.0) ** nn.floor(x), lambda a: (-2.0) ** np.floor(a)),
    "comparisons": (
        lambda x: nn.where(((x > 0) & (x <= 1)) | ~(x != x * x), x, -1),
        lambda a: np.where((a > 0) & (a <= 1), a, -1),
    ),
    "infinity": (lambda x: nn.minimum(nn.maximum(x, -np.inf), 0.5), lambda a: np.minimum(a, 0.5)),
    "activations": (lambda x: nn.tanh(nn.stop_gradient(nn.swish(x))), lambda a: np.tanh(a * sigmoid(a))),
    "softmax over time": (lambda x: nn.softmax(x, axis=TIME), lambda a: softmax(a.T).T),
    "mean": (lambda x: x - nn.reduce(x, mode="mean", axis=TIME), lambda a: a - a.mean(0)),
    "cumsum": (lambda x: nn.cumsum(x, axis=TIME), lambda a: a.cumsum(0)),
    "constant": (lambda x: x * nn.constant([1, 2, 3], [FEATURES]), lambda a: a * [1, 2, 3]),
    "positions": (
        lambda x: x * nn.range_over_dim(TIME) / nn.length(2 * TIME + 1),
        lambda a: a * np.arange(len(a))[:, None] / (2 * len(a) + 1),
    ),
    "reverse": (lambda x: nn.reverse_sequence(x, axis=TIME), lambda a: a[::-1]),
    "concat in time": (lambda x: nn.concat((x, TIME), (-x, TIME))[0], lambda a: cat(a, -a)),
    "concat static to dynamic": (
        lambda x: nn.concat((nn.ones([TWO, FEATURES]), TWO), (x, TIME))[0],
        lambda a: cat(fill(2, 1), a),
    ),
    "concat features": (lambda x: nn.concat((x, FEATURES), (-x, FEATURES))[0], lambda a: cat(a, -a, axis=1)),
    "pad": (lambda x: nn.pad(x, axis=TIME, padding=(TWO, 1), value=5)[0], lambda a: cat(fill(2, 5), a, fill(1, 5))),
    "pad by dims": (
        lambda x: nn.pad(x, axis=TIME, padding=(TIME // 2, TIME - 1), value=5)[0],
        lambda a: cat(fill(len(a) // 2, 5), a, fill(len(a) - 1, 5)),
    ),
    "replicate by a dim": (
        lambda x: nn.pad(x, axis=TIME, padding=(TIME, 0), mode="replication")[0],
        lambda a: np.pad(a, [(len(a), 0), (0, 0)], "edge"),
    ),
    "slice": (lambda x: nn.slice(x, axis=TIME, start=1, end=-1, step=2)[0], lambda a: a[1:-1:2]),
    "slice of the end": (lambda x: nn.slice(x, axis=TIME, start=-3)[0], lambda a: a[-3:]),
    "slice of features": (lambda x: nn.slice(x, axis=FEATURES, start=1)[0], lambda a: a[:, 1:]),
    "slice by dims": (
        lambda x: nn.slice(x, axis=TIME, start=TIME // 3, end=TIME - 1)[0],
        lambda a: a[len(a) // 3 : -1],
    ),
    "slice by size": (lambda x: nn.slice(x, axis=FEATURES, start=1, size=TWO)[0], lambda a: a[:, 1:]),
    "reshape": (lambda x: nn.reshape(x, [FEATURES, TIME], [TIME, FEATURES]), lambda a: a.T.reshape(-1, 3)),
    "merge": (lambda x: nn.merge_dims(x, axes=[TIME, FEATURES])[0], lambda a: a.ravel()),
    "split time": (
        lambda x: nn.split_dims(x, axis=TIME, dims=[TIME.ceildiv(2), TWO]),
        lambda a: cat(a, fill(len(a) % 2)).reshape(-1, 2, 3),
    ),
    "expand": (
        lambda x: nn.expand_dim(nn.gather(x, position=1, axis=TIME), TIME + 1),
        lambda a: a[[1] * (len(a) + 1)],
    ),
    "window": (
        lambda x: nn.window(x, spatial_dim=TIME, window_dim=TWO, padding="valid")[0],
        lambda a: np.stack([a[:-1], a[1:]], 1),
    ),
    "pool": (
        lambda x: nn.pool1d(x, mode="max", pool_size=2, in_spatial_dim=TIME)[0],
        lambda a: a[: len(a) // 2 * 2].reshape(-1, 2, 3).max(1),
    ),
    "a declared dim gives its lengths": (
        lambda x: nn.range_over_dim(nn.slice(x, axis=TIME, start=-3)[1] + 1),
        lambda a: np.arange(min(len(a), 3) + 1),
    ),
}


@pytest.fixture(scope="module")
def results():
    return outputs(lambda: {name: function(data()) for name, (function, _) in CASES.items()}, BATCH)


@pytest.mark.parametrize("name", CASES)
def test_function(name, results):
    assert_sequences(results[name], [CASES[name][1](row) for row in ROWS])


def test_functions_give_the_dims_that_arithmetic_does():
    with nn.Net():
        x = data()
        for (y, dim), expected in [
            (nn.pad(x, axis=TIME, padding=(TIME, 2)), 2 * TIME + 2),
            (nn.concat((x, TIME), (x, TIME)), 2 * TIME),
            (nn.slice(x, axis=TIME, start=1, step=2), TIME // 2),
            (nn.slice(x, axis=TIME, end=TIME // 2), TIME // 2),
            (nn.merge_dims(x, axes=[TIME, FEATURES]), TIME * FEATURES),
            (nn.window(x, spatial_dim=TIME, window_dim=TWO, stride=3), TIME.ceildiv(3)),
            (nn.pool1d(x, mode="avg", pool_size=2, padding="same", in_spatial_dim=TIME), TIME.ceildiv(2)),
        ]:
            assert dim == expected and dim in y.dims


def test_modules():
    root = Holder(
        square=nn.Linear(FEATURES, FEATURES),
        embedding=nn.Embedding(LABELS, HIDDEN),
        layer_norm=nn.LayerNorm(FEATURES),
        rms_norm=nn.RMSNorm(FEATURES),
        batch_norm=nn.BatchNorm(FEATURES),
        conv=nn.Conv1d(FEATURES, FEATURES, 2, padding="valid"),
        lstm=nn.LSTM(FEATURES, HIDDEN),
    )
    with nn.Net(root) as net:
        for name in ("square", "layer_norm", "rms_norm", "batch_norm"):
            getattr(root, name)(data()).mark_as_output(name)
        root.embedding(classes()).mark_as_output("embedding")
        root.conv(data(), in_spatial_dim=TIME)[0].mark_as_output("conv")
        backwards, last = root.lstm(data(), spatial_dim=TIME, direction=-1)
        backwards.mark_as_output("lstm"), last.h.mark_as_output("last")
    model = model_of(net)
    p, results = model.get_params(), model.forward(BATCH, [*vars(root), "last"])

    def lstm(a):
        h = c = np.zeros(6)
        for frame in a[::-1]:
            j, i, f, o = np.split(frame @ p["lstm.weight"] + h @ p["lstm.recurrent_weight"] + p["lstm.bias"], 4)
            c = sigmoid(f) * c + sigmoid(i) * np.tanh(j)
            h = sigmoid(o) * np.tanh(c)
            yield h

    def standard(a, mean, variance, scale, bias):
        return (a - mean) / np.sqrt(variance) * p[scale] + p.get(bias, 0)

    mean, variance = (p[f"batch_norm.running/batch_norm/v2_{name}"] for name in ("mean", "variance"))
    expected = {
        "square": lambda a: a @ p["square.weight"] + p["square.bias"],
        "layer_norm": lambda a: standard(
            a, a.mean(1)[:, None], a.var(1)[:, None] + 1e-6, "layer_norm.scale", "layer_norm.bias"
        ),
        "rms_norm": lambda a: standard(a, 0, (a**2).mean(1)[:, None] + 1e-6, "rms_norm.scale", None),
        "batch_norm": lambda a: standard(a, mean, variance + 1e-3, "batch_norm.gamma", "batch_norm.beta"),
        "conv": lambda a: a[:-1] @ p["conv.filter"][0] + a[1:] @ p["conv.filter"][1] + p["conv.bias"],
        "lstm": lambda a: np.array(list(lstm(a)))[::-1],
    }
    for name, function in expected.items():
        assert_sequences(results[name], [function(row) for row in ROWS])
    assert_sequences(results["embedding"], [p["embedding.weight"][row] for row in sequences(*BATCH["classes"])])
    assert_close(results["last"].values, results["lstm"].values[:, 0])


def test_cross_entropy_as_a_tensor_equals_the_engines_loss():
    embedding = nn.Embedding(LABELS, LABELS)
    with nn.Net(embedding) as net:
        logits = embedding(nn.reverse_sequence(classes(), axis=LABEL_TIME))
        nn.cross_entropy(target=classes(), estimated=logits, estimated_type="logits").mark_as_loss("own", scale=0.5)
        nn.softmax(logits, axis=LABELS).mark_as_loss("engine", loss="ce", target=classes())
        nn.softmax(logits, axis=LABELS).mark_as_loss("of a layer", loss="ce", target=classes() + 0)
    model = model_of(net)
    losses, _ = model.losses_and_gradients(BATCH)
    assert losses["own"] > 1 and losses == pytest.approx(dict.fromkeys(losses, losses["own"]))
    assert model.network.losses["own"].scale == 0.5


@pytest.mark.slow
def test_dropout_and_specaugment_act_only_in_training():
    with nn.Net() as net:
        ones = nn.ones(data().dims)
        nn.dropout(ones, 0.5).mark_as_output("each")
        nn.dropout(ones, 0.5, axis=TIME).mark_as_output("frames")
        nn.specaugment(ones, spatial_dim=TIME, time_mask_share=0.5).mark_as_output("masked")
    model, batch, names = model_of(net), make_batch((40, 40), (1, 1)), ["each", "frames", "masked"]
    assert all((result.values == 1).all() for result in model.forward(batch, names).values())
    each, frames, masked = (result.values for result in map(model.forward(batch, names, train=True).get, names))
    assert set(each.ravel()) == set(frames.ravel()) == {0, 2} and 0 in masked
    assert (frames == frames[:1, :, :1]).all() and all(each.std(axis).any() for axis in range(3))


def test_weight_noise_and_dropout_act_only_in_training_and_keep_the_names():
    wide = nn.FeatureDim("wide", 400)
    model = Holder(noisy=nn.Parameter([wide]), dropped=nn.Parameter([wide]))
    nn.weight_noise(model, "noisy", 0.5)
    nn.weight_dropout(model, "dropped", 0.25)
    with nn.Net(model) as net:
        for name in ("noisy", "dropped"):
            (getattr(model, name) + nn.zeros([nn.batch_dim])).mark_as_output(f"{name}_values")
        data().mark_as_default_output()
    compiled, layers = model_of(net), ["noisy_values", "dropped_values", "output"]
    weights = compiled.get_params()
    assert weights.keys() == model.named_parameters().keys() == {"noisy", "dropped"}
    trained, evaluated = (compiled.forward(make_batch(), layers, train=flag) for flag in (True, False))
    for name in weights:
        np.testing.assert_array_equal(evaluated[f"{name}_values"].values[0], weights[name])
    assert 0.45 < np.std(trained["noisy_values"].values[0] - weights["noisy"]) < 0.55
    assert 0.18 < np.mean(trained["dropped_values"].values[0] == 0) < 0.32


def test_repeat_stretches_what_top_k_has_chosen():
    def function():
        values, places, k_dim = nn.top_k(data(), axis=FEATURES, k=2)
        first = nn.gather(places, position=0, axis=k_dim)
        return {"y": nn.repeat(values, repetitions=first, axis=TIME)[0]}

    batch = make_batch()
    expected = [np.repeat(-np.sort(-x)[:, :2], x.argmax(1), axis=0) for x in sequences(*batch["data"])]
    assert_sequences(outputs(function, batch)["y"], expected)
