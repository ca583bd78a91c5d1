"""config/compare.py, scaled down, through the launcher."""

import json
import shutil
from contextlib import closing

import pytest

from tests.support.setup_folder import ROOT, SetupFolder
from tests.support.tones import write_corpus

CONFIG = """
from functools import partial

from config import compare

def py():
    model = partial(compare.MODELS["transducer"], num_layers=1, dim=32, feed_forward_dim=128, conv_layers=0)
    compare.py({"transducer": model}, fusion={"lm_scale": [0.1, 50.0]}, beam_size=3, lm_batch_size=10)
"""


@pytest.mark.slow
def test_it_learns_and_picks_the_scale_that_does_no_harm(tmp_path):
    """With one of the systems, since they share every step and `test_searches.py` has each one's own part."""
    setup = SetupFolder(tmp_path / "setup")
    write_corpus(setup / "tones")
    shutil.copy(ROOT / "config/compare.py", setup / "config")
    setup.config(CONFIG)
    with closing(setup):
        setup.run(ASR_CORPUS="tones")

    output = setup / "output/compare"
    results = json.loads((output / "results.json").read_text())
    assert [row["system"] for row in results if row["wer"] <= 10] == ["transducer"] * 2 + ["transducer+lm"] * 2
    gentle, harsh = json.loads((output / "transducer+lm/scales.json").read_text())
    assert gentle["wer"] < harsh["wer"]
    assert 1 < float((output / "lm/perplexity.dev").read_text()) < 10
