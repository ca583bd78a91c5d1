"""config/compare.py, scaled down, through the launcher."""

import json
import re
from contextlib import closing

from tests.conftest import ROOT
from tests.support.setup_folder import SetupFolder
from tests.support.tones import write_corpus

SCALED_DOWN = {
    r"SIZES = .*": 'SIZES = {"num_layers": 1, "dim": 32, "conv_layers": 0}',
    r"FUSION = .*": 'FUSION = {"lm_scale": [0.1, 50.0]}',
    r"num_epochs = .*": "num_epochs = 15",
    r'    "ctc": .*\n    "attention": .*\n': "",
    r'"batch_size": 300': '"batch_size": 10',
    r"        scores\[system\] = .*\n": "",
    r"beam_size=8": 'beam_size=3, splits=["test"]',
}


def test_it_learns_and_picks_the_scale_that_does_no_harm(tmp_path):
    """With one of the systems, since they share every step and `test_searches.py` has each one's own part."""
    setup = SetupFolder(tmp_path / "setup")
    write_corpus(setup / "tones")
    text = (ROOT / "config/compare.py").read_text()
    for pattern, replacement in SCALED_DOWN.items():
        text, count = re.subn(pattern, replacement, text)
        assert count == 1, pattern
    (setup / "config/compare.py").write_text(text)
    with closing(setup):
        setup.run(config="config/compare.py", ASR_CORPUS="tones")

    output = setup / "output/compare"
    results = json.loads((output / "results.json").read_text())
    assert [row["system"] for row in results if row["wer"] <= 10] == ["transducer+lm"]
    gentle, harsh = json.loads((output / "transducer+lm/scales.json").read_text())
    assert gentle["wer"] < harsh["wer"]
    assert 1 < float((output / "lm/perplexity.dev").read_text()) < 10
