"""Speech synthesis: trains a synthesiser, lets it say the dev and test sentences, and has a recogniser score them.

    ./sis manager config/tts.py                         the synthetic demo corpus
    ASR_CORPUS=an4 ./sis manager config/tts.py          or a folder; see docs/corpora.md

The results are in output/tts/, and its report.html plays samples. See docs/synthesis.md.
"""

import os

from recipe import asr

ONE_CORE = asr.Resources(cpus=1)  # The recogniser trains on one core while the synthesiser is made on another.


def py(
    model: asr.MakeSynthesizer = asr.ConvSynthesizer,
    epochs: int = 20,
    recognizer_epochs: int | None = None,
    aligner_training: asr.Training | None = None,
) -> None:
    corpus = asr.get_corpus(os.environ.get("ASR_CORPUS") or "demo")
    preset = asr.preset_for(corpus, epochs=recognizer_epochs)
    data = asr.prepare(corpus, frontend=preset.frontend, tokenizer=asr.Bpe(500), speeds=preset.speeds)
    recognizer = asr.train("tts/recognizer", preset.model, data, asr.Training(epochs=preset.epochs, resources=ONE_CORE))

    aligner = asr.train_aligner("tts/aligner", data, asr.lexicon_for(corpus), training=aligner_training)
    alignment = asr.align(aligner, corpus, splits=["train"], resources=ONE_CORE)
    training = asr.Training(epochs=epochs, weight_decay=0.01, warmup=0.1, resources=ONE_CORE)
    synthesizer = asr.train_synthesizer("tts/synthesizer", model, alignment, training)

    # The recogniser has heard only the recordings. It has no language model that could guess what was unclear.
    speech = {"synthesized": asr.synthesize(synthesizer, corpus), "recorded": corpus}
    asr.report(
        "tts",
        [
            asr.recognize(recognizer, each, asr.BeamSearch(8), name=f"tts/{name}", resources=ONE_CORE)
            for name, each in speech.items()
        ],
    )
