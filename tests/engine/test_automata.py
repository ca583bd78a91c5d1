"""The full-sum loss and the best path, against a list of all paths."""

import numpy as np
import pytest
import tensorflow as tf

from recipe.returnn import Dim, Network, NetworkError, batch_dim, nn
from recipe.returnn.backend.kernels.automata import Arcs, best_path, full_sum
from recipe.returnn.graph.scores import LOG_ZERO
from tests.support.alignments import automaton_paths
from tests.support.networks import assert_close, layer, make_model

EXTERN_DATA = {"data": {"dim": 3}, "hmm": {"dim_tags": [batch_dim, Dim(None, "arcs"), Dim(4, "fields")]}}
CLASSES = 5
logsumexp = np.logaddexp.reduce


def brute_force(scores, arcs):
    """The paths, their scores, and the expected count of each label in each frame and of each arc."""
    paths, labels, frames = automaton_paths(arcs, len(scores)), arcs[:, 2].astype(int), np.arange(len(scores))
    totals = np.array([scores[frames, labels[path]].sum(dtype=float) + arcs[path, 3].sum() for path in paths])
    by_label, by_arc = np.zeros(scores.shape), np.zeros(len(arcs))
    for path, total in zip(paths, totals, strict=True):
        by_label[frames, labels[path]] += (weight := np.exp(total - logsumexp(totals)))
        np.add.at(by_arc, path, weight)
    return paths, totals, by_label, by_arc


def random_automaton(rng, size):
    states = rng.integers(min(size + 2, 4), size=(size, 2))
    return np.column_stack([states, rng.integers(CLASSES, size=size), rng.normal(size=size)]).astype("float32")


def padded(arrays, fill):
    batch = np.full((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), fill, "float32")
    for row, array in enumerate(arrays):
        batch[row, : len(array)] = array
    return batch, np.array([len(array) for array in arrays], "int32")


def run_kernels(scores, frames, table, weights):
    with tf.GradientTape() as tape:
        arcs = Arcs(*tf.unstack(tf.cast(table[:, :, :3], tf.int32), axis=2), table[:, :, 3])
        tape.watch([scores, arcs.score])
        losses, feasible, posteriors = full_sum(scores, frames, arcs)
        objective = losses * weights
    return (
        losses,
        feasible,
        posteriors,
        *tape.gradient(objective, [scores, arcs.score]),
        *best_path(scores, frames, arcs),
    )


def check_kernels(run, sizes, spread):
    rng = np.random.default_rng(0)
    scores = [spread * rng.normal(size=(frames, CLASSES)).astype("float32") for frames, _ in sizes]
    automata, weights = [random_automaton(rng, arcs) for _, arcs in sizes], rng.uniform(1, 2, len(sizes))
    inputs = *padded(scores, 7), padded(automata, [0, 0, 0, LOG_ZERO])[0], weights.astype("float32")
    results = [result.numpy() for result in run(*map(tf.constant, inputs))]
    for row, (x, arcs) in enumerate(zip(scores, automata, strict=True)):
        loss, feasible, posteriors, by_scores, by_arcs, path, score = (result[row] for result in results)
        paths, totals, by_label, by_arc = brute_force(x, arcs)
        by_label = np.pad(by_label, [(0, len(posteriors) - len(x)), (0, 0)])
        assert feasible == bool(paths)
        assert_close(loss, -logsumexp(totals) if paths else 0, tolerance=1e-5)
        assert_close(posteriors, by_label)
        assert_close(by_scores, -weights[row] * by_label)
        assert_close(by_arcs, -weights[row] * np.pad(by_arc, (0, len(by_arcs) - len(arcs))))
        assert_close(score, totals.max(initial=LOG_ZERO), tolerance=1e-5)
        assert path[: len(x)].tolist() == (paths[totals.argmax()] if paths else [-1] * len(x))
    return results[1]


MIXED = [(5, 12), (4, 14), (6, 9), (1, 10), (3, 2), (2, 13), (0, 8), (4, 0), (5, 11)]


@pytest.mark.parametrize("spread", [1, 200])
def test_kernels_equal_brute_force(spread):
    assert 4 <= check_kernels(run_kernels, MIXED, spread).sum() <= 7


@pytest.mark.parametrize("sizes", [[(0, 0)], [(0, 5)], [(3, 0)]], ids=str)
def test_a_batch_without_frames_or_arcs_has_no_path(sizes):
    assert not check_kernels(run_kernels, sizes, 1).any()


@pytest.mark.slow
def test_kernels_compile_with_xla():
    assert check_kernels(tf.function(run_kernels, jit_compile=True, autograph=False), MIXED, 1).any()


def make_batch(junk):
    rng = np.random.default_rng(0)
    data = [rng.normal(size=(frames, 3)) for frames, _ in MIXED]
    return {"data": padded(data, junk), "hmm": padded([random_automaton(rng, arcs) for _, arcs in MIXED], junk)}


def rows_of(batch):
    (data, frames), (automata, counts) = batch.values()
    return [(data[row, : frames[row]], automata[row, : counts[row]]) for row in range(len(data))]


@pytest.mark.parametrize("junk", [np.nan, 1e9])
def test_the_loss_has_scales_and_a_prior_and_ignores_padding(junk):
    scales = {"am_scale": 0.6, "transition_scale": 0.3, "prior_scale": 0.4}
    output = layer("softmax", "data", n_out=CLASSES, loss="full_sum", target="hmm", loss_opts=scales)
    model, batch = make_model({"output": output}, EXTERN_DATA), make_batch(junk)
    params, loss, gradient = model.get_params(), 0, 0
    for data, arcs in rows_of(batch):
        if automaton_paths(arcs, len(data)):
            logits = data @ params["output/W"] + params["output/b"]
            log_probs = logits - logsumexp(logits, 1, keepdims=True)
            scores = 0.6 * log_probs - 0.4 * np.log(np.exp(log_probs).mean(0))
            _, totals, posteriors, _ = brute_force(scores, arcs * [1, 1, 1, 0.3])
            loss, gradient = loss - logsumexp(totals), gradient + 0.6 * data.T @ (np.exp(log_probs) - posteriors)
    losses, gradients = model.losses_and_gradients(batch)
    assert loss
    assert_close(losses["output"], loss)
    assert_close(gradients["output/W"], gradient)


def test_the_layers_give_the_best_labels_and_the_posteriors():
    net = {
        "scores": layer("linear", "data", n_out=CLASSES),
        "sum": layer("full_sum_loss", "scores", automaton="data:hmm", is_output_layer=True),
        "output": layer("best_path", "scores", automaton="data:hmm"),
    }
    batch, names = make_batch(np.nan), ["scores", "sum/posteriors", "output"]
    results = make_model(net, EXTERN_DATA).forward(batch, names)
    for row, (data, arcs) in enumerate(rows_of(batch)):
        scores, posteriors, labels = (results[name].values[row, : len(data)] for name in names)
        paths, totals, by_label, _ = brute_force(scores, arcs)
        assert_close(posteriors, by_label)
        assert labels.tolist() == (arcs[paths[totals.argmax()], 2].tolist() if paths else [0] * len(data))


def test_nn_has_the_loss_as_a_tensor():
    with nn.Net() as net:
        scores = nn.get_extern_data("data", [nn.batch_dim, nn.SpatialDim("time"), nn.FeatureDim("labels", 3)])
        automata = nn.get_extern_data("hmm", EXTERN_DATA["hmm"]["dim_tags"])
        nn.full_sum_loss(scores, automaton=automata).mark_as_default_output()
    arcs = np.float32([[0, 2, 1, -1], [2, 1, 2, -2]])
    batch = {"data": padded([np.float32([[0, 5, 0], [0, 0, 7]])], 0), "hmm": padded([arcs], 0)}
    assert_close(make_model(net.net_dict, net.extern_data).forward(batch, ["output"])["output"].values, [-9])


@pytest.mark.parametrize("arc", [[0, 1, CLASSES, 0], [0, 3, 0, 0], [-1, 1, 0, 0]], ids=str)
def test_an_arc_out_of_range_is_refused_and_never_reaches_another_sequence(arc):
    output = layer("softmax", "data", n_out=CLASSES, loss="full_sum", target="hmm")
    batch = {
        "data": padded([np.ones((1, 3))] * 2, 0),
        "hmm": padded([np.float32([arc]), np.float32([[0, 1, 0, 0]])], 0),
    }
    with pytest.raises(NetworkError, match="is not in"):
        make_model({"output": output}, EXTERN_DATA).losses_and_gradients(batch)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"target": "data", "n_out": 5}, "an automaton is a sequence of arcs"), ({"target": "hmm"}, "an 'n_out'")],
)
def test_a_wrong_target_is_refused(options, message):
    with pytest.raises(NetworkError, match=message):
        Network({"output": layer("softmax", "data", loss="full_sum", **options)}, EXTERN_DATA)
