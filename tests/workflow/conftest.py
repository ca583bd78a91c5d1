import pytest

from tests.workflow.setup_folder import SetupFolder, real_sisyphus


@pytest.fixture
def folder(tmp_path):
    folder = SetupFolder(tmp_path / "my $etup")
    yield folder
    folder.close()


@pytest.fixture
def real():
    """The environment that makes `sis` hand over."""
    if not real_sisyphus():
        pytest.skip("the real Sisyphus is absent: set SISYPHUS_CHECKOUT to a checkout of it")
    return {"PYTHONPATH": real_sisyphus(), "SIS_MANAGER": ""}
