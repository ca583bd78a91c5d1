"""In CI, a test can't stop running without anyone noticing."""

import os
import subprocess
import sys

import pytest

from tests.support.setup_folder import ROOT

TESTS = """
import pytest
def test_allowed(): pytest.skip("the real Sisyphus is absent: get it")
def test_in_its_body(): pytest.skip("sclite is not installed")
@pytest.mark.skipif(True, reason="no browser")
def test_by_a_mark(): pass
"""


@pytest.mark.slow
def test_a_skip_that_is_not_on_the_list_fails_in_ci(tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_module.py").write_text("import pytest; pytest.importorskip('no_such_library')")
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "--continue-on-collection-errors"]
    for ci, summary in (("true", "1 failed, 1 skipped, 2 errors"), ("", "4 skipped")):
        environment = os.environ | {"CI": ci, "PYTHONPATH": str(ROOT)}
        assert summary in subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
