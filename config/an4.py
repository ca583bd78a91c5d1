"""CMU's AN4 from scratch: the system of config/hybrid.py, with the corpus's lexicon and a trigram of its transcripts.

    ./sis manager config/an4.py                         downloads the corpus
    ASR_CORPUS=/data/an4 ./sis manager config/an4.py    or takes it from a folder
    ASR_SEEDS=3 ./sis manager config/an4.py             trains three times

Everything was chosen on dev speakers from the training set. The results are in output/an4/.
"""

import os

from config.hybrid import SCALES, train
from recipe import asr


def py() -> None:
    seeds = os.environ.get("ASR_SEEDS") or "1"
    if not seeds.isdecimal() or not 1 <= int(seeds) <= 100:
        raise asr.ConfigError(f"ASR_SEEDS must be a number from 1 to 100, not {seeds!r}")
    corpus = asr.get_corpus(os.environ.get("ASR_CORPUS") or "an4")
    search = asr.LexiconSearch(asr.train_ngram("an4/trigram", corpus), scales=SCALES)

    recognitions = []
    for seed in range(int(seeds)):
        flat_start = asr.Training(epochs=2, weight_decay=0.01, seed=seed)
        _, system = train(corpus, flat_start=flat_start, name=f"an4/seed{seed}", seed=seed, resources=asr.Resources())
        recognitions.append(asr.recognize(system, corpus, search))
    asr.report("an4", recognitions)
