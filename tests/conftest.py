import os

import pytest

from tests.support.setup_folder import ROOT, real_sisyphus

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# Tests run side by side, and threads within an op would only spin against each other.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
# Tests run what they compile only a few times, so optimising the machine code would not pay.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ.setdefault("TF_NUM_INTEROP_THREADS", "2")  # Two shares of a batch wait for each other.

# In CI nobody reads the list of skips, so a skip whose reason has none of these phrases fails.
ALLOWED_SKIPS = (
    "the real Sisyphus is absent",  # It is not on PyPI, like the next two.
    "i6_core is absent",
    "returnn_common is absent",
    "the reference material",
    "this machine has a GPU",
    "this machine lacks Python",
)
# Slurm, a small disk and a network namespace need root.
ALLOWED_WITHOUT_ROOT = ("no Slurm can be started here", "unshare", "network namespace")


def pytest_collection_modifyitems(items):
    """The managers' tests mostly wait, so they start first and others run meanwhile."""
    items.sort(key=lambda item: item.path.parent.name != "workflow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _failing_unlisted_skips((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failing_unlisted_skips((yield))


def _failing_unlisted_skips(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        reason, allowed = report.longrepr[2], ALLOWED_SKIPS + (ALLOWED_WITHOUT_ROOT if os.geteuid() else ())
        if not any(phrase in reason for phrase in allowed):
            report.outcome, report.longrepr = "failed", f"This skip is not on the list in tests/conftest.py. {reason}"
    return report


@pytest.fixture(scope="session")
def shared():
    """The folder of reference material beside the checkout."""
    folder = ROOT.parent / "shared"
    if not (folder / "conformance").is_dir():
        pytest.skip("the reference material (a folder named shared beside the checkout) is absent")
    return folder


@pytest.fixture
def real():
    """The environment that makes `sis` hand over."""
    if not real_sisyphus():
        pytest.skip("the real Sisyphus is absent: set SISYPHUS_CHECKOUT to a checkout of it")
    return {"PYTHONPATH": real_sisyphus(), "SIS_MANAGER": ""}


@pytest.fixture(params=["embedded", "sisyphus"])
def either(request):
    """The environment for each manager in turn."""
    return request.getfixturevalue("real") if request.param == "sisyphus" else {}


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
