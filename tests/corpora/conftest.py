import pytest

from tests.corpora.jobs import enter_setup


@pytest.fixture(autouse=True)
def setup_folder(tmp_path, monkeypatch):
    enter_setup(monkeypatch, tmp_path / "setup")
    return tmp_path / "setup"
