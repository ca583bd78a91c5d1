import numpy as np
import pytest

from recipe.returnn import Network, NetworkError
from tests.support.alignments import ctc_sequences, hypotheses
from tests.support.networks import alone, assert_close, assert_row_equals, layer, make_batch, make_model, on_and_off


def extern_data(labels):
    return {"data": {"dim": 3}, "classes": {"dim": labels, "sparse": True}}


def network(end=2, **options):
    unit = {
        "scores": layer("ctc_prefix_scores", "base:ctc", label="prev:output", input_type="log_prob", **options),
        "output": layer(
            "choice", "scores", target="classes", beam_size=40, input_type="log_prob", length_normalization=False
        ),
        "end": layer("compare", "output", value=end),
    }
    return {
        "ctc": layer("activation", "data", activation="log_softmax"),
        "output": layer("rec", [], unit=unit, target="classes", max_seq_len=8, include_eos=False),
    }


def forced(**options):
    net = network(**options)
    del net["output"]["unit"]["end"]
    return net


def prefix_score(sequences, prefix):
    return np.logaddexp.reduce([score for labels, score in sequences.items() if labels[: len(prefix)] == prefix])


@pytest.mark.slow
@pytest.mark.parametrize("spread", [1, 30])
def test_scores_equal_those_of_all_paths_written_out(spread):
    data, lengths = make_batch((6, 4, 1, 0), junk=np.nan)["data"]
    labels = np.array([[0, 0, 1, 1, 0], [1, 0, 0, 0, 1], [1, 0, 0, 0, 0], [0, 1, 0, 0, 0]])
    batch = {"data": (spread * data, lengths), "classes": (labels, np.array([5, 5, 3, 2]))}
    model = on_and_off(forced(), batch, ["output/scores"], extern_data(3))
    log_probs, scores = (model.forward(batch, [name])[name] for name in ("ctc", "output/scores"))
    assert np.isfinite(scores.values).all()
    for row in range(4):
        assert_row_equals(scores, model.forward(alone(batch, row), ["output/scores"])["output/scores"], row)
        sequences = ctc_sequences(log_probs.values[row, : lengths[row]])
        for step in range(scores.lengths[row]):
            prefix = tuple(labels[row, :step].tolist())
            extended = [prefix_score(sequences, (*prefix, label)) for label in (0, 1)]
            expected = np.array([*extended, sequences.get(prefix, -np.inf)])
            possible, actual = np.isfinite(expected), scores.values[row, step]
            assert_close(actual[possible], expected[possible] - prefix_score(sequences, prefix))
            assert (actual[~possible] < -1e29).all()


@pytest.mark.slow
@pytest.mark.parametrize("end_label", [None, 0])
def test_a_search_by_these_scores_alone_finds_every_sequence_with_its_ctc_score(end_label):
    batch = {"data": make_batch((5, 3, 1, 0), junk=np.nan)["data"]}
    net, labels = (network(), 3) if end_label is None else (network(end_label, end_label=end_label), 2)
    model = on_and_off(net, batch, ["output"], extern_data(labels), search=True)
    results = model.search(batch, ["ctc", "output"])
    for row, length in enumerate(batch["data"][1]):
        sequences = ctc_sequences(results["ctc"].values[row, :length])
        expected = {labels: score for labels, score in sequences.items() if end_label not in labels}
        assert_close(hypotheses(results["output"], row), expected)


@pytest.mark.slow
def test_scores_of_a_long_sequence_add_up_to_its_ctc_loss():
    rng = np.random.default_rng(0)
    data, labels = (8 * rng.normal(size=(1, 600, 3)), [600]), rng.integers(2, size=(1, 150))
    loss = make_model({"output": layer("activation", "data", activation="softmax", loss="ctc")}, extern_data(2))
    expected = -loss.losses_and_gradients({"data": data, "classes": (labels, [150])})[0]["output"]
    labels = np.append(labels, [[2]], 1)
    scores = make_model(forced(), extern_data(3)).forward({"data": data, "classes": (labels, [151])}, ["output/scores"])
    assert_close(scores["output/scores"].values[0, range(151), labels[0]].sum(), expected, tolerance=1e-5)


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [({}, 2, "'label' must be one of 3 classes"), ({"end_label": 2}, 2, "end_label must be one of the 2 labels")],
)
def test_mistakes(options, labels, message):
    with pytest.raises(NetworkError, match=message):
        Network(forced(**options), extern_data(labels), outputs=["output/scores"])
