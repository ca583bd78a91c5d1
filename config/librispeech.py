"""A Conformer with CTC and an attention decoder on 100 hours of LibriSpeech, for one GPU of 40 GB or more.

    SIS_ENGINE=slurm ./sis manager config/librispeech.py        downloads the corpus
    ASR_CORPUS=/data/LibriSpeech SIS_ENGINE=slurm ./sis ...     every training subset in that folder

It has not been trained at this size, so its settings are a start. The results are in output/librispeech/.
"""

import os
from functools import partial

from recipe import asr

MASKS = {"time_masks": 10, "time_mask_size": 40, "feature_masks": 2, "feature_mask_size": 27, "start_step": 2000}
MODEL = partial(
    asr.ConformerAttention, num_layers=12, dim=256, kernel_size=31, conv_layers=1, decoder_layers=6, spec_augment=MASKS
)
TRAINING = asr.Training(
    epochs=70,
    learning_rate=1.5e-3,
    weight_decay=0.01,
    batch_size=120_000,  # in frames
    buckets=8,  # so that the step is compiled, in at most eight shapes
    average_last=10,
    keep_epochs=[],
    resources=asr.Resources(cpus=8, memory=48, hours=24),  # The features' 35 GB then stay in the page cache.
    settings={"precision": "tf32"},
)
LM = partial(asr.LstmLm, num_layers=2, dim=1024, dropout=0.3)
# Its batches count labels. It has no buckets, since cuDNN runs its LSTMs faster than XLA would.
LM_TRAINING = asr.Training(
    epochs=5, learning_rate=1.5e-3, weight_decay=0.01, batch_size=4000, settings=TRAINING.settings
)
# The search takes the combination that is best on dev-clean.
SCALES = {"ctc_scale": [0.3, 0.5], "lm_scale": [0.0, 0.2, 0.4]}
SEARCH = {"batch_size": 100_000, "precision": "tf32"}  # A step has the same launches for 70 utterances as for one.


def py(
    model: asr.Model = MODEL, training: asr.Training = TRAINING, lm: asr.Lm = LM, scales: asr.Scales = SCALES
) -> None:
    corpus = asr.get_corpus(os.environ.get("ASR_CORPUS") or "librispeech-100")
    data = asr.prepare(corpus, frontend=asr.LogMel(80), tokenizer=asr.Bpe(1000), speeds=[0.9, 1.0, 1.1])
    system = asr.train("librispeech", model, data, training)
    fused = asr.train_lm("librispeech/lm", lm, data, LM_TRAINING)
    decoder = asr.BeamSearch(12, lm=fused, scales=scales, settings=SEARCH)
    asr.report("librispeech", {"conformer+lm": asr.recognize(system, data, decoder, resources=training.resources)})
