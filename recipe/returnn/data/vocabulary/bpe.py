"""Splitting words by the merges that subword-nmt learned."""

from collections.abc import Container, Iterator
from functools import lru_cache
from itertools import pairwise

from recipe.base.errors import DataError
from recipe.base.files import FilePath, read_text

MAX_WORD_CHARACTERS = 4096
_WORD_END = "</w>"
_CONTINUED = "@@"
_CACHED_WORDS = 2**16


class BytePairSplitter:
    """Splits text into BPE pieces as RETURNN does: a merge whose result is not among `labels` is undone."""

    def __init__(self, codes_file: FilePath, labels: Container[str]) -> None:
        self._labels = labels
        self._end_is_a_symbol, merges = _read_codes(codes_file)
        self._ranks = {pair: rank for rank, pair in reversed(list(enumerate(merges)))}
        self._halves = {left + right: (left, right) for left, right in self._ranks}
        self._word_labels = lru_cache(_CACHED_WORDS)(self._split_word)

    def split(self, text: str) -> Iterator[str]:
        """The pieces of a text. The words of a class such as `$name { any words }` are not split."""
        after_class = in_braces = False
        for word in text.split():
            if word[0] == "$" and len(word) > 1:
                after_class = True
            elif after_class and word[0] == "{":
                in_braces = True
            elif not in_braces or word[0] == "}":
                after_class = in_braces = False
                yield from self._word_labels(word)
                continue
            yield word

    def _split_word(self, word: str) -> tuple[str, ...]:
        if len(word) > MAX_WORD_CHARACTERS:
            raise DataError(f"the word {word[:20]!r}... is longer than {MAX_WORD_CHARACTERS} characters")
        *inner, last = self._merge(word)
        waiting = [(last, True), *((piece, False) for piece in reversed(inner))]
        labels = []
        while waiting:
            piece, is_last = waiting.pop()
            label = piece if is_last else piece + _CONTINUED
            halves = self._halves.get(piece + _WORD_END if is_last else piece)
            if label in self._labels or halves is None:
                labels.append(label)
            else:
                waiting += [(halves[1][: -len(_WORD_END)] if is_last else halves[1], is_last), (halves[0], False)]
        return tuple(labels)

    def _merge(self, word: str) -> list[str]:
        pieces = [*word, _WORD_END] if self._end_is_a_symbol else [*word[:-1], word[-1] + _WORD_END]
        while known := [pair for pair in pairwise(pieces) if pair in self._ranks]:
            left, right = min(known, key=self._ranks.__getitem__)
            merged: list[str] = []
            for piece in pieces:
                if piece == right and merged and merged[-1] == left:
                    merged[-1] += piece
                else:
                    merged.append(piece)
            pieces = merged
        last = pieces.pop().removesuffix(_WORD_END)
        return [*pieces, last] if last else pieces


def _read_codes(path: FilePath) -> tuple[bool, list[tuple[str, str]]]:
    """Whether the end of a word is a symbol of its own, as in version 0.1, and the merges in order."""
    version: str | None = None
    merges: list[tuple[str, str]] = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        match line.split():
            case ["#version:", version] if not merges:
                if version not in ("0.1", "0.2"):
                    raise DataError(f"{path}, line {number}: BPE codes have the version 0.1 or 0.2, not {version:.20}")
            case [left, right]:
                merges.append((left, right))
            case [_, *_]:
                raise DataError(f"{path}, line {number}: expected the two symbols of a merge, found {line!r:.60}")
    if version is None and not merges:
        raise DataError(f"{path}: is empty, but should list the merges of BPE")
    return version != "0.2", merges
