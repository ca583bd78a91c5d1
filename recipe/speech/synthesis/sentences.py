"""From sentences to a synthesiser's inputs."""

import json
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from recipe.base.errors import DataError
from recipe.base.files import FilePath, atomic_path, open_text
from recipe.returnn.data.hdf import HDFWriter
from recipe.speech.lexicons import Lexicon
from recipe.speech.synthesis.inventory import Inventory
from recipe.speech.synthesis.text import length_problem


class Line(NamedTuple):
    """A sentence of a script, and who says it."""

    id: str
    text: str
    speaker: str


class Pronouncer:
    """Looks words up: among those of the training, then in the lexicon, and then by letters if it was trained on those.

    A word that isn't found as it is written is tried in the other letter case, and without punctuation around it.
    """

    def __init__(self, inventory: Inventory, lexicon: Lexicon) -> None:
        self._inventory, self._lexicon = inventory, lexicon
        self._by_letters = all(list(word) == units for word, units in inventory.pronunciations.items())

    def __call__(self, word: str) -> list[str] | None:
        """The word's phonemes, or None if it can't be pronounced. Mere punctuation has an empty list."""
        bare = word.strip("".join(each for each in word if unicodedata.category(each).startswith("P")))
        for form in (word, word.lower(), word.upper(), bare, bare.lower(), bare.upper()):
            for phonemes in self._variants(form):
                if all(phoneme in self._inventory.phoneme_labels for phoneme in phonemes):
                    return phonemes
        return None if bare else []

    def _variants(self, word: str) -> Iterator[list[str]]:
        if word in self._inventory.pronunciations:
            yield self._inventory.pronunciations[word]
        for variant in sorted(self._lexicon.words.get(word, ()), key=lambda each: -each.probability):
            yield list(variant.units)
        if self._by_letters:
            yield list(word)


def write_inputs(
    lines: Iterable[Line], inventory: Inventory, lexicon: Lexicon, *, inputs: FilePath, script: FilePath
) -> list[str]:
    """Writes the files that `PhonemizeJob` describes. Returns the words that were left out, as it can't say them."""
    pronounce, unknown = Pronouncer(inventory, lexicon), set[str]()
    with (
        HDFWriter(inputs, len(inventory.phonemes), sparse=True) as writer,
        atomic_path(script, checksum=True) as partial,
        partial.open("w", encoding="utf-8") as file,
    ):
        for line in lines:
            if problem := length_problem(line.text):
                raise DataError(f"utterance {line.id!r}: {problem}")
            words = line.text.split()
            said = [pronounce(word) for word in words]
            unknown.update(word for word, phonemes in zip(words, said, strict=True) if phonemes is None)
            speaker = np.array([inventory.speaker_label(line.speaker)], np.int32)
            writer.add(line.id, inventory.labels(filter(None, said)), {"speaker": speaker})
            print(json.dumps(line._asdict(), ensure_ascii=False), file=file)
    return sorted(unknown)


def read_script(path: FilePath) -> Iterator[Line]:
    with open_text(path) as lines:
        yield from (Line(**json.loads(line)) for line in lines)
