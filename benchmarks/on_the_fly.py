"""How many seconds of audio `AudioDataset` turns into batches of log-mel features in a CPU second.

python benchmarks/on_the_fly.py
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from recipe import asr
from recipe.returnn.data.batching import InputFormat, collate
from recipe.returnn.data.options import parse_dataset
from recipe.speech.manifest import Utterance, write_manifest

UTTERANCES, SECONDS, RATE, BATCH = 64, 12, 16000, 16
CASES = {
    "40 bins": (40, None),
    "80 bins": (80, None),
    "80 bins, speed": (80, {"speed": (0.9, 1.1)}),
    "80 bins, speed, gain, noise, reverberation": (
        80,
        {"speed": (0.9, 1.1), "gain_db": (-6, 6), "noise": 1, "reverb": 1},
    ),
}


def write_corpus(folder: Path) -> Path:
    random, files = np.random.default_rng(0), [folder / f"{index}.wav" for index in range(UTTERANCES)]
    for file in files:
        soundfile.write(file, random.normal(0, 0.1, SECONDS * RATE), RATE, "PCM_16")
    write_manifest(folder / "manifest", [Utterance(file.name, audio=file, text="", duration=SECONDS) for file in files])
    return folder / "manifest"


if __name__ == "__main__":
    os.environ["TF_NUM_INTRAOP_THREADS"] = "1"  # So there are no workers, and this process's time is all.
    with tempfile.TemporaryDirectory() as scratch:
        manifest = write_corpus(Path(scratch))
        for name, (bins, augmentation) in CASES.items():
            options = {"manifest": manifest, "frontend": asr.LogMel(bins), "augmentation": augmentation}
            with parse_dataset({"class": asr.AudioDataset, **options}).open() as dataset:
                started = time.process_time()
                for indices in np.arange(UTTERANCES).reshape(-1, BATCH):
                    collate(dataset, indices, {"data": InputFormat(shape=(bins,), dtype="float32")})
                print(f"{name}: {UTTERANCES * SECONDS / (time.process_time() - started):,.0f} times real time")
