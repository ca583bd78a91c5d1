"""A recogniser from a few hours of speech, by fine-tuning a pretrained model. The results are in output/finetune/.

    ASR_CORPUS=/data/mine ./sis manager config/finetune.py    a folder, or "an4"; see docs/corpora.md
    ASR_PRETRAINED=NAME_OR_FOLDER                             in place of facebook/wav2vec2-base-960h
    ASR_LANGUAGE=de                                           which a Whisper model must be told
    ASR_MINUTES=30                                            another budget for the training on a CPU

See docs/fine-tuning.md.
"""

import os
from functools import partial

from recipe import asr

# The search takes the combination that is best on the dev set.
SCALES = {"ngram_scale": [0.0, 0.25, 0.5, 1.0], "word_bonus": [0.0, 2.0]}


def py() -> tuple[asr.Corpus, asr.System, list[asr.Recognition]]:
    """Gives what another config may build on."""
    corpus = asr.get_corpus(os.environ.get("ASR_CORPUS") or "demo")
    options = {"language": language} if (language := os.environ.get("ASR_LANGUAGE")) else {}
    pretrained = asr.get_pretrained(os.environ.get("ASR_PRETRAINED") or "facebook/wav2vec2-base-960h", **options)
    preset = asr.fine_tuning_preset(corpus, pretrained, minutes=_minutes())
    data = asr.prepare(
        corpus, frontend=pretrained.frontend, tokenizer=preset.tokenizer, augmentation=preset.augmentation
    )
    system = asr.fine_tune("finetune", pretrained, data, preset.training)

    recognize = partial(asr.recognize, data=corpus, normalizer=asr.Normalizer())
    greedy = asr.CtcSearch() if pretrained.has_ctc else asr.BeamSearch(1)
    recognitions = [] if pretrained.labels is None else [recognize(pretrained, decoder=greedy, name="finetune/stock")]
    recognitions.append(recognize(system, decoder=greedy, name="finetune/finetuned"))
    if pretrained.has_ctc:
        with_trigram = asr.CtcSearch(16, ngram=asr.train_ngram("finetune/trigram", corpus), scales=SCALES)
        recognitions.append(recognize(system, decoder=with_trigram, name="finetune/finetuned+lm"))
    asr.report("finetune", recognitions)
    return corpus, system, recognitions


def _minutes() -> float | None:
    try:
        return float(given) if (given := os.environ.get("ASR_MINUTES")) else None
    except ValueError:
        raise asr.ConfigError(f"ASR_MINUTES must be a number, not {given!r}") from None
