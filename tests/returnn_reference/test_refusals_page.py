"""The manual's list of refusals is what the engine does, and leaves none out."""

import ast
import re

import pytest

from tests.conftest import ROOT
from tests.returnn_reference.refusals import BY_VALUE, error_of, page


def test_the_page_is_what_the_engine_does():
    written = (ROOT / "docs/refusals.md").read_text()
    assert written == page() + "\n", "run: python -m tests.returnn_reference.refusals > docs/refusals.md"


@pytest.mark.parametrize("what", BY_VALUE)
def test_what_the_page_lists_is_refused(what):
    assert error_of(BY_VALUE[what])


def texts_in(path):
    """The strings of a source file, and the fixed parts of its f-strings, but not its docstrings."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    return [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str) and n not in docstrings]


def test_every_error_that_declines_a_feature_is_on_the_page():
    folders = [ROOT / "recipe/returnn" / name for name in ("dims", "graph", "netdict", "layers")]
    texts = {text for folder in folders for path in folder.rglob("*.py") for text in texts_in(path)}
    refusals = {text for text in texts if re.search("(?<!wrong or )not supported|along the batch dim", text)}
    errors = [error_of(case) for case in BY_VALUE.values()]
    assert len(refusals) > 4
    assert [text for text in refusals if not any(text in error for error in errors)] == []
