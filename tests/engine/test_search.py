from itertools import product

import numpy as np
import pytest

from recipe.returnn import Network, NetworkError
from recipe.returnn.graph.core import ancestors
from recipe.returnn.graph.ops.loops import Loop
from tests.support.networks import (
    EXTERN_DATA,
    alone,
    assert_close,
    assert_row_equals,
    layer,
    linear,
    make_batch,
    make_model,
    on_and_off,
)
from tests.support.searches import STATES, attention_model, hypotheses, padded


def forced_scores(model, batch, row, sequences, layer_name="output/probabilities", **others):
    data = tuple(np.repeat(part, len(sequences), 0) for part in alone(batch, row)["data"])
    feed = {"data": data, "classes": padded(sequences), **{key: padded(value) for key, value in others.items()}}
    probabilities = model.forward(feed, [layer_name])[layer_name].values
    return [
        sum(np.log(rows[t, label]) for t, label in enumerate(labels))
        for rows, labels in zip(probabilities, sequences, strict=True)
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("state", "normalized"), [*((state, False) for state in STATES), ("lstm", True)])
def test_a_wide_beam_finds_every_hypothesis_with_its_forced_score(state, normalized):
    net, batch = attention_model(state, beam_size=50, length_normalization=normalized), make_batch((5, 2), (1, 1))
    result = on_and_off(net, batch, ["output"], search=True).search(batch, ["output"])["output"]
    everything = [labels for length in range(4) for labels in product((1, 2, 3), repeat=length)]
    with_ends = [(*labels, 0)[:3] for labels in everything]
    for row in range(2):
        scores = forced_scores(make_model(net), batch, row, with_ends)
        if normalized:  # the score per label, times the steps taken, over the longest length plus one
            scores = [score / len(labels) * 3 / 4 for score, labels in zip(scores, with_ends, strict=True)]
        assert_close(hypotheses(result, row), dict(zip(everything, scores, strict=True)))
        assert (np.diff(result.scores[row]) <= 0).all()


@pytest.mark.slow
@pytest.mark.parametrize("end_bias", [0, 2, -100])
def test_hypotheses_and_scores_do_not_depend_on_the_batch(end_bias):
    """Pitfall: length normalisation and `max_len_from` use the longest sequence of the batch."""
    model = make_model(attention_model(beam_size=3, max_seq_len="max_len_from('base:encoder') * 2"), search=True)
    model.set_params({"output/rec/probabilities/b": [end_bias, 0, 0, 0]})
    batch = make_batch((9, 2, 1, 0), junk=np.nan)
    results = model.search(batch, ["output", "decision"])
    for row in range(4):
        for name, single in model.search(alone(batch, row), ["output", "decision"]).items():
            assert_row_equals(results[name], single, row)
    assert_close(results["decision"].lengths, results["output"].lengths[:, 0])
    assert_close(results["decision"].values, results["output"].values[:, 0, : results["decision"].lengths.max()])
    if end_bias == -100:
        assert results["decision"].lengths.tolist() == [18, 4, 2, 0]


@pytest.mark.slow
@pytest.mark.parametrize("beam_size", [4, 100])
def test_with_two_choices_a_step_each_hypothesis_has_its_own_length(beam_size):
    """Pitfall: the lengths stay in the order of the first choice's beam."""
    extern_data = {**EXTERN_DATA, "tags": {"dim": 2, "sparse": True}}
    choice = {"beam_size": beam_size, "length_normalization": False}
    unit = {
        "state": layer("rec", ["prev:embedding", "prev:tag_embedding", "base:summary"], n_out=4),
        "probabilities": layer("softmax", "state", target="classes"),
        "output": layer("choice", "probabilities", target="classes", **choice),
        "end": layer("compare", "output", value=0),
        "embedding": linear("output", 3),
        "tag_probabilities": layer("softmax", ["state", "embedding"], target="tags"),
        "tag": layer("choice", "tag_probabilities", target="tags", is_output_layer=True, **choice),
        "tag_embedding": linear("tag", 3),
    }
    summary = layer("reduce", "data", mode="mean", axis="T")
    net = {"summary": summary, "output": layer("rec", [], unit=unit, target="classes", max_seq_len=2, include_eos=True)}
    batch = make_batch((3, 2), (1, 1))
    model = on_and_off(net, batch, ["output", "output/tag"], extern_data, search=True)
    model.set_params({"output/rec/probabilities/b": [-0.7, 0, 0, 0]})
    forced = make_model(net, extern_data)
    forced.set_params(model.get_params())
    found, tags = model.search(batch, ["output", "output/tag"]).values()
    places = np.flatnonzero(found.scores[0] > -1e29)
    labels, tagged = ([tuple(x.values[0, place, : found.lengths[0, place]]) for place in places] for x in (found, tags))
    assert len(set(zip(labels, tagged, strict=True))) == min(beam_size, 2 + 6 * 8)
    assert {len(each) for each in labels} == {1, 2}
    assert all(0 not in each[:-1] and (each[-1] == 0 or len(each) == 2) for each in labels)
    expected = np.add(
        forced_scores(forced, batch, 0, labels, tags=tagged),
        tag_scores(forced, batch, labels, tagged),
    )
    assert_close(found.scores[0, places], expected)


def tag_scores(model, batch, labels, tags):
    data = tuple(np.repeat(part, len(labels), 0) for part in alone(batch, 0)["data"])
    feed = {"data": data, "classes": padded(labels), "tags": padded(tags)}
    probabilities = model.forward(feed, ["output/tag_probabilities"])["output/tag_probabilities"].values
    return [
        sum(np.log(rows[t, tag]) for t, tag in enumerate(each)) for rows, each in zip(probabilities, tags, strict=True)
    ]


def test_the_encoder_is_never_tiled():
    network = Network(attention_model(beam_size=5), EXTERN_DATA, search=True)
    (loop,) = (node.op for node in ancestors([network.tensor("output")]) if isinstance(node.op, Loop))
    time, features = network.layer_type("encoder").dims[1:]
    tensors = [x for node in loop.body for x in (*node.inputs, *node.outputs)]
    assert any(time in x.dims and x.type.beam for x in tensors)
    assert not any(time in x.dims and features in x.dims and x.type.beam for x in tensors)


def transducer(initial_state):
    """A label LSTM under a mask, in nested subnetworks, with several cycles and weights from two levels up."""
    lstm = layer("rec", ["embedding", "base:base:prev:joint"], n_out=3, initial_state=initial_state)
    labels = {
        "embedding": linear("data", 4, None, with_bias=False, reuse_params="base:base:base:label_embedding"),
        "lstm": lstm,
        "output": layer("combine", ["lstm", "base:base:base:gain"], kind="mul"),
    }
    slow = {
        "masked": layer(
            "masked_computation",
            "base:prev:output",
            mask="base:prev:emits",
            unit=layer("subnetwork", "data", subnetwork=labels),
        ),
        "output": layer("unmask", "masked", mask="base:prev:emits"),
    }
    unit = {
        "slow": layer("subnetwork", [], subnetwork=slow),
        "fast": layer("rec", ["data:source", "slow", "prev:joint"], n_out=2),
        "joint": linear(["fast", "slow"], 5),
        "scores": layer("linear", "joint", n_out=4, activation="log_softmax"),
        "output": layer(
            "choice", "scores", input_type="log_prob", target="classes", beam_size=3, length_normalization=False
        ),
        "emits": layer("compare", "output", kind="not_equal", value=3, initial_output=True),
    }
    return {
        "label_embedding": linear("data:classes", 4, None, with_bias=False),
        "gain": layer("variable", shape=[3]),
        "encoder": linear("data", 7),
        "summary": layer("reduce", "encoder", mode="mean", axis="T"),
        "start": linear("summary", 3),
        "wrong_start": layer("dot", ["summary", "start"], reduce=[]),
        "output": layer("rec", "encoder", unit=unit),
    }


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("wrong", ["summary", "wrong_start"])
def test_an_initial_state_with_the_encoders_feature_dim_is_named_at_once(wrong, optimize):
    net = transducer({"h": f"base:base:base:{wrong}", "c": 0})
    with pytest.raises(
        NetworkError, match=r"layer 'output/slow/masked/unit/lstm': .*whose dim encoder:out\(7\) has no place"
    ):
        Network(net, EXTERN_DATA, search=True, optimize_move_layers_out=optimize)


@pytest.mark.slow
def test_with_that_mistake_fixed_the_search_runs():
    net, batch = transducer({"h": "base:base:base:start", "c": 0}), make_batch((5, 2), (1, 1))
    del batch["classes"]
    searching = on_and_off(net, batch, ["output"], search=True)
    result = searching.search(batch, ["output"])["output"]
    assert result.lengths.tolist() == [[5] * 3, [2] * 3]
    forced = make_model(net)
    forced.set_params(searching.get_params())
    for row in range(2):
        found = hypotheses(result, row)
        data = tuple(np.repeat(part, 3, 0) for part in alone(batch, row)["data"])
        scores = forced.forward({"data": data, "classes": padded(found)}, ["output/scores"])["output/scores"].values
        assert_close([scores[n, range(len(labels)), labels].sum() for n, labels in enumerate(found)], [*found.values()])
