import copy
import json
import os
import pickle
import random
import subprocess
import sys
from collections import defaultdict
from fractions import Fraction

import numpy as np
import pytest

from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.identity.canonical import canonical_form, network_hash
from recipe.returnn.identity.snapshot import CodeWrapper, UnsupportedValue, snapshot
from tests.identity.random_configs import PLACES, SIZES, build, random_plan
from tests.identity.samples import SAMPLES, fingerprints, hash_of, plain
from tests.support.setup_folder import ROOT

# Users' job ids depend on these. Never update them.
GOLDEN = {
    "plain": "f8b30277048c54da",
    "dims": "3da2144f27350bea",
    "functions": "bac432126e4437e6",
    "values": "251a127f2d2474f2",
}


def test_golden_hashes():
    assert {name: hash_of(make())[:16] for name, make in SAMPLES.items()} == GOLDEN
    assert network_hash(plain()["network"], plain()["extern_data"])[:16] == "ce42c0994f183c3a"


@pytest.mark.parametrize("seed", ["1", "2"])
def test_hash_and_source_are_the_same_in_another_process(seed):
    command = [sys.executable, "-m", "tests.identity.samples"]
    printed = subprocess.check_output(command, cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": seed})
    assert json.loads(printed) == fingerprints()


@pytest.mark.parametrize("name", SAMPLES)
def test_copies_of_a_snapshot_keep_the_hash(name):
    frozen = snapshot(SAMPLES[name](), "config")
    assert {hash_of(pickle.loads(pickle.dumps(frozen)))[:16], hash_of(copy.deepcopy(frozen))[:16]} == {GOLDEN[name]}


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ({1: "a", 2: "b"}, {2: "b", 1: "a"}),
        (defaultdict(list, a=1), {"a": 1}),
        ([1, [2]], (1, (2,))),
        ({1, 2}, frozenset({2, 1})),
        (np.float64(0.1), 0.1),
        (np.int32(3), 3),
        (np.arange(6, dtype=">i4").reshape(2, 3), np.asfortranarray(np.arange(6, dtype="<i4").reshape(2, 3))),
        (np.array([np.nan]), -np.array([np.nan])),
        (CodeWrapper("max(1,2)"), CodeWrapper(" max( 1, 2 )  # two")),
        ({"class": "eval", "eval": "source(0)+1"}, {"class": "eval", "eval": "(source(0) + 1)  # one more"}),
    ],
)
def test_what_does_not_count(left, right):
    assert hash_of({"key": left}) == hash_of({"key": right})


def test_what_counts():
    zeros = [np.zeros(2), np.zeros(2, np.float32), np.zeros((1, 2)), np.zeros(2, np.int64), np.ones(2), [0.0, 0.0]]
    code = ["1 + 2", CodeWrapper("1 + 2"), CodeWrapper("2 + 1"), {"$set": [1]}, {1}, [1], [[1]], {1: 1}, {"1": 1}]
    dims = [Dim(None), Dim(1), batch_dim, Dim.automatic("x", 1), Dim.automatic("y", 1), Dim(None) + 1, Dim(2) // 2]
    values = [1, 1.0, True, "1", b"1", None, "None", 0.1, 0.1 + 2e-17, [], {}, set(), *zeros, *code, *dims]
    assert len({hash_of({"key": value}) for value in values}) == len(values)


def test_each_argument_of_a_network_counts():
    net, data = plain()["network"], plain()["extern_data"]
    variants = [(net, data), ({}, data), (net, {}), (net, data, "data"), (net, data, "classes", 1)]
    assert len({network_hash(*arguments) for arguments in variants}) == len(variants)


def test_the_place_of_a_vocabulary_is_no_part_of_the_network():
    hashes = {network_hash({}, {"classes": {"dim": 3, "vocab": {"vocab_file": path}}}) for path in ("/a/v", "/b/v")}
    assert hashes == {network_hash({}, {"classes": {"dim": 3}})}


def test_derived_dims_count_by_their_arithmetic():
    time = Dim(None)
    assert hash_of({"a": [time, time + time - 1]}) == hash_of({"a": [time, 2 * time - 1]})
    assert hash_of({"a": [time, 2 * time - 1]}) != hash_of({"a": [time, 2 * Dim(None) - 1]})
    assert hash_of({"a": time // 2}) != hash_of({"a": time.ceildiv(2)})


def test_stag_names_stand_for_the_users_dims():
    def config(first, second, axis):
        return {"dims": [Dim(None, name=first), Dim(None, name=second)], "axis": axis}

    original = hash_of(config("time", "dec_time", "stag:time"))
    assert hash_of(config("a", "b", "stag:A")) == hash_of(config("frames", "b", "stag:fra")) == original
    assert hash_of(config("dec_time", "time", "stag:time")) != original
    assert hash_of(config("a", "b", "stag:conv1")) != hash_of(config("a", "b", "stag:conv2"))
    assert hash_of(config("a", "b", "stag-single:0:a")) != hash_of(config("b", "a", "stag-single:0:a"))
    assert hash_of(config("a", "b", "stag-single:0:a")) != hash_of(config("a", "b", "stag-single:1:a"))


@pytest.mark.slow
def test_names_and_making_of_dims_never_count():
    rng = random.Random(0)
    for _ in range(300):
        plan = random_plan(rng)
        assert len({hash_of(build(plan, rng)[0]) for _ in range(4)}) == 1, plan


def test_which_dims_are_shared_always_counts():
    rng, checked = random.Random(1), 0
    for _ in range(200):
        plan = random_plan(rng)
        config, dims = build(plan, rng)
        index = rng.randrange(len(plan))
        kind, (first, *others) = plan[index]
        rest = {name: value for name, value in config.items() if name != f"layer{index}"}
        is_shared = dims[first].name in repr(rest)
        changed = config | {f"layer{index}": PLACES[kind](Dim(SIZES[first]), *(dims[j] for j in others))}
        assert (hash_of(changed) != hash_of(config)) == is_shared, plan
        checked += is_shared
    assert checked > 50


def test_every_option_counts():
    network = plain()["network"]
    hashes = [hash_of(network)]
    for name, layer in network.items():
        for option, value in layer.items():
            hashes.append(hash_of(network | {name: layer | {option: value * 2}}))
            hashes.append(hash_of(network | {name: {key: item for key, item in layer.items() if key != option}}))
    assert len(set(hashes)) == len(hashes)


def test_the_form_has_the_shape_of_the_config():
    form = canonical_form(snapshot({"network": {"a": {"n_out": 3, "out_dim": Dim(3)}}}, "config"))
    assert form == {"network": {"a": {"n_out": 3, "out_dim": {"$dim": "dim0[3]"}}}}


@pytest.mark.parametrize(
    ("value", "what"),
    [(object(), "object"), (Fraction(1), "Fraction"), (np.array([None]), "NumPy"), (iter([]), "list_iterator")],
)
def test_other_values_are_refused_by_name(value, what):
    with pytest.raises(UnsupportedValue, match=rf"^network\['a'\]\['option'\]\[1\] is .*{what}"):
        network_hash({"a": {"option": [0, value]}}, {})


def test_a_value_that_contains_itself_is_refused():
    layer = {}
    layer["unit"] = layer
    with pytest.raises(UnsupportedValue, match=r"network\['a'\].* contains itself"):
        network_hash({"a": layer}, {})


def test_code_that_is_no_expression_is_refused():
    with pytest.raises(UnsupportedValue, match="not a Python expression"):
        CodeWrapper("x = 1")
