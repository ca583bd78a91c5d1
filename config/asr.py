"""From speech to a word error rate.

    ./sis manager config/asr.py                         the synthetic demo corpus
    ASR_CORPUS=an4 ./sis manager config/asr.py          or a folder; see docs/corpora.md

The results, the report and the model are in output/asr/.
"""

import os
from functools import partial
from typing import Any

from recipe.asr.released.corpus import get_corpus
from recipe.asr.released.pipeline import prepare_data, report
from recipe.asr.released.systems import recognize_with, train_model
from recipe.models.convolutional import ConvCtc

MASKS = {"time_masks": 2, "time_mask_size": 10, "feature_masks": 2, "feature_mask_size": 8, "start_step": 500}
# Or ConformerCtc, ConformerAttention or ConformerTransducer from recipe.models.conformer; see docs/models.md.
MODEL = partial(ConvCtc, num_layers=5, dim=192, dropout=0.15, strides=(2, 3), spec_augment=MASKS, level_norm=True)
LARGER = {"num_layers": 10, "dim": 384, "dropout": 0.1}  # from 5,000 utterances on
NINE_SPEEDS = [0.86, 0.895, 0.93, 0.965, 1.0, 1.035, 1.07, 1.105, 1.14]
BEAM_SIZE = 8


def training_settings(corpus_frames: Any, seed: int = 0) -> dict[str, Any]:
    return {
        # In frames. Small batches give a small corpus enough updates.
        "batch_size": (corpus_frames // 160 + 500).function(min, 20_000),
        "optimizer": {"class": "adamw", "beta2": 0.98, "epsilon": 1e-8, "weight_decay": 0.1},
        "learning_rate": 3e-3,
        "learning_rate_schedule": {"class": "one_cycle", "peak_at": 0.2},
        "gradient_clip_global_norm": 5.0,
        "random_seed": seed,
    }


def py() -> None:
    corpus = get_corpus(os.environ.get("ASR_CORPUS") or "demo")
    # Little speech goes further at many speeds. The synthetic corpus varies in speed already.
    model, speeds = MODEL, [1.0] if corpus.synthetic else NINE_SPEEDS
    if corpus.num_train >= 5000:
        model, speeds = partial(MODEL, **LARGER), [0.9, 1.0, 1.1]
    data = prepare_data(corpus, vocab_size=500, speeds=speeds, normalization="none")
    settings = training_settings(data.train_frames // len(speeds))
    # A few hundred utterances need more passes.
    num_epochs = 15 if corpus.synthetic else min(max(10_000 // corpus.num_train, 12), 36)
    checkpoint = train_model("asr", model, data, settings, num_epochs=num_epochs, average_last=max(num_epochs // 5, 1))
    scores = recognize_with("asr", model, checkpoint, data, beam_size=BEAM_SIZE)
    report("asr", corpus, {MODEL.func.__name__: scores})
