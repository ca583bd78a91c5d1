"""What a synthesiser has been taught: its phonemes, its speakers, and how they pronounce their words."""

import json
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

from recipe.base.errors import DataError, first_few, near_match
from recipe.base.files import FilePath, read_text, write_text

PAUSE = 0  # the label, which is that of silence in an alignment
UNNAMED_SPEAKER = "unnamed"


@dataclass(frozen=True, kw_only=True)
class Inventory:
    """The labels of a synthesiser's inputs.

    Attributes:
        phonemes: The name of each label. The first is the pause.
        speakers: Likewise.
        pronunciations: The phonemes of each word of the training, in the variant that was said most often.
    """

    phonemes: list[str]
    speakers: list[str]
    pronunciations: dict[str, list[str]]

    def speaker_label(self, speaker: str) -> int:
        if speaker not in self._speaker_labels:
            hint = near_match(speaker, self.speakers) or f" It has {first_few(self.speakers, 10)}."
            raise DataError(f"the synthesiser has no speaker {speaker!r}.{hint}")
        return self._speaker_labels[speaker]

    def speaker_for(self, tag: str, speaker: str | None) -> str:
        """`speaker` if the synthesiser knows them. Otherwise the utterance's tag picks one, as if by chance."""
        if speaker in self._speaker_labels:
            return speaker
        return self.speakers[zlib.crc32(tag.encode()) % len(self.speakers)]

    def labels(self, words: Iterable[Sequence[str]]) -> list[int]:
        """The labels of words that are given by their phonemes, with a pause between them and at both ends."""
        labels = [PAUSE]
        for word in words:
            labels += [*(self.phoneme_labels[phoneme] for phoneme in word), PAUSE]
        return labels

    @cached_property
    def phoneme_labels(self) -> dict[str, int]:
        return {phoneme: label for label, phoneme in enumerate(self.phonemes)}

    @cached_property
    def _speaker_labels(self) -> dict[str, int]:
        return {speaker: label for label, speaker in enumerate(self.speakers)}


def write_inventory(inventory: Inventory, path: FilePath) -> None:
    write_text(path, json.dumps(asdict(inventory), ensure_ascii=False) + "\n", checksum=True)


def read_inventory(path: FilePath) -> Inventory:
    return Inventory(**json.loads(read_text(path)))
