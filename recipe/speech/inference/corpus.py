"""Word times for what a search has recognised in a corpus."""

from collections.abc import Iterator, Sequence

import numpy as np

from recipe.base.errors import DataError
from recipe.base.files import FilePath
from recipe.speech.audio.reading import read_utterance
from recipe.speech.inference.alignment import Alignment
from recipe.speech.inference.engine import Engine, SignalError
from recipe.speech.inference.folder import read_model
from recipe.speech.manifest import Utterance
from recipe.speech.scoring.ctm import TimedWord
from recipe.speech.scoring.score import aligned_utterances


def align_utterance(engine: Engine, utterance: Utterance, words: Sequence[str]) -> Alignment:
    samples = np.concatenate(list(read_utterance(utterance, engine.model.features.sample_rate)))
    try:
        return engine.align(samples, words)
    except SignalError as error:
        raise DataError(f"utterance {utterance.id!r}: {error}") from None


def corpus_word_times(
    model: FilePath, search_file: FilePath, manifest: FilePath
) -> Iterator[tuple[str, list[TimedWord]]]:
    engine = Engine(read_model(model))
    for each in aligned_utterances(search_file, manifest):
        yield each.utterance.id, align_utterance(engine, each.utterance, each.hypothesis).words
