"""A Conformer with CTC and an attention decoder on 100 hours of LibriSpeech, for a node with four GPUs.

    SIS_ENGINE=slurm ./sis manager config/librispeech.py        downloads the corpus
    ASR_CORPUS=/data/LibriSpeech SIS_ENGINE=slurm ./sis ...     every training subset in that folder

It has not been trained at this size, so its settings are a start. The results are in output/librispeech/.
"""

import os
from functools import partial
from typing import Any

from recipe.asr.released.corpus import get_corpus
from recipe.asr.released.pipeline import prepare_data, report
from recipe.asr.released.systems import recognize_with, train_language_model, train_model
from recipe.models.conformer import ConformerAttention
from recipe.models.language_models import LstmLm

MASKS = {"time_masks": 10, "time_mask_size": 40, "feature_masks": 2, "feature_mask_size": 27, "start_step": 2000}
SIZES: dict[str, Any] = {"num_layers": 12, "dim": 256, "kernel_size": 31, "conv_layers": 1, "decoder_layers": 6}
LM_SIZES: dict[str, Any] = {"num_layers": 2, "dim": 1024, "dropout": 0.3}
SETTINGS = {
    "batch_size": 120_000,  # in frames, for all GPUs together
    "optimizer": {"class": "adamw", "beta2": 0.98, "epsilon": 1e-8, "weight_decay": 0.01},
    "learning_rate": 1.5e-3,
    "learning_rate_schedule": {"class": "one_cycle", "peak_at": 0.2},
    "gradient_clip_global_norm": 5.0,
}
TRAINING: dict[str, Any] = {"num_epochs": 70, "average_last": 10, "num_gpus": 4}
RESOURCES: dict[str, Any] = {"cpu_rqmt": 8, "mem_rqmt": 32, "time_rqmt": 24}
# The search takes the combination that is best on dev-clean.
SCALES = {"ctc_scale": [0.3, 0.5], "lm_scale": [0.0, 0.2, 0.4]}


def py() -> None:
    corpus = get_corpus(os.environ.get("ASR_CORPUS") or "librispeech-100")
    data = prepare_data(corpus, vocab_size=1000, num_mel_bins=80)
    model = partial(ConformerAttention, **SIZES, spec_augment=MASKS)
    checkpoint = train_model("librispeech", model, data, SETTINGS, keep_epochs=[], **TRAINING, **RESOURCES)
    lm_settings = SETTINGS | {"batch_size": 4000}  # in labels
    lm = train_language_model("librispeech/lm", partial(LstmLm, **LM_SIZES), data, lm_settings, num_epochs=5)
    scores = recognize_with("librispeech", model, checkpoint, data, beam_size=12, lm=lm, scales=SCALES, **RESOURCES)
    report("librispeech", corpus, {"conformer+lm": scores})
