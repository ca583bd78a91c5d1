import pytest

from tests.support.local_slurm import slurm  # noqa: F401
from tests.support.setup_folder import SetupFolder


@pytest.fixture
def folder(tmp_path):
    folder = SetupFolder(tmp_path / 'my $etup\'s "100%j" `x`;')
    yield folder
    folder.close()
