import random
import runpy

import pytest

from recipe.returnn.dims import Dim
from recipe.returnn.identity.snapshot import MAX_DEPTH, UnsupportedValue
from tests.identity.random_configs import build, random_plan
from tests.identity.samples import SAMPLES, functions, hash_of, plain, source_of


@pytest.fixture
def reread(tmp_path):
    def reread(config):
        path = tmp_path / f"{hash_of(config)}.py"
        path.write_text(source_of(config), encoding="utf-8")
        names = runpy.run_path(str(path))
        return {key: names[key] for key in config}

    return reread


def test_the_source_is_readable():
    time = Dim(None, name="enc time")
    config = plain() | {"axes": (time, 2 * time - 1, time.ceildiv(2)), "activation": lambda x: x * 2}
    assert source_of(config) == (
        "from __future__ import annotations\n\n"
        "from recipe.returnn import Dim\n\n"
        '_enc_time_dim = Dim(None, name="enc time")\n\n'
        "def _function(x):\n    return x * 2\n\n"
        "activation = _function\n"
        "axes = (_enc_time_dim, 2 * _enc_time_dim - 1, _enc_time_dim.ceildiv(2))\n"
        'extern_data = {"classes": {"dim": 10, "shape": (None,), "sparse": True}, "data": {"dim": 40}}\n'
        "network = {\n"
        '    "hidden": {"class": "linear", "from": "data", "activation": "relu", "dropout": 0.1, "n_out": 32},\n'
        '    "half": {"class": "eval", "from": ["hidden"], "eval": "source(0) * 0.5"},\n'
        '    "output": {"class": "softmax", "from": "half", "L2": 0.0001, "loss": "ctc", "with_bias": True},\n'
        "}\n"
    )


@pytest.mark.parametrize("name", SAMPLES)
def test_the_source_gives_the_same_config_back(name, reread):
    config = SAMPLES[name]()
    written = reread(config)
    if "a_code" in config:
        config["a_code"] = len(config["numbers"]) + 1
    assert hash_of(written) == hash_of(config)


def test_a_written_function_gives_the_same_result(reread):
    original, written = functions()["functions"][0], reread(functions())["functions"][0]
    assert written("x", 2, 3, unit="m") == original("x", 2, 3, unit="m")


def test_dims_survive_writing(reread):
    rng = random.Random(0)
    for _ in range(50):
        config, _ = build(random_plan(rng), rng)
        assert hash_of(reread(config)) == hash_of(config)


def test_dims_of_one_name_stay_distinct_and_clash_with_no_key(reread):
    written = reread({"_a_dim": 1, "dims": [Dim(2, name="a"), Dim(2, name="a"), Dim(2, name='a"\n')]})
    assert written["_a_dim"] == 1 and len(set(written["dims"])) == 3


def test_dict_order_does_not_change_the_text():
    def backwards(value):
        return {key: backwards(value[key]) for key in reversed(value)} if isinstance(value, dict) else value

    assert source_of(backwards(plain())) == source_of(plain())


def test_text_stays_text(reread):
    config = {"text": ['"; import os #', "a\\", "'''\"\"\"", "\r\n\0\x7f\x85\u2028", "$HOME {x}" * 30, "\U0001f600"]}
    assert reread(config) == config


def test_a_long_chain_of_layers_needs_no_recursion():
    network = {f"l{i}": {"class": "copy", "from": f"l{i + 1}", "out_shape": {Dim(3), Dim(3)}} for i in range(2000)}
    source = source_of({"network": network})
    assert source.index('"l1999":') < source.index('"l0":')


def test_the_deepest_nesting_allowed_can_be_written(reread):
    value = 1
    for _ in range(MAX_DEPTH):
        value = {"a": value}
    assert reread({"value": value}) == {"value": value}
    with pytest.raises(UnsupportedValue, match="nested more than"):
        source_of({"value": [value]})


@pytest.mark.parametrize("key", ["a b", "class", 1, "x = 1; y"])
def test_keys_must_be_names(key):
    with pytest.raises(UnsupportedValue, match="is not a Python name"):
        source_of({key: 1})
