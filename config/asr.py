"""From speech to a word error rate. The results, the report and the model are in output/asr/.

    ./sis manager config/asr.py                         the synthetic demo corpus
    ASR_CORPUS=an4 ./sis manager config/asr.py          or a folder; see docs/corpora.md

For another model, give `model` one such as partial(asr.ConformerCtc, num_layers=2, dim=128); see docs/models.md.
"""

import os

from recipe import asr


def py(model: asr.Model | None = None, epochs: int | None = None, beam_size: int = 8) -> None:
    corpus = asr.get_corpus(os.environ.get("ASR_CORPUS") or "demo")
    preset = asr.preset_for(corpus, model=model, epochs=epochs)  # It chooses what is None, by the corpus's size.
    data = asr.prepare(corpus, frontend=preset.frontend, tokenizer=asr.Bpe(500), speeds=preset.speeds)
    system = asr.train("asr", preset.model, data, asr.Training(epochs=preset.epochs, learning_rate=3e-3))
    asr.report("asr", [asr.recognize(system, data, asr.BeamSearch(beam_size))])
