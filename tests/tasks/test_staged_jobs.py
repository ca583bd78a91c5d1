"""Jobs whose config has `get_network`."""

import runpy
from itertools import count

import pytest

from recipe.base.errors import ConfigError
from recipe.base.literals import read_literal
from recipe.returnn.checkpoints.checkpoint import read_checkpoint
from recipe.tasks.checkpoints import AverageTFCheckpointsJob
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.search import ReturnnSearchJobV2
from recipe.tasks.training import ReturnnTrainingJob
from tests.support.jobs import run

SOURCE = """
from recipe.returnn import Dim

WIDTHS = [4, 8, 8]

def get_network(epoch, **kwargs):
    hidden = Dim(WIDTHS[epoch - 1], name="hidden")  # grows
    return {
        "hidden": {"class": "linear", "from": "data", "out_dim": hidden},
        "half": {"class": "eval", "from": "hidden", "eval": lambda source, **kwargs: source(0) * 0.5},
        "output": {"class": "softmax", "from": "half", "loss": "ctc"},
    }
"""


@pytest.fixture
def config(values, tmp_path):
    numbers = count()

    def config(source=SOURCE):
        path = tmp_path / f"experiment{next(numbers)}.py"
        path.write_text(source)
        get_network = runpy.run_path(str(path))["get_network"]
        return ReturnnConfig(values).updated({"get_network": get_network}, without=("network",))

    return config


def test_editing_get_network_changes_the_id_and_editing_a_comment_does_not(config):
    edits = [("# grows", "# widens"), ("* 0.5", "* 0.25"), ("[4, 8, 8]", "[4, 8, 9]")]
    comment, body, constant = (ReturnnTrainingJob(config(SOURCE.replace(*edit)), num_epochs=3) for edit in edits)
    assert comment is ReturnnTrainingJob(config(), num_epochs=3)
    assert len({job.job_id() for job in (comment, body, constant)}) == 3


def test_every_epoch_is_checked_when_the_job_is_made(config):
    with pytest.raises(ConfigError, match=r"get_network\(epoch=4\): .*WIDTHS\[epoch - 1\].*IndexError"):
        ReturnnTrainingJob(config(), num_epochs=4)


@pytest.mark.slow
def test_the_written_config_trains_and_searches(config, values):
    training = ReturnnTrainingJob(config(), num_epochs=3)
    run(training)
    widths = [read_checkpoint(path.get_path()).params["hidden/b"].size for path in training.out_checkpoints.values()]
    assert widths == [4, 8, 8]
    average = run(AverageTFCheckpointsJob(training.out_model_dir, [2, 3]))
    search = run(ReturnnSearchJobV2(values["dev"], average.out_checkpoint, config()))
    assert len(read_literal(search.out_search_file.get_path())) == 12
