"""config/asr.py, scaled down through its parameters, in a setup folder with a corpus of tones."""

import json
import shutil

from tests.support.setup_folder import ROOT, SetupFolder
from tests.support.tones import write_corpus

CONFIG = """
from functools import partial

from config import asr as main
from recipe import asr

def py():
    masks = {{{mask!r}: 2, "start_step": 500}}
    model = partial(asr.ConvCtc, num_layers=1, dim=32, strides=(2, 3), spec_augment=masks, level_norm=True)
    main.py(model, epochs=10, beam_size={beam_size})
"""


class Experiment(SetupFolder):
    def __init__(self, path):
        super().__init__(path)
        write_corpus(path / "tones")
        shutil.copytree(ROOT / "config", path / "config", dirs_exist_ok=True)
        self.choose()

    def choose(self, *, beam_size=8, mask="time_masks"):
        self.config(CONFIG.format(beam_size=beam_size, mask=mask))

    def run(self, **options):
        return super().run(ASR_CORPUS="tones", PYTHONDONTWRITEBYTECODE="1", **options)

    def attempts(self):
        """When each task's log was last written."""
        return {str(log.relative_to(self.path)): log.stat().st_mtime_ns for log in self.path.glob("work/**/log.*")}

    def jobs(self):
        return {folder.name for folder in self.path.glob("work/tasks/*/*")}

    def results(self):
        return {row["split"]: row for row in json.loads((self / "output/asr/results.json").read_text())}
