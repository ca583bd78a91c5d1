"""A BLSTM attention model as a net dict: searched alone, with an LSTM language model, and less its internal one.

    ./sis manager config/attention.py

ASR_CORPUS chooses the corpus, as for config/asr.py. The results are in output/attention/.
"""

import os
from collections.abc import Sequence
from dataclasses import replace

from recipe import asr
from recipe.models.blstm_attention import LM_PREFIX, attention_network, attention_search_network
from recipe.models.encoders import blstm_encoder
from recipe.models.lstm_lm import lstm_lm_layers, lstm_lm_network

MASKS = {"time_masks": 2, "time_mask_size": 15, "feature_masks": 2, "feature_mask_size": 6, "start_step": 1000}
SCALES = {
    "attention": {},
    "attention+lm": {"lm_scale": 0.3},
    "attention+lm-internal": {"lm_scale": 0.3, "internal_lm_scale": 0.2},
}


def py(num_epochs: int = 20, dim: int = 96, batch_size: int = 2000, searches: Sequence[str] = tuple(SCALES)) -> None:
    corpus = asr.get_corpus(os.environ.get("ASR_CORPUS") or "demo")
    speeds = [1.0] if corpus.synthetic else [0.9, 1.0, 1.1]
    data = asr.prepare(corpus, frontend=asr.LogMel(40), tokenizer=asr.Bpe(500), speeds=speeds, add_end=True)
    training = asr.Training(
        epochs=num_epochs,
        learning_rate=4e-3,
        weight_decay=0.01,
        batch_size=batch_size,
        average_last=1,
        settings={"behavior_version": 21},
    )

    encoder = blstm_encoder(num_layers=2, dim=dim, strides=(2, 3), spec_augment=MASKS)
    network = attention_network(encoder, dim=dim, ctc_scale=1.0, internal_lm_scale=0.1)
    system = asr.train("attention", network, data, training)

    lm_layers = lstm_lm_layers(num_layers=1, dim=dim)
    lm_training = replace(training, epochs=max(num_epochs // 2, 1), batch_size=200)
    lm = asr.train_lm("attention/lm", lstm_lm_network(lm_layers), data, lm_training)

    recognitions = []
    for name in searches:
        search = attention_search_network(network, beam_size=8, lm=lm_layers, **SCALES[name])
        decoder = asr.NetDictSearch(search, lms={LM_PREFIX: lm} if SCALES[name] else {})
        recognitions.append(asr.recognize(system, data, decoder, name=f"attention/{name}"))
    asr.report("attention", recognitions)
