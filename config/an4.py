"""CMU's AN4 from scratch: the model of config/asr.py, searched with an LSTM language model.

    ./sis manager config/an4.py                         downloads the corpus
    ASR_CORPUS=/data/an4 ./sis manager config/an4.py    or takes it from a folder
    ASR_SEEDS=3 ./sis manager config/an4.py             trains three times

Everything was chosen on dev speakers from the training set. The results are in output/an4/.
"""

import os
from functools import partial

from config.asr import MODEL, NINE_SPEEDS, training_settings
from recipe.asr.released.corpus import get_corpus
from recipe.asr.released.pipeline import prepare_data, report
from recipe.asr.released.systems import recognize_with, train_language_model, train_model
from recipe.base.errors import BoulderError
from recipe.models.language_models import LstmLm

# The search takes the combination that is best on the dev set.
SCALES = {"lm_scale": [0.2, 0.4, 0.6], "label_bonus": [1.0, 2.0]}


def py() -> None:
    seeds = os.environ.get("ASR_SEEDS") or "1"
    if not seeds.isdecimal() or not 1 <= int(seeds) <= 100:
        raise BoulderError(f"ASR_SEEDS must be a number from 1 to 100, not {seeds!r}")
    corpus = get_corpus(os.environ.get("ASR_CORPUS") or "an4")
    data = prepare_data(corpus, vocab_size=500, speeds=NINE_SPEEDS, normalization="none")

    scores = {}
    for seed in range(int(seeds)):
        name, settings = f"an4/seed{seed}", training_settings(data.train_frames // len(NINE_SPEEDS), seed)
        # An epoch has each transcript once for each speed. Batches this small gain little from a second core.
        lm_settings = settings | {"batch_size": 300}
        lm = train_language_model(f"{name}/lm", partial(LstmLm, dim=128), data, lm_settings, num_epochs=2, cpu_rqmt=1)
        checkpoint = train_model(name, MODEL, data, settings, num_epochs=12, average_last=2, cpu_rqmt=1)
        scores[f"seed{seed}"] = recognize_with(name, MODEL, checkpoint, data, beam_size=12, lm=lm, scales=SCALES)
    report("an4", corpus, scores)
