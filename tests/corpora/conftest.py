import pytest

from tests.support.jobs import enter_setup
from tests.support.setup_folder import SetupFolder


@pytest.fixture(autouse=True)
def setup_folder(tmp_path, monkeypatch):
    enter_setup(monkeypatch, tmp_path / "setup")
    return tmp_path / "setup"


@pytest.fixture
def launched(tmp_path):
    """A setup for the launcher."""
    folder = SetupFolder(tmp_path / "launched")
    yield folder
    folder.close()
