"""CTC, attention and a transducer on one Conformer and the same features, alone and with a language model.

    ./sis manager config/compare.py                     the synthetic demo corpus
    ASR_CORPUS=an4 ./sis manager config/compare.py      or a folder; see docs/corpora.md

The results are in output/compare/.
"""

import os
from functools import partial
from typing import Any

from recipe.asr.released.corpus import get_corpus
from recipe.asr.released.pipeline import prepare_data, report
from recipe.asr.released.systems import recognize_with, train_language_model, train_model
from recipe.models.conformer import ConformerAttention, ConformerCtc, ConformerTransducer
from recipe.models.language_models import LstmLm
from recipe.models.networks import MakeRecognizer

MASKS = {"time_masks": 2, "time_mask_size": 10, "feature_masks": 2, "feature_mask_size": 8, "start_step": 500}
SIZES = {"num_layers": 2, "dim": 128, "feed_forward_dim": 256, "kernel_size": 5}
ENCODER: dict[str, Any] = {**SIZES, "strides": (2, 3), "spec_augment": MASKS}
MODELS: dict[str, MakeRecognizer] = {
    "ctc": partial(ConformerCtc, **ENCODER),
    "attention": partial(ConformerAttention, **ENCODER),
    "transducer": partial(ConformerTransducer, **ENCODER),
}
LANGUAGE_MODEL = partial(LstmLm, dim=128)

# The searches take the combination that is best on the dev set.
FUSION = {"lm_scale": [0.0, 0.3, 0.6, 1.0], "label_bonus": [0.0, 1.0]}
SCALES = {"attention": {"ctc_scale": [0.3, 0.6]}}


def py() -> None:
    corpus = get_corpus(os.environ.get("ASR_CORPUS") or "demo")
    num_epochs = 12 if corpus.synthetic else 15
    data = prepare_data(corpus, vocab_size=500, speeds=[1.0] if corpus.synthetic else [0.9, 1.0, 1.1])
    settings = {
        "batch_size": (data.train_frames // 300 + 500).function(min, 20_000),
        "optimizer": {"class": "adamw", "beta2": 0.98, "epsilon": 1e-8, "weight_decay": 0.1},
        "learning_rate": 3e-3,
        "learning_rate_schedule": {"class": "one_cycle", "peak_at": 0.2},
        "gradient_clip_global_norm": 5.0,
    }
    lm = train_language_model("compare/lm", LANGUAGE_MODEL, data, settings | {"batch_size": 300}, num_epochs=10)

    scores = {}
    for system, model in MODELS.items():
        name, scales = f"compare/{system}", SCALES.get(system, {})
        checkpoint = train_model(
            name, model, data, settings, num_epochs=num_epochs, average_last=max(num_epochs // 5, 1)
        )
        search = partial(recognize_with, model=model, checkpoint=checkpoint, data=data, beam_size=8)
        scores[system] = search(name, scales=scales)
        scores[f"{system}+lm"] = search(f"{name}+lm", scales=scales | FUSION, lm=lm)
    report("compare", corpus, scores)
