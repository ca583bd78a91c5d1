import shutil
from pathlib import Path

import pytest

from tests.support.jobs import enter_setup


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """A setup folder with copies of the tiny models."""
    enter_setup(monkeypatch, tmp_path)
    return shutil.copytree(Path(__file__).with_name("tiny"), tmp_path / "tiny")
