"""CTC, attention and a transducer on one Conformer and the same features, alone and with a language model.

    ./sis manager config/compare.py                     the synthetic demo corpus
    ASR_CORPUS=an4 ./sis manager config/compare.py      or a folder; see docs/corpora.md

The results are in output/compare/.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from recipe import asr

MASKS = {"time_masks": 2, "time_mask_size": 10, "feature_masks": 2, "feature_mask_size": 8, "start_step": 500}
SIZES = {"num_layers": 2, "dim": 128, "feed_forward_dim": 256, "kernel_size": 5}
ENCODER: dict[str, Any] = {**SIZES, "strides": (2, 3), "spec_augment": MASKS}
MODELS: dict[str, asr.Model] = {
    "ctc": partial(asr.ConformerCtc, **ENCODER),
    "attention": partial(asr.ConformerAttention, **ENCODER),
    "transducer": partial(asr.ConformerTransducer, **ENCODER),
}
# The searches take the combination that is best on the dev set.
FUSION = {"lm_scale": [0.0, 0.3, 0.6, 1.0], "label_bonus": [0.0, 1.0]}
SCALES = {"attention": {"ctc_scale": [0.3, 0.6]}}


def py(
    models: Mapping[str, asr.Model] = MODELS, fusion: asr.Scales = FUSION, beam_size: int = 8, lm_batch_size: int = 300
) -> None:
    corpus = asr.get_corpus(os.environ.get("ASR_CORPUS") or "demo")
    speeds = [1.0] if corpus.synthetic else [0.9, 1.0, 1.1]
    data = asr.prepare(corpus, frontend=asr.LogMel(40), tokenizer=asr.Bpe(500), speeds=speeds)
    batch_size = (data.train_frames // 300 + 500).function(min, 20_000)
    training = asr.Training(epochs=12 if corpus.synthetic else 15, batch_size=batch_size)
    lm_training = replace(training, epochs=10, average_last=1, batch_size=lm_batch_size)
    lm = asr.train_lm("compare/lm", partial(asr.LstmLm, dim=128), data, lm_training)

    recognitions = []
    for name, model in models.items():
        system = asr.train(f"compare/{name}", model, data, training)
        alone = asr.BeamSearch(beam_size, scales=SCALES.get(name, {}))
        fused = replace(alone, lm=lm, scales={**alone.scales, **fusion})
        recognitions.append(asr.recognize(system, data, alone))
        recognitions.append(asr.recognize(system, data, fused, name=f"{system.name}+lm"))
    asr.report("compare", recognitions)
