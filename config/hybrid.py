"""A hybrid HMM from scratch: a flat start, forced alignment, a frame-wise BLSTM, and a search with a trigram.

    ./sis manager config/hybrid.py                      the synthetic demo corpus, whose words are spelled by letters
    ASR_CORPUS=an4 ./sis manager config/hybrid.py       or a folder; the corpus's own lexicon is taken if it has one

The results, the alignments and the model are in output/hybrid/. See docs/hybrid.md.
"""

import os
from functools import partial
from typing import Any

from recipe import asr

MASKS = {"time_masks": 2, "time_mask_size": 10, "feature_masks": 2, "feature_mask_size": 8, "start_step": 500}
BLSTM: partial[Any] = partial(
    asr.BlstmHybrid,
    num_layers=2,
    dim=96,
    conv_dim=160,
    conv_layers=2,
    dropout=0.15,
    spec_augment=MASKS,
    level_norm=True,
)
# The search takes the combination that is best on the dev set.
SCALES = {"lm_scale": [3.0, 5.0, 8.0], "prior_scale": [0.7, 1.0], "word_bonus": [0.0, 5.0]}
ONE_CORE = asr.Resources(cpus=1)  # Batches this small gain little from a second one.


def train(
    corpus: asr.Corpus,
    model: partial[Any] = BLSTM,
    epochs: int = 8,
    flat_start: asr.Training | None = None,
    *,
    name: str = "hybrid",
    seed: int = 0,
    resources: asr.Resources = ONE_CORE,
) -> tuple[asr.HybridSystem, asr.HybridSystem]:
    """The aligner, and the system that is trained on its alignment."""
    preset = asr.preset_for(corpus, model=model, epochs=epochs)
    data = asr.prepare(corpus, frontend=preset.frontend, speeds=preset.speeds)
    aligner = asr.train_aligner(f"{name}/aligner", data, asr.lexicon_for(corpus), training=flat_start)
    alignment, training = (
        asr.align(aligner, data, resources=resources),
        asr.Training(epochs=epochs, seed=seed, resources=resources),
    )
    return aligner, asr.train_hybrid(name, model, data, alignment, training)


def py(model: partial[Any] = BLSTM, epochs: int = 8, flat_start: asr.Training | None = None) -> None:
    corpus = asr.get_corpus(os.environ.get("ASR_CORPUS") or "demo")
    _, system = train(corpus, model, epochs, flat_start)
    search = asr.LexiconSearch(asr.train_ngram("hybrid/trigram", corpus), scales=SCALES)
    asr.report("hybrid", [asr.recognize(system, corpus, search)])
