import logging
import runpy
from functools import partial

import pytest

from recipe.returnn.backend import Model
from tests.conftest import ROOT

CASES = sorted(path.name for path in (ROOT.parent / "shared" / "conformance" / "cases").glob("*"))


@pytest.mark.slow
@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("case", CASES or ["any"])
def test_results_agree_with_those_recorded_from_returnn(shared, case, optimize):
    check = runpy.run_path(str(shared / "conformance" / "check.py"))["check"]
    check(shared / "conformance" / "cases" / case, optimize)


@pytest.mark.slow
@pytest.mark.parametrize("case", [case for case in CASES if "search" not in case] or ["any"])
def test_they_agree_when_compiled(shared, case, caplog):
    caplog.set_level(logging.INFO, "recipe.returnn")
    check = runpy.run_path(str(shared / "conformance" / "check.py"))["check"]
    check.__globals__["Model"] = partial(Model, compile=True)
    check(shared / "conformance" / "cases" / case, True)
    assert "Compiled the" in caplog.text and "op by op" not in caplog.text
