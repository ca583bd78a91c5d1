from collections import defaultdict

import numpy as np
import pytest

from recipe.returnn import Network, NetworkError
from recipe.returnn.run.search.ctc import prefix_beam_search
from tests.support.alignments import ctc_sequences, hypotheses
from tests.support.networks import alone, assert_close, layer, linear, make_batch, make_model, on_and_off

EXTERN_DATA = {"data": {"dim": 3}, "classes": {"dim": 2, "sparse": True}}
BLANK = 2
# A state that depends on all labels so far, and on nothing else.
HISTORY = {
    "emitted": layer("compare", "prev:output", kind="not_equal", value=BLANK),
    "history": layer("masked_computation", "prev:output", mask="emitted", unit=layer("rec", "data", n_out=3)),
    "lm": layer("linear", "history", n_out=2, activation="log_softmax"),
}


def search_network(merge, beam_size, with_lm=False, **options):
    sources = ["scores", "lm"] if with_lm else "scores"
    choice = layer("choice", sources, merge=merge, beam_size=beam_size, target="classes", initial_output=BLANK)
    scores = layer("softmax", ["data:source", *(["history"] if merge == "transducer" else [])], n_out=3)
    return {
        "path": layer("rec", "data", unit={**HISTORY, "scores": scores, "output": choice | options}),
        "is_label": layer("compare", "path", kind="not_equal", value=BLANK),
        "output": layer("masked_computation", "path", mask="is_label", unit=layer("copy", "data")),
    }


def log_softmax(x):
    return x - np.logaddexp.reduce(x, -1, keepdims=True)


class Reference:
    """The network's scores in NumPy, with the history from a plain LSTM layer of the same parameters."""

    def __init__(self, model):
        self.params = {name.removeprefix("path/rec/"): x for name, x in model.get_params().items()}
        self.lstm = make_model({"output": layer("rec", "data", n_out=3)}, {"data": {"dim": 3, "sparse": True}})
        self.lstm.set_params(
            {name.replace("history", "output"): x for name, x in self.params.items() if name.startswith("history")}
        )
        self.histories = {(): np.zeros(3)}

    def history(self, labels):
        if labels not in self.histories:
            batch = {"data": (np.array([labels]), np.array([len(labels)]))}
            self.histories[labels] = self.lstm.forward(batch, ["output"])["output"].values[0, -1]
        return self.histories[labels]

    def scores(self, name, x):
        return log_softmax(x @ self.params[f"{name}/W"] + self.params[f"{name}/b"])

    def lm(self, labels):
        return sum(self.scores("lm", self.history(labels[:n]))[label] for n, label in enumerate(labels))

    def transducer_search(self, frames, beam_size, with_lm):
        beam = {(): 0.0}
        for frame in frames:
            sums = defaultdict(lambda: -np.inf)
            for labels, score in beam.items():
                for label, log_prob in enumerate(self.scores("scores", np.append(frame, self.history(labels)))):
                    new = labels if label == BLANK else (*labels, label)
                    sums[new] = np.logaddexp(sums[new], score + log_prob)
            ranked = sorted(sums, key=lambda labels: -sums[labels] - (self.lm(labels) if with_lm else 0))
            beam = {labels: sums[labels] for labels in ranked[:beam_size]}
        return {labels: score + (self.lm(labels) if with_lm else 0) for labels, score in beam.items()}


def searched(net, lengths):
    batch = {"data": make_batch(lengths, junk=np.nan)["data"]}
    model = on_and_off(net, batch, ["output"], EXTERN_DATA, search=True)
    result = model.search(batch, ["output"])["output"]
    found = [hypotheses(result, row) for row in range(len(lengths))]
    assert_close(hypotheses(model.search(alone(batch, 1), ["output"])["output"], 0), found[1])
    return model, zip((x[:n] for x, n in zip(*batch["data"], strict=True)), found, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize(("beam_size", "with_lm"), [(1, False), (3, False), (4, True)])
def test_a_transducer_s_hypotheses_are_summed_before_pruning(beam_size, with_lm):
    model, results = searched(search_network("transducer", beam_size, with_lm), (14, 9, 1, 0))
    reference = Reference(model)
    for frames, found in results:
        assert_close(found, reference.transducer_search(frames, beam_size, with_lm))


@pytest.mark.slow
def test_with_a_wide_beam_a_transducer_s_scores_are_those_of_its_loss():
    model, results = searched(search_network("transducer", 40), (4, 3, 0, 1))
    training = {
        "labels": layer("reinterpret_data", "data:classes", increase_sparse_dim=1),
        "history": layer("rec", "labels", n_out=3),
        "shifted": layer("pad", "history", axes="T", padding=[1, 0]),
        "by_history": linear("shifted", 3, None, with_bias=False),
        "by_frame": linear("data", 3, None),
        "logits": layer("combine", ["by_frame", "by_history"], kind="add", allow_broadcast_all_sources=True),
        "output": layer("activation", "logits", activation="softmax", loss="transducer"),
    }
    scorer, params = make_model(training, EXTERN_DATA), Reference(model).params
    by_frame, by_history = np.split(params.pop("scores/W"), 2)
    scorer.set_params({"by_frame/W": by_frame, "by_history/W": by_history, "by_frame/b": params.pop("scores/b")})
    scorer.set_params(params)
    for frames, found in results:
        assert len(found) == 2 ** (len(frames) + 1) - 1
        for labels, score in found.items():
            batch = {"data": (frames[None], [len(frames)]), "classes": (np.array([labels], int), [len(labels)])}
            assert_close(-scorer.losses_and_gradients(batch)[0]["output"], score)


@pytest.mark.slow
@pytest.mark.parametrize("beam_size", [1, 2, 5])
def test_merging_for_ctc_is_prefix_beam_search(beam_size):
    model, results = searched(search_network("ctc", beam_size), (30, 11, 1, 0))
    params = model.get_params()
    for frames, found in results:
        log_probs = log_softmax(frames @ params["path/rec/scores/W"] + params["path/rec/scores/b"])
        assert_close(found, {tuple(labels): score for score, labels in prefix_beam_search(log_probs, beam_size)})


@pytest.mark.slow
def test_a_language_model_counts_once_for_each_label_of_ctc():
    model, results = searched(search_network("ctc", 40, with_lm=True), (5, 3, 1, 0))
    reference = Reference(model)
    for frames, found in results:
        sequences = ctc_sequences(reference.scores("scores", frames))
        assert_close(found, {labels: score + reference.lm(labels) for labels, score in sequences.items()})


@pytest.mark.parametrize("merge", ["ctc", "transducer"])
def test_impossible_classes_give_no_hypotheses(merge):
    net = search_network(merge, 4, input_type="log_prob")
    net["path"]["unit"]["scores"] = layer("copy", "data:source")
    log_probs = np.where(np.eye(3)[[0, BLANK, 0, 1]], 0, -np.inf)
    result = make_model(net, EXTERN_DATA, search=True).search({"data": (log_probs[None], [4])}, ["output"])["output"]
    assert hypotheses(result, 0) == {(0, 0, 1): 0}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"end": layer("compare", "output", value=0)}, "with one choice and no 'end'"),
        ({"scores": layer("softmax", "data:source", n_out=2)}, "3 classes of the target and the blank"),
        ({"lm": linear("history", 3)}, "second source must score the classes .* but the blank"),
    ],
)
def test_mistakes_in_the_loop(changes, message):
    net = search_network("ctc", 2, with_lm=True)
    net["path"]["unit"] |= changes
    with pytest.raises(NetworkError, match=message):
        Network(net, EXTERN_DATA, search=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"length_normalization": True}, "drop 'length_normalization'"), ({"search": False}, "only in a search")],
)
def test_options_that_do_not_go_with_merging(options, message):
    with pytest.raises(NetworkError, match=message):
        Network(search_network("ctc", 2, **options), EXTERN_DATA, search=True)
