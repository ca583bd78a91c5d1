"""What the released manual and configs name is still there, and takes the calls that it took."""

import inspect
import re

import pytest

from tests.release.setups import HERE, Setup
from tests.release.signatures import breaks

FLAGS = {
    "boulder check": [],
    "boulder clean": ["--remove"],
    "boulder convert": [],
    "boulder diff": [],
    "boulder init": [],
    "boulder logs": ["-f"],
    "boulder run": ["--profile"],
    "boulder status": [],
    "boulder transcribe": ["--device", "--format", "--max-seconds", "--word-times"],
    "sis manager": ["-cio", "-co", "-io", "-r"],
    "sis worker": [],
}


@pytest.fixture(scope="module")
def setup(tmp_path_factory):
    return Setup(tmp_path_factory.mktemp("names") / "setup")


@pytest.mark.slow
def test_each_name_can_be_the_first_import_and_takes_the_released_calls(setup):
    problems = setup.run("python", HERE / "check_names.py", HERE / "names.txt")
    assert not problems, problems


@pytest.mark.parametrize(
    ("present", "is_broken"),
    [
        (lambda a, b=1, new=0, *, c=2, d=3: None, False),
        (lambda a, b=1, c=2: None, False),
        (lambda a, b=1: None, True),
        (lambda b=1, a=0, *, c=2: None, True),
        (lambda x, b=1, *, c=2: None, True),
        (lambda a, b=5, *, c=2: None, True),
        (lambda a, b, *, c=2: None, True),
        (lambda a, *, b=1, c=2: None, True),
        (lambda a, b=1, *, c=2, d: None, True),
    ],
)
def test_only_a_change_that_breaks_a_call_counts(present, is_broken):
    released = inspect.signature(lambda a, b=1, *, c=2: None)
    assert any(breaks(released, inspect.signature(present))) == is_broken


def test_layer_classes_units_and_losses_keep_their_options_and_defaults(setup):
    released = set((HERE / "layers.txt").read_text(encoding="utf-8").splitlines())
    assert released and not released - set(setup.run("python", HERE / "layer_options.py").splitlines())


@pytest.mark.parametrize("command", FLAGS)
def test_commands_keep_their_flags(setup, command):
    assert set(FLAGS[command]) <= set(re.findall(r"-[-\w]+", setup.run(*command.split(), "--help")))
