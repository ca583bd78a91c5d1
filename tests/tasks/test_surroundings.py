"""Code that reads environment variables, files, the clock or random numbers."""

import copy
import os
import random
import runpy
import time
from os import environ as variables
from os import getenv

import pytest

from recipe.returnn.identity.frozen import Frozen
from recipe.returnn.identity.nodes import UnsupportedValue
from recipe.tasks.config import CodeWrapper, ReturnnConfig
from recipe.workflow import sis_hash_helper

NAME = "MY_FACTOR"


class Scaler:
    def factor(self):
        return os.environ.get("MY_FACTOR")


def from_file(folder, text):
    (folder / "old.config").write_text(f"import os\n{text}\n")
    return ReturnnConfig.from_file(folder / "old.config")


def identities(monkeypatch, make):
    found = set()
    for value in ("1", "2"):
        monkeypatch.setenv(NAME, value)
        found.add(sis_hash_helper(make()))
    return found


@pytest.mark.parametrize(
    "make",
    [
        lambda _: ReturnnConfig({"f": lambda: os.environ["MY_FACTOR"]}),
        lambda _: ReturnnConfig({"f": lambda: getenv(NAME, "1")}),
        lambda _: ReturnnConfig({"f": lambda: "MY_FACTOR" in variables}),
        lambda _: ReturnnConfig({"f": lambda: os.path.expandvars("/${MY_FACTOR}/x")}),
        lambda _: ReturnnConfig({"f": Scaler()}),
        lambda _: ReturnnConfig({"f": CodeWrapper("e['MY_FACTOR']")}, python_prolog="from os import environ as e"),
        lambda _: ReturnnConfig({}, python_prolog="import os\nf = os.getenv('MY_FACTOR')"),
        lambda _: ReturnnConfig({"network": {"a": {"class": "eval", "eval": "__import__('os').getenv('MY_FACTOR')"}}}),
        lambda folder: from_file(folder, "x = os.environ['MY_FACTOR']\nlearning_rate = float(x)\nlog = x"),
        lambda _: Frozen(Scaler),
    ],
)
def test_a_variable_counts(monkeypatch, tmp_path, make):
    assert len(identities(monkeypatch, lambda: make(tmp_path))) == 2


@pytest.mark.parametrize(
    "make",
    [
        lambda _: ReturnnConfig({}, {"log": CodeWrapper("os.environ['MY_FACTOR']")}, python_prolog="import os"),
        lambda folder: from_file(folder, "x = os.environ['MY_FACTOR']\nlog = x + '.log'"),
        lambda folder: from_file(folder, "if os.getenv('MY_FACTOR'):\n    device = 'cpu'"),
    ],
)
def test_a_variable_that_only_serves_unhashed_keys_does_not(monkeypatch, tmp_path, make):
    assert len(identities(monkeypatch, lambda: make(tmp_path))) == 1


def test_the_worker_sees_the_value_that_was_hashed(monkeypatch, tmp_path):
    monkeypatch.setenv(NAME, "1")
    config = copy.deepcopy(ReturnnConfig({"f": lambda: (os.environ["MY_FACTOR"], os.environ["HF_TOKEN"])}))
    monkeypatch.setenv(NAME, "2")
    monkeypatch.setenv("HF_TOKEN", "the worker's own")
    config.updated({"other": 1}).write(tmp_path / "config")
    assert runpy.run_path(str(tmp_path / "config"))["f"]() == ("1", "the worker's own")


@pytest.mark.parametrize("value", [lambda name: os.environ[name], lambda: dict(variables), [getenv]])
def test_variables_of_unknown_names_are_refused(value):
    with pytest.raises(UnsupportedValue, match="names are not written out"):
        sis_hash_helper(ReturnnConfig({"f": value}))


def test_a_file_that_a_function_reads_counts_by_its_content(tmp_path, monkeypatch):
    table, found = tmp_path / "table", set()
    for content in ("1", "22"):
        table.write_text(content)
        config = ReturnnConfig({"f": lambda: table.read_text()})
        found.add(sis_hash_helper(config))
    assert len(found) == 2 and [path.get_path() for path in config.__sis_state__()] == [str(table)]


@pytest.mark.parametrize("function", [lambda: time.time(), lambda: random.random()])
def test_the_clock_and_unseeded_random_numbers_get_a_warning(function):
    with pytest.warns(UserWarning, match="does not determine its result"):
        sis_hash_helper(ReturnnConfig({"f": function}))
