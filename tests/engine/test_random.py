"""The distributions that `random` and `rand_int` draw from, and when they draw anew."""

import numpy as np
import pytest
import tensorflow as tf

from recipe.returnn import Network, NetworkError, batch_dim
from recipe.returnn.backend import Model
from tests.support.networks import EXTERN_DATA, layer, make_batch

MANY = 20_000


def drawn(train=False, **net):
    return Model(Network(net, EXTERN_DATA)).forward(make_batch(), ["output"], train=train)["output"].values


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize(
    ("options", "mean", "stddev", "reach"),
    [
        ({"distribution": "uniform", "minval": 1, "maxval": 3}, 2, 1 / np.sqrt(3), 1),
        ({"distribution": "uniform", "bound": 3}, 0, np.sqrt(3), 3),
        ({"distribution": "uniform", "mean": -1, "stddev": 2}, -1, 2, 2 * np.sqrt(3)),
        ({"distribution": "normal", "mean": 1, "stddev": 2}, 1, 2, 12),
        ({"distribution": "truncated_normal", "stddev": 2}, 0, 2 * 0.8796, 4),
    ],
)
def test_distribution(options, mean, stddev, reach, static):
    values = drawn(output=layer("random", shape=[MANY], static=static, **options))
    assert values.mean() == pytest.approx(mean, abs=0.03 * stddev) and values.std() == pytest.approx(stddev, rel=0.02)
    assert np.abs(values - mean).max() <= reach + 1e-5


def test_integers_cover_their_range_evenly():
    values = drawn(output=layer("rand_int", shape=[MANY], minval=-1, maxval=4))
    np.testing.assert_allclose(np.bincount(values + 1) / MANY, [0.2] * 5, atol=0.01)
    # Net dicts take a remainder of a wide range, so its last digits must be random too.
    values = drawn(output=layer("rand_int", shape=[MANY], maxval=2**30))
    np.testing.assert_allclose(np.bincount(values % 4) / MANY, [0.25] * 4, atol=0.01)


def test_sequences_get_numbers_of_their_own_only_in_training():
    noise = layer("random", shape=[batch_dim, 5], distribution="normal")
    assert [len(np.unique(drawn(train, output=noise), axis=0)) for train in (False, True)] == [1, 4]


@pytest.mark.parametrize(("options", "count"), [({}, 3), ({"static": True}, 1)])
def test_each_training_step_draws_anew_unless_static(options, count):
    net = {"noise": layer("random", shape=[batch_dim], distribution="normal", loss="as_is", **options)}
    model = Model(Network(net, EXTERN_DATA))
    feed = tf.nest.map_structure(tf.constant, model.feed(make_batch(), ["data"]))
    steps = [tf.constant(step, tf.int64) for step in (0, 1, 2, 0)]
    assert len({float(model.evaluate(feed, train=True, step=step).losses["noise"]) for step in steps}) == count


@pytest.mark.parametrize(("seeds", "same"), [((1, 1), True), ((1, 2), False), ((None, None), False)])
def test_layers_with_one_seed_draw_the_same(seeds, same):
    a, b = (layer("rand_int", shape=[50], maxval=100, seed=seed) for seed in seeds)
    assert drawn(a=a, b=b, output=layer("compare", ["a", "b"])).all() == same


def test_a_seed_draws_the_same_as_a_list_and_as_a_tuple():
    seeds = [1, 2], (1, 2), [2, 1]
    a, b, c = (drawn(output=layer("random", shape=[4], distribution="normal", seed=seed)).tolist() for seed in seeds)
    assert a == b != c


@pytest.mark.parametrize(
    "options",
    [
        {"distribution": "uniform"},
        {"distribution": "uniform", "bound": 1, "maxval": 2},
        {"distribution": "normal", "maxval": 2},
        {"distribution": "normal", "dtype": "int32"},
        {"distribution": "truncated_normal", "maxval": 3},
    ],
)
def test_a_distribution_takes_only_its_own_options(options):
    with pytest.raises(NetworkError, match="layer 'output': the distribution"):
        Network({"output": layer("random", shape=[2], **options)}, EXTERN_DATA)
