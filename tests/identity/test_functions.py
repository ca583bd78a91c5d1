import importlib
import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from recipe.returnn.identity.canonical import network_hash
from recipe.returnn.identity.snapshot import UnsupportedValue
from tests.identity.samples import hash_of, source_of
from tests.support.setup_folder import ROOT

ORIGINAL = """
import numpy as np
SCALE = 2
SIZES = {"a": 1, "b": 2}
UNUSED = 1

def twice(function):
    def wrapper(x):
        return 2 * function(x)
    return wrapper

@twice
def helper(x):
    return x + 1

def make(offset):
    def transform(x, power=SCALE + 1):
        y = helper(x) * SCALE  # scaled
        return float(np.abs(y)) ** power + offset + list(SIZES.values())[0]
    return transform

function = make(5)
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("helper(x) * SCALE", "helper(x) + SCALE"),
        ("x + 1", "x + 1.0"),
        ("2 * function", "3 * function"),
        ("@twice", ""),
        ("SCALE = 2", "SCALE = 3"),
        ("SCALE + 1", "SCALE + 2"),
        ("make(5)", "make(6)"),
        ("np.abs", "np.sign"),
        ("import numpy as", "import numpy.ma as"),
        ('"a": 1, "b": 2', '"b": 2, "a": 1'),
    ],
)
def test_editing_a_function_or_what_it_names_changes_the_hash(define, old, new):
    assert hash_of(define(ORIGINAL.replace(old, new))) != hash_of(define(ORIGINAL))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# scaled", "# another comment\n\n"),
        ("helper(x) * SCALE", "(helper( x )\n  * SCALE)"),
        ("def helper(x):", 'def helper(x: "int") -> int:\n    """A docstring."""'),
        ("UNUSED = 1", "UNUSED = 2\n\n\n"),
        ("transform", "renamed"),
        ("    ", "\t"),
    ],
)
def test_comments_and_layout_do_not(define, old, new):
    assert old in ORIGINAL
    edited = define(ORIGINAL.replace(old, new))
    assert hash_of(edited) == hash_of(define(ORIGINAL))
    assert define(source_of(edited))["function"](3) == edited["function"](3) == 4102


@pytest.mark.parametrize(
    "source",
    [
        "function = [lambda x: 1, lambda x: 2, lambda x: 3][1]",
        "function = (lambda a: lambda x: a)(2)",
        "function = [lambda x: None, lambda x: (lambda: x - 1)()][1]",
        "é = 'éé'; function = {'é': lambda x: len(é), 'b': lambda x: 0}['é']",
        "function = (lambda x: x  # so far\n  - 1)",
        "function = lambda x: (y := x - 1)",
        "def function(x): y = x; return y - 1",
        "def function(x):\n  @staticmethod\n  def inner(): return 2\n  return inner()",
        "if True:\n  def function(x):\n    return len('''\n ''')",
        "A = 0\ndef function(x):\n  return len(f'''{A}\n''')",
        "def function(x, *, k=[2]):\n  return [function for function in k][0]",
        "_function = 2\ndef function(x):\n  return _function",
        "def f(x):\n  return 2 if x == 0 else g(x - 1)\nfunction = g = f",
        "def function(x): return x and other(x)\ndef other(x): return 2 + function(0)",
        "import functools\nfunction = functools.partial(lambda x, d: next(iter(d.values())), d={'b': 2, 'a': 1})",
    ],
)
def test_a_written_function_does_what_the_original_does(define, source):
    original = define(source)
    written = define(source_of(original))
    assert written["function"](3) == original["function"](3) == 2
    assert hash_of(written) == hash_of(original)


def test_an_edited_file_is_read_again(tmp_path):
    hashes = set()
    for body in ("x + 1", "x + 22"):
        (tmp_path / "config.py").write_text(f"def get_network(x):\n    return {body}\n")
        hashes.add(hash_of({"get_network": runpy.run_path(str(tmp_path / "config.py"))["get_network"]}))
    assert len(hashes) == 2


def test_functions_of_the_users_modules_count_by_code(define, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def with_module(text, user="import my_helpers\ndef function(x):\n    return my_helpers.scale(x)"):
        (tmp_path / "my_helpers.py").write_text(text)
        importlib.invalidate_caches()
        try:
            config = define(user)
            return hash_of(config), source_of(config)
        finally:
            sys.modules.pop("my_helpers", None)

    original, source = with_module("def scale(x): return 2 * x")
    assert with_module("def scale(x): return 2 * x\nother = 1")[0] == original
    assert with_module("def scale(x): return 30 * x")[0] != original
    assert define(source)["function"](4) == 8
    with pytest.raises(UnsupportedValue, match="imports your module 'my_helpers'"):
        with_module("", "def function(x):\n    import my_helpers")


def test_keys_looked_up_with_typed_value_count(define):
    net = {"a": {"class": "eval", "eval": "self.network.get_config().typed_value('function')(source(0))"}}
    function = define("def function(x, config):\n    return x * config.typed_value('scale')")
    config = function | {"scale": 1, "other": 1}
    original = network_hash(net, {}, config=config)
    assert network_hash(net, {}, config=config | {"other": object()}) == original
    assert network_hash(net, {}, config=config | {"scale": 2}) != original
    assert network_hash(net, {}, config=config | define("def function(x, config):\n    return x")) != original


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("function = eval('lambda x: x')", "has no source text"),
        ("THING = object()\ndef function(): return THING", r"\['function'\]\['THING'\] is of type object"),
        ("def function():\n  global n\n  n += 1", "global n"),
        ("def make(n):\n  def f():\n    nonlocal n\n  return f\nfunction = make(1)", "nonlocal"),
        ("import functools\n@functools.singledispatch\ndef function(x): pass", "can't be hashed or written"),
    ],
)
def test_what_cannot_be_hashed_is_refused_by_name(define, source, message):
    with pytest.raises(UnsupportedValue, match=message) as error:
        hash_of(define(source))
    assert str(error.value).startswith("config['function']")


DESCRIBE = """
import json, runpy, sys
syntax = runpy.run_path(sys.argv[1])
file = syntax["_SourceFile"](open(sys.argv[2], encoding="utf-8").read())
codes = [file.describe(node) for _, nodes in sorted(file.definitions.items()) for node in nodes]
print(json.dumps([vars(code) for code in codes], default=sorted))
"""


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13"])
def test_code_reads_the_same_in_every_python(version):
    pythons = [*Path.home().glob(f".pyenv/versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    if pythons[0] is None:
        pytest.skip(f"this machine lacks Python {version}")
    arguments = [
        "-c",
        DESCRIBE,
        ROOT / "recipe/returnn/identity/syntax.py",
        ROOT / "tests/identity/samples.py",
    ]
    ours, theirs = (json.loads(subprocess.check_output([p, *arguments])) for p in (sys.executable, pythons[0]))
    assert theirs == ours and len(ours) > 10


def test_a_package_installed_outside_site_packages_counts_by_name(define, tmp_path, monkeypatch):
    (tmp_path / "some_library.py").write_text("def scale(x): return 2 * x")
    (tmp_path / "some_library-1.dist-info").mkdir()
    (tmp_path / "some_library-1.dist-info/RECORD").write_text("some_library.py,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    source = source_of(define("from some_library import scale as function"))
    assert source == "import some_library\n\nfunction = some_library.scale\n"


@pytest.mark.parametrize(
    ("header", "encoding", "newline"), [("", "utf-8-sig", "\r\n"), ("# coding: latin-1\n", "latin-1", "\n")]
)
def test_how_a_file_is_saved_does_not_count(define, tmp_path, header, encoding, newline):
    source = "def function(x):\n    return x + '''é\n'''\n"
    (tmp_path / "saved.py").write_text(header + source, encoding=encoding, newline=newline)
    saved = {"function": runpy.run_path(str(tmp_path / "saved.py"))["function"]}
    assert (hash_of(saved), source_of(saved)) == (hash_of(define(source)), source_of(define(source)))
