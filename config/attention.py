"""A BLSTM attention model, searched alone, with an LSTM language model, and with its internal one subtracted.

    ./sis manager config/attention.py

ASR_CORPUS chooses the corpus, as for config/asr.py. The results are in output/attention/.
"""

import os

from recipe.asr.released.corpus import get_corpus
from recipe.asr.released.pipeline import prepare_data, recognize, report, train, with_end_label
from recipe.models.blstm_attention import LM_PREFIX, attention_network, attention_search_network
from recipe.models.encoders import blstm_encoder
from recipe.models.lstm_lm import lstm_lm_layers, lstm_lm_network
from recipe.tasks.config import ReturnnConfig

TRAINING = {
    "behavior_version": 21,
    "optimizer": {"class": "adamw", "beta2": 0.98, "epsilon": 1e-8, "weight_decay": 0.01},
    "learning_rate": 4e-3,
    "learning_rate_schedule": {"class": "one_cycle", "peak_at": 0.2},
    "gradient_clip_global_norm": 5.0,
}
SYSTEMS = {
    "attention": {},
    "attention+lm": {"lm_scale": 0.3},
    "attention+lm-internal": {"lm_scale": 0.3, "internal_lm_scale": 0.2},
}


def py(num_epochs: int = 20, dim: int = 96, batch_size: int = 2000) -> None:
    corpus = get_corpus(os.environ.get("ASR_CORPUS") or "demo")
    data = with_end_label(prepare_data(corpus, vocab_size=500, speeds=[1.0] if corpus.synthetic else [0.9, 1.0, 1.1]))
    base = ReturnnConfig(TRAINING | {"extern_data": data.extern_data, "train": data.train, "dev": data.dev})

    lm = lstm_lm_layers(num_layers=1, dim=dim)
    lm_config = base.updated({"network": lstm_lm_network(lm), "batch_size": 200})
    lm_checkpoint = train("attention/lm", lm_config, num_epochs=max(num_epochs // 2, 1))

    masks = {"time_masks": 2, "time_mask_size": 15, "feature_masks": 2, "feature_mask_size": 6, "start_step": 1000}
    encoder = blstm_encoder(num_layers=2, dim=dim, strides=(2, 3), spec_augment=masks)
    network = attention_network(encoder, dim=dim, ctc_scale=1.0, internal_lm_scale=0.1)
    config = base.updated({"network": network, "batch_size": batch_size})
    checkpoint = train("attention", config, num_epochs=num_epochs)

    scores = {}
    for system, scales in SYSTEMS.items():
        search = {"network": attention_search_network(network, beam_size=8, lm=lm, **scales)}
        if scales:
            search["preload_from_files"] = {"lm": {"filename": lm_checkpoint, "prefix": LM_PREFIX}}
        scores[system] = recognize(f"attention/{system}", config.updated(search), checkpoint, data)
    report("attention", corpus, scores)
