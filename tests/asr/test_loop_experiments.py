"""config/tagger.py, and config/attention.py scaled down, through the launcher."""

import json
import math
import shutil

import pytest

from recipe.returnn.checkpoints.history import read_history
from tests.support.setup_folder import ROOT, SetupFolder
from tests.support.tones import write_corpus

pytestmark = pytest.mark.slow


@pytest.fixture
def setup(tmp_path):
    folder = SetupFolder(tmp_path)
    shutil.copytree(ROOT / "config", tmp_path / "config", dirs_exist_ok=True)
    yield folder
    folder.close()


def test_the_tagger_learns_all_that_can_be_known_of_its_tags(setup):
    setup.run(config="config/tagger.py")
    history = read_history(str(setup / "output/tagger/learning_rates"))
    # Two tosses of a coin decide each sentence, which has seven tags on average.
    assert history[8].scores["dev_score"] == pytest.approx(2 * math.log(2) / 7, abs=0.02)


def test_the_attention_model_and_its_language_model_are_trained_and_searched(setup):
    write_corpus(setup / "tones")
    setup.config(
        """
        from config import attention

        def py():
            attention.py(num_epochs=40, dim=24, batch_size=400, searches=["attention+lm-internal"])
        """
    )
    setup.run(ASR_CORPUS="tones")
    rows = json.loads((setup / "output/attention/results.json").read_text())
    assert {row["system"] for row in rows} == {"attention+lm-internal"}
    assert max(row["wer"] for row in rows) <= 20
