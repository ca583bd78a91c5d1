"""From speech to a word error rate. The results, the report and the model are in output/asr/.

    ./sis manager config/asr.py                         the synthetic demo corpus
    ASR_CORPUS=an4 ./sis manager config/asr.py          or a folder; see docs/corpora.md

For another model, give `model` one such as partial(asr.ConformerCtc, num_layers=2, dim=128); see docs/models.md.
"""

import os

from recipe import asr

# The trigram's weight and the reward for each word. The search takes the pair that is best on the dev set.
SCALES = {"ngram_scale": [0.0, 0.4, 0.8], "word_bonus": [0.0, 2.0]}
ADVICE = "With this little speech, a pretrained model does far better: run config/finetune.py on the same ASR_CORPUS."


def py(model: asr.Model | None = None, epochs: int | None = None, beam_size: int | None = None) -> None:
    corpus = asr.get_corpus(os.environ.get("ASR_CORPUS") or "demo")
    preset = asr.preset_for(corpus, model=model, epochs=epochs)  # It chooses what is None, by the corpus's size.
    data = asr.prepare(corpus, frontend=preset.frontend, tokenizer=preset.tokenizer, speeds=preset.speeds)
    system = asr.train("asr", preset.model, data, asr.Training(epochs=preset.epochs, learning_rate=3e-3))
    search = preset.decoder(beam_size or preset.beam_size, ngram=asr.train_ngram("asr/trigram", corpus), scales=SCALES)
    asr.report("asr", [asr.recognize(system, data, search)], advice=ADVICE if preset.is_little_speech else "")
