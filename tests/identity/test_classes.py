"""The user's own classes and instances in hashes, in written configs and in `Frozen`."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from recipe.base.errors import ConfigError
from recipe.base.options import parse_options
from recipe.returnn.identity.canonical import readable_form
from recipe.returnn.identity.diff.difference import differences
from recipe.returnn.identity.frozen import Frozen
from recipe.returnn.identity.snapshot import UnsupportedValue, snapshot
from recipe.workflow import sis_hash_helper, tk
from tests.identity import own_classes
from tests.identity.samples import hash_of, source_of
from tests.support.setup_folder import ROOT

ORIGINAL = Path(own_classes.__file__).read_text()
FINGERPRINT = """
from tests.identity.experiment import stand_in_for_missing_libraries
stand_in_for_missing_libraries()
from tests.identity.own_classes import function
from tests.identity.samples import hash_of, source_of
exec(source := source_of({"function": function}), written := {})
print(hash_of({"function": function}), source, written["function"]())
"""


def test_the_written_classes_do_what_the_originals_do(define):
    original = define(ORIGINAL)
    assert original["function"]()[0] == (116, 19, True, True, "open")
    assert define(source_of(original))["function"]() == original["function"]()


def test_neither_use_nor_a_snapshot_nor_a_pickle_changes_the_hash(define):
    config = define(ORIGINAL)
    before = hash_of(config)
    config["function"]()
    assert hash_of(config) == hash_of(pickle.loads(pickle.dumps(snapshot(config, "config")))) == before


@pytest.mark.parametrize(
    ("old", "new", "explanation"),
    [
        ("factor = 2", "factor = 3", "class Base.factor: 2 -> 3"),
        ("self.factor * x", "self.factor / x", "class Base.scale, its code: `return self.factor * x"),
        ("OFFSET = 3", "OFFSET = 4", "Derived object._Base__start: 3 -> 4"),
        ("size = 4", "size = 5", "class Inner.size: 4 -> 5"),
        ("self.__start = value", "self.__start = -value", "class Base.start, its code"),
        ('{"b": 10}', '{"b": 11}', "class Derived.table, its code"),
        ("return x * x", "return x + x", "class Derived.square, its code"),
        ("(Base, Scaler)", "(Base)", "class Derived, its bases"),
        ("Partner(None)", "Partner(0)", "Partner object, its attributes"),
        ('FAST = "fast"', 'FAST = "quick"', "class Mode.FAST: 'fast' -> 'quick'"),
        ("y: int = 5", "y: int = 6", "class Point, its bases"),
        ("size: Count = 25", "size: int = 25", "class Window.__annotations__['size']"),
        ("[1, 2]", "[2, 1]", "class Settings.sizes"),
        ("frozen=True, ", "frozen=True, order=True, ", "class Window, its options"),
        ("Point(1), Window(40)", "Point(1), Window(41)", "function, value of WIDE"),
        ("n != 0 and", "n > 0 and", "value of is_odd, its code"),
    ],
)
def test_an_edit_changes_the_hash_and_is_explained(define, old, new, explanation):
    assert old in ORIGINAL
    forms, hashes = [], set()
    for source in (ORIGINAL, ORIGINAL.replace(old, new)):
        config = define(source)
        forms.append(readable_form(snapshot(config, "config")))
        hashes.add(hash_of(config))
    assert len(hashes) == 2
    assert explanation in "\n".join(map(str, differences(*forms)))


def test_comments_docstrings_and_methods_annotations_do_not_count(define):
    edited = ORIGINAL.replace("A docstring.", "Another.").replace("# a private name", "\n")
    edited = edited.replace("def scale(self, x):\n", "def scale(self, x: int) -> int:\n        'Scales.'\n")
    assert hash_of(define(edited)) == hash_of(define(ORIGINAL))


@pytest.mark.slow
@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13"])
def test_the_hash_is_the_same_in_every_python(version):
    python = next(Path.home().glob(f".pyenv/versions/{version}.*/bin/python"), None)
    if python is None:
        pytest.skip(f"this machine lacks Python {version}")
    command, environment = ["-Bc", FINGERPRINT], {"PYTHONPATH": str(ROOT), "SIS_MANAGER": "embedded"}
    ours, theirs = (
        subprocess.check_output([p, *command], env=environment, text=True) for p in (sys.executable, python)
    )
    assert ours == theirs


def test_sharing_an_instance_counts_unless_it_is_frozen():
    def hashes(make):
        one = make()
        return {hash_of({"pair": [one, one]}), hash_of({"pair": [one, make()]})}

    assert len(hashes(lambda: own_classes.Partner(1))) == 2
    assert len(hashes(own_classes.Window)) == 1


def test_a_rebuilt_dataclass_still_checks_options():
    settings = Frozen(own_classes.Settings).thaw()
    assert parse_options(settings, {"name": "a", "window": {"size": 3}}).window.size == 3
    with pytest.raises(ConfigError, match="size must be"):
        parse_options(settings, {"name": "a", "window": {"size": 0}})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "class Meta(type): pass\nclass function(metaclass=Meta): pass",
            "class function, which has the metaclass Meta",
        ),
        ("class function:\n  def __init_subclass__(cls): pass", "defines __init_subclass__"),
        ("import threading\nclass function:\n  lock = threading.Lock()", r"\['lock'\] is of type lock"),
        ("class A: pass\nfunction = A()\nfunction.rows = iter([])", r"\['rows'\] is of type list_iterator"),
        ("class A(list): pass\nfunction = A([1])", "of type A, which is a kind of list or dict"),
        ("class function:\n  def f(self):\n    global n", r"\['f'\] is the function f, which declares `global n`"),
    ],
)
def test_what_cannot_be_shipped_is_refused_by_name(define, source, message):
    with pytest.raises(UnsupportedValue, match=message):
        hash_of(define(source))


def test_frozen_keeps_the_value_as_it_was(define):
    source = "class A:\n  def __call__(self): return {} * self.k\nfunction = A()\nfunction.k = 2"
    value = define(source.format(3))["function"]
    frozen = Frozen(value)
    value.k = 5
    shipped = pickle.loads(pickle.dumps(copy.deepcopy(frozen)))
    assert shipped.thaw()() == Frozen([frozen]).thaw()[0].thaw()() == 6
    others = [Frozen(value), Frozen(define(source.format(4))["function"])]
    assert sis_hash_helper(frozen) == sis_hash_helper(shipped) not in map(sis_hash_helper, others)


def test_paths_in_frozen_are_inputs_and_stay_paths():
    path = tk.Path("/data/table")
    frozen = Frozen(own_classes.Partner(path))
    assert frozen.__sis_state__() == [path]
    assert frozen.thaw().owner.get_path() == "/data/table"
    assert sis_hash_helper(frozen) != sis_hash_helper(Frozen(own_classes.Partner(tk.Path("/data/other"))))


class Chain:
    def __init__(self, steps):
        self.steps = steps


def test_an_objects_dicts_keep_their_order_even_if_they_look_like_net_dicts():
    window, fft = {"window": {"class": "hann"}}, {"fft": {"class": "real"}}
    first, second = Frozen(Chain(window | fft)), Frozen(Chain(fft | window))
    assert list(first.thaw().steps) == ["window", "fft"]
    assert first._sis_hash() != second._sis_hash()
