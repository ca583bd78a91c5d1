import pytest

from tests.support.local_slurm import slurm  # noqa: F401
from tests.support.setup_folder import SetupFolder, real_sisyphus


@pytest.fixture
def folder(tmp_path):
    folder = SetupFolder(tmp_path / 'my $etup\'s "100%j" `x`;')
    yield folder
    folder.close()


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
