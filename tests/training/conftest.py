import pytest

from tests.support.processes import Processes
from tests.support.toy import utterances, write_dataset


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    train = write_dataset(folder / "train", utterances(40, seed=0)) | {"partition_epoch": 2}
    return {"train": train, "dev": write_dataset(folder / "dev", utterances(8, seed=1))}


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started
