"""Code that reads environment variables, files, the clock or random numbers."""

import copy
import os
import random
import runpy
import subprocess
import time
from dataclasses import dataclass
from os import environ as variables
from os import getenv
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from recipe.returnn.identity.frozen import Frozen
from recipe.returnn.identity.nodes import UnsupportedValue
from recipe.tasks.config import CodeWrapper, ReturnnConfig
from recipe.workflow import sis_hash_helper

NAME, PREFIX = "MY_FACTOR", "MY"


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
        lambda _: Frozen(lambda: os.environ[f"{PREFIX}_FACTOR"]),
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


def test_a_label_is_no_credential(monkeypatch):
    before = sis_hash_helper(Frozen(read := lambda: os.getenv("ASR_BLANK_TOKEN")))
    monkeypatch.setenv("ASR_BLANK_TOKEN", "_")
    assert sis_hash_helper(Frozen(read)) != before


def run_in_plain_locale():
    inherited = os.environ.copy()
    inherited["LC_ALL"] = "C"
    return subprocess.check_output(["echo", "a"], env=inherited)


def read_from_a_copy():
    inherited = os.environ.copy()
    return subprocess.check_output(["echo", inherited["MY_FACTOR"]], env=inherited)


@pytest.mark.parametrize("run", [run_in_plain_locale, lambda: subprocess.check_output(["echo", "a"], env=os.environ)])
def test_the_environment_may_be_passed_on_to_a_child_process(run):
    assert Frozen(run).thaw()() == b"a\n"


@pytest.mark.parametrize("value", [lambda name: os.environ[name], lambda: dict(variables), [getenv], read_from_a_copy])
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


@dataclass(frozen=True)
class Normalizer:
    means: str | Path

    def extract(self, samples):
        return samples - np.loadtxt(self.means)


def eval_layer(path):
    return ReturnnConfig({"network": {"a": {"class": "eval", "eval": f"source(0) * numpy.loadtxt({str(path)!r})"}}})


def through_a_module(path):
    paths = SimpleNamespace(MEANS=path)
    return Frozen(lambda: paths.MEANS.read_text())


@pytest.mark.parametrize(
    "make",
    [
        lambda folder: Frozen(Normalizer(f"{folder}/means")),
        lambda folder: Frozen(Normalizer(folder / "means")),
        lambda folder: Frozen(lambda: (folder / "means").read_text()),
        lambda folder: Frozen(lambda: np.loadtxt(os.path.join(folder, "means"))),
        lambda folder: Frozen(lambda: np.loadtxt(f"{folder}/means")),
        lambda folder: Frozen(lambda: np.loadtxt(str(folder) + "/means")),
        lambda folder: through_a_module(folder / "means"),
        lambda folder: eval_layer(folder / "means"),
    ],
)
def test_a_file_counts_however_its_name_is_put_together(tmp_path, make):
    found = set()
    for content in ("1", "22"):
        (tmp_path / "means").write_text(content)
        found.add(sis_hash_helper(make(tmp_path)))
    assert len(found) == 2


@pytest.mark.parametrize("function", [lambda: time.time(), lambda: random.random()])
def test_the_clock_and_unseeded_random_numbers_get_a_warning(function):
    with pytest.warns(UserWarning, match="does not determine its result"):
        sis_hash_helper(ReturnnConfig({"f": function}))
