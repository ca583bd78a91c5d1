import runpy

import pytest

from tests.conftest import ROOT

CASES = sorted(path.name for path in (ROOT.parent / "shared" / "conformance" / "cases").glob("*"))


@pytest.mark.slow
@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("case", CASES or ["any"])
def test_results_agree_with_those_recorded_from_returnn(shared, case, optimize):
    check = runpy.run_path(str(shared / "conformance" / "check.py"))["check"]
    check(shared / "conformance" / "cases" / case, optimize)
