"""The same experiment has the same hashes and written config everywhere, and another one has others."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from recipe.returnn import Dim, Network, batch_dim
from recipe.returnn.identity.canonical import network_hash
from tests.engine.layer_cases import CASES
from tests.identity.experiment import make_values
from tests.support.networks import EXTERN_DATA
from tests.support.setup_folder import ROOT

# Users' work folders are found by these. Never update them.
PINNED = [
    "adaeee8daf9e121e",
    "tasks/training/ReturnnTrainingJob.7rvn2S4P63jx",
    "tasks/search/ReturnnSearchJobV2.FjtMN2UlQ3fY",
]


@pytest.fixture(scope="module")
def describe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("setup")

    def describe(python=sys.executable, seed=0, prefix=""):
        environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONHASHSEED": str(seed), "SIS_MANAGER": "embedded"}
        command = [python, "-B", ROOT / "tests/identity/experiment.py", str(seed), prefix]
        return json.loads(subprocess.check_output(command, cwd=folder, env=environment))

    return describe


@pytest.fixture(scope="module")
def reference(describe):
    return describe()


def test_the_hashes_are_those_of_earlier_releases(reference):
    assert reference["hashes"] == PINNED
    values = make_values("")
    assert Network(values["network"], values["extern_data"]).hash.startswith(PINNED[0])


@pytest.mark.parametrize("seed", [1, 2])
def test_process_hash_seed_dict_order_and_what_was_built_before_change_nothing(describe, reference, seed):
    assert describe(seed=seed) == reference


def test_names_of_dims_change_only_those_names_in_the_written_config(describe, reference):
    renamed = describe(prefix="my_own_")
    assert renamed["hashes"] == reference["hashes"]
    texts = [bytes.fromhex(each["written"]).decode() for each in (renamed, reference)]
    assert "my_own_" in texts[0]
    words = ["".join(text.replace("my_own_", "").replace(",", "").split()) for text in texts]  # lines break elsewhere
    assert words[0] == words[1]


@pytest.mark.slow
@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13"])
def test_the_version_of_python_changes_nothing(describe, reference, version):
    candidates = [*Path.home().glob(f".pyenv/versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    working = (p for p in candidates if p and subprocess.run([p, "-V"], capture_output=True).returncode == 0)
    if (python := next(working, None)) is None:
        pytest.skip(f"this machine lacks Python {version}")
    assert describe(python, seed=3) == reference


def mutations(value):
    """Copies with one change, at any depth: a value edited, or an item removed or added."""
    if isinstance(value, dict):
        yield value | {"added": None}
        for key, item in value.items():
            yield {other: value[other] for other in value if other != key}
            yield from (value | {key: changed} for changed in mutations(item))
    elif isinstance(value, list | tuple):
        yield [*value, 0]
        for index, item in enumerate(value):
            yield from ([*value[:index], changed, *value[index + 1 :]] for changed in mutations(item))
        if repr(list(value)) != repr(list(value)[::-1]):
            yield list(value)[::-1]
    elif isinstance(value, set):
        yield from (value - {item} for item in value)
    elif isinstance(value, bool):
        yield not value
    elif isinstance(value, int | float):
        yield from (value + 1, value + 1e-9) if abs(value) < 1e6 else [0]
    elif isinstance(value, Dim):
        yield value + 1
    else:
        yield f"{value}_" if isinstance(value, str) else "another"


@pytest.mark.parametrize("name", CASES)
def test_every_mutation_of_an_option_of_every_layer_class_changes_the_hash(name):
    case = CASES[name]
    net = {"y": case} if "class" in case else case
    hashes = [network_hash(each, EXTERN_DATA) for each in (net, *mutations(net))]
    assert len(set(hashes)) == len(hashes) > 4


def replacements(value, dims):
    """Copies in which one use of a dim is of another dim of that size."""
    if isinstance(value, Dim) and value != batch_dim:
        yield from (dim for dim in [*dims, Dim(value.size)] if dim.size == value.size and dim != value)
    elif isinstance(value, dict):
        yield from (value | {key: new} for key in value for new in replacements(value[key], dims))
    elif isinstance(value, list):
        yield from ([*value[:i], x, *value[i + 1 :]] for i, item in enumerate(value) for x in replacements(item, dims))
    elif isinstance(value, set):
        yield from (value - {item} | {new} for item in value for new in replacements(item, dims))


def test_every_change_in_which_dims_are_shared_changes_the_hash():
    values = make_values("")
    network, inputs = values["network"], values["extern_data"]
    network["a"]["in_dim"] = inputs["data"]["dim_tags"][2]  # so that every dim has a second use
    variants = list(replacements({"net_dict": network, "extern_data": inputs}, [network[x]["out_dim"] for x in "ab"]))
    assert len(variants) == 14
    assert network_hash(network, inputs) not in {network_hash(**variant) for variant in variants}
