"""The options of `choice` and the layers that read the beam, against a search written in plain Python."""

from itertools import product

import numpy as np
import pytest
import tensorflow as tf

from recipe.returnn import Dim, Network, NetworkError
from tests.support.networks import (
    EXTERN_DATA,
    alone,
    assert_close,
    assert_row_equals,
    layer,
    linear,
    make_batch,
    make_model,
)

LENGTHS = (4, 2, 1)
BATCH = make_batch(LENGTHS, LENGTHS, junk=1e3)


def bigram_net(layers=None, **choice):
    """A search along the frames, whose scores depend on the frame and on the label before."""
    unit = {
        "frame": linear("data:source", 4, None, with_bias=False),
        "bigram": linear("prev:output", 4, None, with_bias=False),
        "scores": layer("combine", ["frame", "bigram"], kind="add"),
        "output": layer(
            "choice",
            "scores",
            **{"target": "classes", "input_type": "log_prob", "length_normalization": False} | choice,
        ),
    }
    return {"output": layer("rec", "data", unit=unit | (layers or {}))}


def reference_search(model, row, prune):
    """The beam after each step, as lists of a score, the labels and the parent's place."""
    params = model.get_params()
    beams = [[(0.0, (), 0)]]
    for frame in BATCH["data"][0][row, : LENGTHS[row]] @ params["output/rec/frame/W"]:
        candidates = [
            (score + frame[new] + params["output/rec/bigram/W"][(0, *labels)[-1], new], (*labels, new), place)
            for (place, (score, labels, _)), new in product(enumerate(beams[-1]), range(4))
        ]
        beams.append(prune(sorted(candidates, reverse=True)))
    return beams[1:]


def assert_finds(model, pruning_for):
    result = model.search(BATCH, ["output"])["output"]
    for row, length in enumerate(LENGTHS):
        scores, labels, _ = zip(*reference_search(model, row, pruning_for(row))[-1], strict=True)
        assert result.values[row, :, :length].tolist() == list(map(list, labels))
        assert_close(result.scores[row], scores)


@pytest.mark.parametrize("cheating", [True, "exclusive"])
def test_cheating_keeps_the_target_in_the_last_place(cheating):
    def pruning_for(row):
        def prune(candidates):
            target = tuple(BATCH["classes"][0][row, : len(candidates[0][1])])
            follower = max((each for each in candidates if each[1] == target), key=lambda each: each[2])
            return [*[each for each in candidates if cheating is True or each is not follower][:2], follower]

        return prune

    assert_finds(make_model(bigram_net(beam_size=3, cheating=cheating), search=True), pruning_for)


def test_a_search_that_cheats_runs_no_longer_than_its_target():
    unit = {
        "scores": layer("softmax", "prev:output", target="classes"),
        "output": layer("choice", "scores", target="classes", beam_size=3, cheating="exclusive"),
        "end": layer("compare", "output", value=0),
    }
    model = make_model({"output": layer("rec", [], unit=unit, target="classes", max_seq_len=2)}, search=True)
    targets = np.array([[3, 1, 2, 0], [2, 0, 0, 0], [1, 1, 1, 0]]), np.array([4, 2, 3])
    result = model.search(BATCH | {"classes": targets}, ["output"])["output"]
    assert result.values[:, -1, :3].tolist() == [[3, 1, 2], [2, 0, 0], [1, 1, 1]]
    assert result.lengths[:, -1].tolist() == [3, 1, 3]
    assert (result.lengths <= targets[1][:, None]).all()


def test_in_training_a_loop_that_cheats_runs_along_its_target():
    net = bigram_net({"end": layer("compare", ":i", value=0)}, beam_size=3, cheating=True, search=True)
    result = make_model(net).forward(BATCH, ["output"])["output"]
    assert_close(result.values[0, -1], BATCH["classes"][0][0])


def test_keep_beams_extends_each_hypothesis_by_its_best_label():
    def prune(candidates):
        if len(candidates) == 4:
            return candidates[:3]
        return [next(each for each in candidates if each[2] == place) for place in range(3)]

    assert_finds(make_model(bigram_net(beam_size=3, keep_beams=True), search=True), lambda row: prune)


@pytest.mark.parametrize("names", [["prev:output"], {"last": "prev:output"}])
def test_custom_score_combine_gives_the_candidates_scores(names):
    def no_repeats(layer, scores_in, scores_base, batch_dim, base_beam_in, t, **others):
        source = layer.explicit_search_sources["last" if isinstance(names, dict) else 0]
        last = tf.reshape(source.output.placeholder, [batch_dim, base_beam_in])
        return scores_in + scores_base - tf.one_hot(last, 4) * tf.where(t > 0, 100.0, 0.0)

    def prune(candidates):
        return [each for each in candidates if len(set(each[1][-2:])) == len(each[1][-2:])][:3]

    net = bigram_net(beam_size=3, custom_score_combine=no_repeats, explicit_search_sources=names)
    assert_finds(make_model(net, search=True), lambda row: prune)


def test_the_scores_and_parents_of_each_step_traced_back_and_raw():
    layers = {"totals": layer("choice_get_beam_scores", "output"), "parents": layer("choice_get_src_beams", "output")}
    layers |= {f"raw_{name}": layer("decide_keep_beam", name) for name in layers}
    layers = {name: each | {"is_output_layer": True} for name, each in layers.items()}
    model = make_model(bigram_net(layers, beam_size=3), search=True)
    results = model.search(BATCH, [f"output/{name}" for name in layers])
    assert results["output/raw_totals"].scores is None
    for row, length in enumerate(LENGTHS):
        beams = reference_search(model, row, lambda candidates: candidates[:3])
        paths = [[next(x for x in beam if x[1] == last[: len(x[1])]) for beam in beams] for _, last, _ in beams[-1]]
        for name, field in [("totals", 0), ("parents", 2)]:
            raw = [[beam[place][field] for beam in beams] for place in range(3)]
            assert_close(results[f"output/raw_{name}"].values[row, :, :length], raw)
            assert_close(
                results[f"output/{name}"].values[row, :, :length], [[x[field] for x in path] for path in paths]
            )


def test_two_labels_at_once_are_the_best_pairs_of_the_pruned_sources():
    unit = {
        "first": linear("data:source", 4, None, is_output_layer=True),
        "second": linear("data:source", 5, None, is_output_layer=True),
        "output": layer(
            "choice",
            ["first", "second"],
            target=["classes", "factors"],
            beam_size=4,
            source_beam_sizes=[2, 3],
            input_type="log_prob",
            length_normalization=False,
        ),
        "factor": layer("copy", "output/out_1", is_output_layer=True),
    }
    net, extern_data = (
        {"output": layer("rec", "data", unit=unit)},
        EXTERN_DATA | {"factors": {"dim": 5, "sparse": True}},
    )
    batch = BATCH | {"factors": (np.full((3, 4), 4), np.array(LENGTHS))}
    names = ["output", "output/factor", "output/first", "output/second"]
    labels, factors, *scores = map(make_model(net, extern_data, search=True).search(batch, names).get, names)
    first, second = (x.values[1, 0] for x in scores)
    steps = [list(product(np.argsort(-first[t])[:2], np.argsort(-second[t])[:3])) for t in range(2)]
    paths = sorted(product(*steps), key=lambda path: -sum(first[t, a] + second[t, b] for t, (a, b) in enumerate(path)))
    assert np.stack([labels.values[1, :, :2], factors.values[1, :, :2]], -1).tolist() == np.array(paths[:4]).tolist()
    forced = make_model(net, extern_data).forward(batch, ["output/factor"])["output/factor"]
    assert forced.values[0].tolist() == [4] * 4


def test_a_choice_among_frames_never_takes_padding():
    unit = {
        "scores": layer("reinterpret_data", "base:energy", set_axes={"f": "T"}),
        "output": layer("choice", "scores", beam_size=3, input_type="log_prob", length_normalization=False),
    }
    net = {
        "energy": layer("reduce", "data", mode="sum", axis="F"),
        "output": layer("rec", [], unit=unit, max_seq_len=1),
    }
    model = make_model(net, search=True)
    result = model.search(BATCH, ["output"])["output"]
    for row, length in enumerate(LENGTHS):
        energy = BATCH["data"][0][row, :length].sum(-1)
        assert result.values[row, : min(length, 3), 0].tolist() == np.argsort(-energy)[:3].tolist()
        assert (result.scores[row, length:] < -1e29).all()
        assert_row_equals(result, model.search(alone(BATCH, row), ["output"])["output"], row)


def test_split_batch_beam_pads_the_hypotheses_along_a_plain_axis():
    hypotheses = Dim(9, name="hypotheses")
    net = bigram_net({"end": layer("compare", "output", value=0)}, beam_size=9) | {
        "split": layer("split_batch_beam", "output", beam_dim=hypotheses),
        "sum": layer("reduce", "split", mode="sum", axis=hypotheses, is_output_layer=True),
    }
    results = make_model(net, search=True).search(BATCH, ["output", "sum"])
    assert len(set(results["output"].lengths[0])) > 1
    assert_close(results["sum"].values, results["output"].values.sum(1))
    assert_close(results["sum"].lengths, results["output"].lengths.max(1))


@pytest.mark.parametrize(
    ("layers", "choice", "words"),
    [
        ({}, {"cheating": True, "keep_beams": True}, "'cheating' cannot be combined with 'keep_beams'"),
        ({}, {"custom_score_combine": print, "prob_scale": 0.0}, "cannot be combined with 'prob_scale'"),
        ({}, {"target": ["classes", "classes"]}, "one source for each target"),
        (
            {"a": layer("choice", "frame", beam_size=3), "end": layer("compare", ["a", "output"])},
            {"keep_beams": True},
            "'output/output'.*multiple of the 3",
        ),
        ({"a": layer("choice_get_src_beams", "frame", is_output_layer=True)}, {}, "'output/a'.*depends on no choice"),
        (
            {"a": layer("decide_keep_beam", "output"), "end": layer("compare", "a", value=0)},
            {},
            "'output/a'.*only after the loop",
        ),
    ],
)
def test_errors(layers, choice, words):
    with pytest.raises(NetworkError, match=words):
        Network(bigram_net(layers, beam_size=4, **choice), EXTERN_DATA, search=True)
