import numpy as np
import pytest
import tensorflow as tf

from recipe.returnn import Network, NetworkError
from recipe.returnn.backend.kernels.transducer import transducer_loss
from tests.support.alignments import transducer_paths
from tests.support.networks import EXTERN_DATA, alone, assert_close, layer, linear, make_batch, make_model


def network(**options):
    return {
        "encoder": linear("data", 6),
        "embedding": linear("data:classes", 6),
        "history": layer("pad", "embedding", axes="T", padding=[1, 0]),
        "joint": layer("combine", ["history", "encoder"], kind="mul", allow_broadcast_all_sources=True),
        "output": layer("softmax", "joint", loss="transducer", loss_opts=options),
    }


def brute_force(logits, frames, labels, monotonic):
    log_probs = tf.nn.log_softmax(tf.cast(logits, tf.float64))
    paths = list(transducer_paths(frames, labels, logits.shape[-1] - 1, monotonic))
    if not paths or not frames:
        return tf.constant(0.0, tf.float64), bool(paths)
    return -tf.reduce_logsumexp(tf.reduce_sum(tf.gather_nd(log_probs, paths), 1)), True


@pytest.mark.parametrize("monotonic", [True, False])
@pytest.mark.parametrize("spread", [1, 40])
@pytest.mark.parametrize(
    "sizes", [[(6, 3), (4, 4), (2, 3), (5, 0), (1, 1), (0, 0), (0, 2)], [(0, 0)], [(0, 1)], [(3, 0)]], ids=str
)
def test_loss_and_gradient_equal_the_sum_over_all_paths(sizes, spread, monotonic):
    rng = np.random.default_rng(0)
    frames, counts = np.array(sizes, "int32").T
    logits = tf.constant(spread * rng.normal(size=(len(sizes), frames.max(), counts.max() + 1, 4)), tf.float32)
    labels = rng.integers(3, size=(len(sizes), counts.max()), dtype="int32")
    weights = rng.uniform(1, 2, len(sizes))
    ways = np.full((*logits.shape[:3], 2), 3)
    ways[:, :, :-1, 1] = labels[:, None]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(logits)
        scores = tf.gather(tf.nn.log_softmax(logits), ways, axis=3, batch_dims=3)
        scores = tf.transpose(scores, [3, 0, 1, 2])
        losses, feasible = transducer_loss(scores, *map(tf.constant, (frames, counts)), monotonic=monotonic)
        expected, possible = zip(
            *(brute_force(logits[n], t, labels[n, :u].tolist(), monotonic) for n, (t, u) in enumerate(sizes)),
            strict=True,
        )
        objectives = losses * weights, tf.stack(expected) * weights
    assert feasible.numpy().tolist() == list(possible)
    assert_close(losses, np.array(expected), tolerance=1e-5)
    assert_close(*(tape.gradient(x, logits, unconnected_gradients="zero").numpy() for x in objectives))


@pytest.mark.parametrize(("topology", "skipped"), [("monotonic", 2), ("rnnt", 1)])
def test_a_network_s_loss_ignores_its_batch_and_skips_what_has_no_alignment(topology, skipped):
    model = make_model(network(topology=topology))
    batch = make_batch((5, 2, 0, 0, 3), (2, 3, 1, 0, 0), junk=np.nan)
    log_probs = model.forward(batch, ["output"], log=True)["output"].values.swapaxes(1, 2)
    (_, frames), (labels, counts) = batch.values()
    expected = sum(
        brute_force(log_probs[n], frames[n], labels[n, : counts[n]].tolist(), topology == "monotonic")[0]
        for n in range(5)
    )
    losses, gradients = model.losses_and_gradients(batch)
    assert_close(losses["output"], float(expected))
    singles = [model.losses_and_gradients(alone(batch, row))[1] for row in range(5)]
    assert_close(gradients, {name: sum(single[name] for single in singles) for name in gradients})
    assert all(gradient.any() for gradient in gradients.values())

    feed = tf.nest.map_structure(tf.constant, model.feed(batch, ["classes", "data"]))
    evaluation = model.evaluate(feed, train=False, step=tf.constant(0, tf.int64))
    assert (evaluation.skipped["output"], evaluation.counts["output"]) == (skipped, 6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"history": layer("copy", "embedding")}, r"needs a dim of frames and the dim .*\+ ?1"),
        ({"output": layer("softmax", "encoder", loss="transducer")}, "needs a dim of frames"),
        ({"output": layer("softmax", "joint", loss="transducer", n_out=4)}, "one more class for the blank"),
    ],
)
def test_mistakes(changes, message):
    with pytest.raises(NetworkError, match=message):
        Network(network() | changes, EXTERN_DATA)
