"""CMU's AN4 from scratch: the system of config/hybrid.py, with the corpus's lexicon and a trigram of its transcripts.

    ./sis manager config/an4.py                         downloads the corpus
    ASR_CORPUS=/data/an4 ./sis manager config/an4.py    or takes it from a folder
    ASR_SEEDS=3 ./sis manager config/an4.py             trains three times

Everything was chosen on dev speakers from the training set. The results are in output/an4/.
"""

import os

from config.hybrid import BLSTM, SCALES
from recipe import asr


def py() -> None:
    seeds = os.environ.get("ASR_SEEDS") or "1"
    if not seeds.isdecimal() or not 1 <= int(seeds) <= 100:
        raise asr.ConfigError(f"ASR_SEEDS must be a number from 1 to 100, not {seeds!r}")
    corpus = asr.get_corpus(os.environ.get("ASR_CORPUS") or "an4")
    preset = asr.preset_for(corpus, model=BLSTM, epochs=8)
    data = asr.prepare(corpus, frontend=preset.frontend, speeds=preset.speeds)
    search = asr.LexiconSearch(asr.train_ngram("an4/trigram", corpus), scales=SCALES)

    recognitions = []
    for seed in range(int(seeds)):
        flat_start = asr.Training(epochs=2, weight_decay=0.01, seed=seed)
        aligner = asr.train_aligner(f"an4/seed{seed}/aligner", data, asr.lexicon_for(corpus), training=flat_start)
        training = asr.Training(epochs=preset.epochs, seed=seed)
        system = asr.train_hybrid(f"an4/seed{seed}", BLSTM, data, asr.align(aligner, data), training)
        recognitions.append(asr.recognize(system, data, search))
    asr.report("an4", recognitions)
