"""From a forced alignment to the inputs on which a synthesiser is trained."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from recipe.base.errors import DataError
from recipe.base.files import FilePath, write_text
from recipe.returnn.data.hdf import HDFDataset, HDFWriter
from recipe.speech.manifest import Utterance, read_manifest
from recipe.speech.synthesis.inventory import PAUSE, UNNAMED_SPEAKER, Inventory

HELD_OUT_ONE_IN, MAX_HELD_OUT = 30, 500


class Spoken(NamedTuple):
    """An aligned utterance. `durations` has one entry for each phoneme, and one for a pause around each word."""

    utterance: Utterance
    words: list[list[str]]
    durations: list[int]
    is_held_out: bool


def spoken_utterances(alignment: FilePath, manifest: FilePath, phonemes: Sequence[str]) -> Iterator[Spoken]:
    """The utterances that are in an `AlignmentJob`'s file of phonemes."""
    with HDFDataset([alignment]) as dataset:
        if len(dataset) < 2:
            raise DataError(f"{alignment}: a synthesiser needs at least two aligned utterances")
        indices = {tag: index for index, tag in enumerate(dataset.tags)}
        one_in = max(HELD_OUT_ONE_IN, -(-len(dataset) // MAX_HELD_OUT))
        for utterance in read_manifest(manifest):
            if (index := indices.get(utterance.id)) is None:
                continue
            labels, lengths, positions = (dataset.read(index, key).tolist() for key in ("data", "durations", "words"))
            words, durations = list[list[str]](), [0]
            for label, length, position in zip(labels, lengths, positions, strict=True):
                if label == PAUSE:
                    durations[-1] += length
                elif position == len(words):
                    words.append([phonemes[label]])
                    durations += [length, 0]
                else:
                    words[-1].append(phonemes[label])
                    durations.insert(-1, length)
            yield Spoken(utterance, words, durations, index % one_in == 1)


def inventory_of(spoken: Iterator[Spoken], phonemes: Sequence[str]) -> Inventory:
    speakers, variants = set(), defaultdict[str, Counter[tuple[str, ...]]](Counter)
    for each in spoken:
        if not each.is_held_out:
            speakers.add(each.utterance.speaker or UNNAMED_SPEAKER)
        for word, variant in zip(each.utterance.text.split(), each.words, strict=True):
            variants[word][tuple(variant)] += 1
    commonest = {word: list(counts.most_common(1)[0][0]) for word, counts in sorted(variants.items())}
    return Inventory(phonemes=list(phonemes), speakers=sorted(speakers), pronunciations=commonest)


def write_training_inputs(
    spoken: Iterator[Spoken], inventory: Inventory, *, inputs: FilePath, train_tags: FilePath, dev_tags: FilePath
) -> None:
    """Writes the files that `SynthesizerDataJob` describes."""
    train, dev = list[str](), list[str]()
    with HDFWriter(inputs, len(inventory.phonemes), sparse=True) as writer:
        for utterance, words, durations, is_held_out in spoken:
            speaker = inventory.speaker_label(inventory.speaker_for(utterance.id, utterance.speaker or UNNAMED_SPEAKER))
            others = {"durations": np.array(durations, np.int32), "speaker": np.array([speaker], np.int32)}
            writer.add(utterance.id, inventory.labels(words), others)
            (dev if is_held_out else train).append(utterance.id)
    write_text(train_tags, f"{train!r}\n")
    write_text(dev_tags, f"{dev!r}\n")
