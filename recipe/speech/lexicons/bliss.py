"""Bliss XML, the lexicon format of RASR and i6_core."""

import math
import sys
from contextlib import suppress
from xml.sax import ContentHandler, SAXParseException
from xml.sax.xmlreader import AttributesImpl, Locator

from recipe.base.errors import DataError, raise_problems
from recipe.base.files import FilePath
from recipe.speech.lexicons.lexicon import Pronunciation
from recipe.speech.text import tidy

_NOT_WORDS = ("silence", "blank", "sentence-begin", "sentence-end", "sentence-boundary")


def parse_bliss(content: bytes, path: FilePath) -> list[tuple[str, Pronunciation]]:
    """The entries of a file: each `orth` of a lemma with each of its `phon`s. Bad lemmas are reported together."""
    from defusedxml import EntitiesForbidden
    from defusedxml.expatreader import DefusedExpatParser

    parser = DefusedExpatParser(forbid_external=False)  # A DTD may be named. It is never fetched.
    parser.setContentHandler(handler := _Handler(path, parser))
    try:
        parser.feed(content)
        parser.close()
    except SAXParseException as error:
        raise DataError(f"{path}, line {error.getLineNumber()}: is not XML: {error.getMessage()}") from None
    except EntitiesForbidden:
        raise DataError(f"{path}, line {parser.getLineNumber()}: XML entities can't be defined in a lexicon") from None
    except (LookupError, ValueError) as error:
        raise DataError(f"{path}: its encoding can't be read ({error}). Save it as UTF-8.") from None
    raise_problems(f"{path} cannot be used as a lexicon", handler.problems)
    return handler.entries


class _Handler(ContentHandler):
    def __init__(self, path: FilePath, locator: Locator) -> None:
        super().__init__()
        self.entries: list[tuple[str, Pronunciation]] = []
        self.problems: list[str] = []
        self._path, self._position = path, locator
        self._open: list[tuple[str, dict[str, str], int]] = []  # Each open element's tag, attributes and line.
        self._text: list[str] = []
        self._inventory: set[str] = set()
        self._orths: list[str] = []
        self._phons: list[tuple[str, dict[str, str]]] = []

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        line = self._position.getLineNumber() or 1
        if not self._open and name != "lexicon":
            raise DataError(f"{self._path}, line {line}: starts with <{name:.60}>, where a Bliss lexicon has <lexicon>")
        self._open.append((name, dict(attrs), line))
        self._text = []

    def characters(self, content: str) -> None:
        self._text.append(content)

    def endElement(self, name: str) -> None:
        _, attributes, line = self._open.pop()
        text, self._text = tidy("".join(self._text)), []
        match self._open[-1][0] if self._open else "", name:
            case "phoneme", "symbol":
                self._inventory.add(text)
            case "lemma", "orth" if text:
                self._orths.append(text)
            case "lemma", "phon" if text:
                self._phons.append((text, attributes))
            case _, "lemma":
                try:
                    self._add_lemma(attributes.get("special"))
                except ValueError as error:
                    self.problems.append(f"line {line}: {error}")
                self._orths, self._phons = [], []

    def _add_lemma(self, special: str | None) -> None:
        if special in _NOT_WORDS or (special and not self._phons):
            return
        variants = [self._pronunciation(*phon) for phon in self._phons]
        for word in self._orths:
            if " " in word:
                raise ValueError(f"{word!r:.60} is several words. Give each a lemma, or join them with '_'.")
            if not variants:
                raise ValueError(f"{word!r:.60} has no pronunciation")
            self.entries += [(word, each) for each in variants]

    def _pronunciation(self, text: str, attributes: dict[str, str]) -> Pronunciation:
        units = tuple(map(sys.intern, text.split()))
        if self._inventory and (unknown := set(units) - self._inventory):
            raise ValueError(f"the phoneme {min(unknown)!r:.60} is not in the phoneme inventory")
        with suppress(ValueError, OverflowError):
            probability = float(attributes.get("weight", 1)) * math.exp(-float(attributes.get("score", 0)))
            if 0 < probability <= 1:
                return Pronunciation(units, probability)
        raise ValueError("a <phon>'s weight must be above 0 and at most 1, and its score at least 0")
