"""CMU's AN4 from scratch: the model of config/asr.py, searched with an LSTM language model.

    ./sis manager config/an4.py                         downloads the corpus
    ASR_CORPUS=/data/an4 ./sis manager config/an4.py    or takes it from a folder
    ASR_SEEDS=3 ./sis manager config/an4.py             trains three times

Everything was chosen on dev speakers from the training set. The results are in output/an4/.
"""

import os
from dataclasses import replace
from functools import partial

from recipe import asr

# The search takes the combination that is best on the dev set.
SCALES = {"lm_scale": [0.2, 0.4, 0.6], "label_bonus": [1.0, 2.0]}


def py() -> None:
    seeds = os.environ.get("ASR_SEEDS") or "1"
    if not seeds.isdecimal() or not 1 <= int(seeds) <= 100:
        raise asr.ConfigError(f"ASR_SEEDS must be a number from 1 to 100, not {seeds!r}")
    corpus = asr.get_corpus(os.environ.get("ASR_CORPUS") or "an4")
    preset = asr.preset_for(corpus, epochs=12)
    data = asr.prepare(corpus, frontend=preset.frontend, tokenizer=asr.Bpe(500), speeds=preset.speeds)

    recognitions = []
    for seed in range(int(seeds)):
        # Batches this small gain little from a second core.
        training = asr.Training(epochs=preset.epochs, seed=seed, resources=asr.Resources(cpus=1))
        system = asr.train(f"an4/seed{seed}", preset.model, data, training)
        # An epoch has each transcript once for each speed.
        lm_training = replace(training, epochs=2, batch_size=300)
        lm = asr.train_lm(f"an4/seed{seed}/lm", partial(asr.LstmLm, dim=128), data, lm_training)
        recognitions.append(asr.recognize(system, data, asr.BeamSearch(12, lm=lm, scales=SCALES)))
    asr.report("an4", recognitions)
