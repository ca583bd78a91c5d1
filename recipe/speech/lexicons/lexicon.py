"""A pronunciation lexicon in memory."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from recipe.base.errors import DataError, first_few

SHOWN_WORDS = 200
# Only ARPAbet's vowels have stress marks. In other phone sets a digit may be a tone.
_STRESSED_VOWEL = re.compile(r"(A[AEHOWXY]|AXR|E[HRY]|I[HXY]|O[WY]|U[HWX])[012]")


@dataclass(frozen=True, slots=True)
class Pronunciation:
    """One way to say a word.

    Attributes:
        units: Its phonemes, letters or subword labels.
        probability: Above 0 and at most 1. As in Kaldi, those of a word need not sum to 1.
    """

    units: tuple[str, ...]
    probability: float = 1.0


@dataclass(frozen=True)
class Lexicon:
    """Words and their pronunciations. Silence is neither a word nor a unit.

    Attributes:
        words: Each word's pronunciation variants, in the order of the file.
    """

    words: Mapping[str, tuple[Pronunciation, ...]]

    @classmethod
    def of(cls, entries: Iterable[tuple[str, Pronunciation]]) -> Self:
        """The lexicon of (word, pronunciation) pairs. A repeated pronunciation keeps its highest probability."""
        words: dict[str, dict[tuple[str, ...], Pronunciation]] = {}
        for word, new in entries:
            variants = words.setdefault(word, {})
            if variants.setdefault(new.units, new).probability < new.probability:
                variants[new.units] = new
        return cls({word: tuple(variants.values()) for word, variants in words.items()})

    @cached_property
    def units(self) -> tuple[str, ...]:
        """The units that occur in the pronunciations, sorted."""
        return tuple(sorted({unit for _, each in self.entries() for unit in each.units}))

    def entries(self) -> Iterator[tuple[str, Pronunciation]]:
        """Each pronunciation with its word."""
        return ((word, each) for word, variants in self.words.items() for each in variants)

    def without_stress(self) -> Self:
        """The lexicon in which AH0, AH1 and AH2 are all AH. Variants that then sound alike are one."""
        plain = {unit: unit[:-1] if _STRESSED_VOWEL.fullmatch(unit.upper()) else unit for unit in self.units}
        return self.of(
            (word, replace(each, units=tuple(map(plain.__getitem__, each.units)))) for word, each in self.entries()
        )

    def require(self, words: Iterable[str], source: str) -> None:
        """Raises one error that lists all the `words` without a pronunciation. `source` says where they are from."""
        if not (missing := sorted(set(words).difference(self.words))):
            return
        message = f"The lexicon has no pronunciation for {len(missing):,} of the words of {source}: "
        message += first_few(missing, SHOWN_WORDS)
        for case in ("upper", "lower"):
            if 2 * len(set(map(getattr(str, case), self.words)).intersection(missing)) > len(missing):
                message += f". Most differ only in letter case: use get_lexicon(..., case={case!r})."
                break
        raise DataError(message)
