"""Word and character errors of hypotheses against a manifest."""

import json
import math
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

from recipe.base.errors import DataError
from recipe.base.files import FilePath, atomic_path, read_text, write_text
from recipe.speech.manifest import Utterance
from recipe.speech.scoring.alignment import Step, align
from recipe.speech.scoring.hypotheses import paired
from recipe.speech.scoring.normalizer import Comparison, Normalizer

VERSION = 1
# sclite ignores the case of A to Z, and of no other letter.
FOLD_CASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


@dataclass(frozen=True, kw_only=True)
class Counts:
    """The numbers of correct, substituted, deleted and inserted words, or characters."""

    correct: int
    substitutions: int
    deletions: int
    insertions: int

    @classmethod
    def of(cls, kinds: Counter[str]) -> Self:
        return cls(correct=kinds["C"], substitutions=kinds["S"], deletions=kinds["D"], insertions=kinds["I"])

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: count + getattr(other, name) for name, count in vars(self).items()})

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def reference_length(self) -> int:
        return self.correct + self.substitutions + self.deletions

    @property
    def error_rate(self) -> float:
        """Errors per reference token, in percent. Without any reference tokens it is 0, or with insertions infinite."""
        if not self.reference_length:
            return math.inf if self.errors else 0.0
        return 100 * self.errors / self.reference_length


@dataclass(frozen=True, kw_only=True)
class Score:
    """The word and character counts of a set of utterances. It is what `ScoreJob.out_score` holds.

    `normalization` says what was done to both texts first, if anything.

    Example:
        wer = Score.read("output/asr/score.json").words.error_rate
    """

    utterances: int
    words: Counts
    characters: Counts
    normalization: str = ""

    def write(self, path: FilePath) -> None:
        fields = {name: value for name, value in asdict(self).items() if value != ""}
        write_text(path, json.dumps({"version": VERSION, **fields}, indent=2) + "\n", checksum=True)

    @classmethod
    def read(cls, path: FilePath) -> Self:
        try:
            stored = json.loads(read_text(path))
            if stored["version"] != VERSION:
                raise DataError(f"{path} has score version {stored['version']}; this Boulder reads {VERSION}")
            words, characters = Counts(**stored["words"]), Counts(**stored["characters"])
            numbers = [stored["utterances"], *vars(words).values(), *vars(characters).values()]
            if not all(type(number) is int and number >= 0 for number in numbers):
                raise DataError(f"{path}: has a count that is not a whole number from 0")
            normalization = str(stored.get("normalization", ""))
            return cls(utterances=stored["utterances"], words=words, characters=characters, normalization=normalization)
        except (ValueError, KeyError, TypeError, RecursionError):
            raise DataError(f"{path} is not the out_score of a ScoreJob") from None


@dataclass(frozen=True, kw_only=True)
class Aligned:
    """The word alignment of one utterance. `steps` has positions in `reference` and `hypothesis`.

    Those two are normalised. `recognized` is the hypothesis as the system wrote it.
    """

    utterance: Utterance
    reference: list[str]
    hypothesis: list[str]
    steps: list[Step]
    recognized: str = ""

    @property
    def counts(self) -> Counts:
        return Counts.of(Counter(step.kind for step in self.steps))


def align_texts(reference: str, hypothesis: str, *, characters: bool, case_sensitive: bool = False) -> list[Step]:
    """The alignment of the words, or of the characters without the spaces."""
    texts = [text if case_sensitive else text.translate(FOLD_CASE) for text in (reference, hypothesis)]
    said, heard = (text.replace(" ", "") if characters else text.split() for text in texts)
    return align(said, heard)


def aligned_utterances(
    search_file: FilePath, manifest: FilePath, *, case_sensitive: bool = False, normalizer: Normalizer | None = None
) -> Iterator[Aligned]:
    """The word alignments that `score` counts, in the manifest's order."""
    comparable = Comparison(normalizer, manifest)
    for utterance, hypothesis in paired(search_file, manifest):
        said, heard = comparable(utterance.text), comparable(hypothesis)
        steps = align_texts(said, heard, characters=False, case_sensitive=case_sensitive)
        yield Aligned(
            utterance=utterance, reference=said.split(), hypothesis=heard.split(), steps=steps, recognized=hypothesis
        )


def score(
    search_file: FilePath,
    manifest: FilePath,
    alignments: FilePath,
    *,
    case_sensitive: bool = False,
    normalizer: Normalizer | None = None,
) -> Score:
    """Scores every utterance of the manifest, and writes the word alignments as text."""
    texts = ((utterance.id, utterance.text, hypothesis) for utterance, hypothesis in paired(search_file, manifest))
    return total(
        [score_texts(texts, alignments, Comparison(normalizer, manifest), case_sensitive=case_sensitive)], manifest
    )


def score_texts(
    texts: Iterable[Sequence[str]], alignments: FilePath, comparable: Comparison, *, case_sensitive: bool
) -> Score:
    """Scores (id, reference, hypothesis) triples, and writes the word alignments as text."""
    count = 0
    words: Counter[str] = Counter()
    characters: Counter[str] = Counter()
    with (
        atomic_path(alignments, checksum=True) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        for tag, reference, hypothesis in texts:
            pair = comparable(reference), comparable(hypothesis)
            steps = align_texts(*pair, characters=False, case_sensitive=case_sensitive)
            count += 1
            words.update(step.kind for step in steps)
            characters.update(step.kind for step in align_texts(*pair, characters=True, case_sensitive=case_sensitive))
            print(_show_alignment(tag, pair[0].split(), pair[1].split(), steps), file=file)
    return Score(
        utterances=count, words=Counts.of(words), characters=Counts.of(characters), normalization=str(comparable)
    )


def total(parts: Sequence[Score], manifest: FilePath) -> Score:
    """The score of a whole manifest, from those of its parts."""
    nothing = Counts.of(Counter())
    words = sum((part.words for part in parts), nothing)
    if not words.reference_length:
        raise DataError(
            f"{manifest} has no words, so there is no error rate (inserted words: {words.insertions})."
            " Score silent utterances together with some that have speech."
        )
    characters = sum((part.characters for part in parts), nothing)
    return replace(parts[0], utterances=sum(part.utterances for part in parts), words=words, characters=characters)


def _show_alignment(tag: str, reference: Sequence[str], hypothesis: Sequence[str], steps: Iterable[Step]) -> str:
    rows = [["REF: "], ["HYP: "], ["Eval:"]]
    for step in steps:
        said = "" if step.reference is None else reference[step.reference]
        heard = "" if step.hypothesis is None else hypothesis[step.hypothesis]
        width = max(_width(said), _width(heard), 1)
        cells = said or "*" * width, heard or "*" * width, "" if step.kind == "C" else step.kind
        for row, cell in zip(rows, cells, strict=True):
            row.append(cell + " " * (width - _width(cell)))
    return f"id: {tag}\n" + "".join(" ".join(row).rstrip() + "\n" for row in rows)


def _width(word: str) -> int:
    """How many columns the word takes in a terminal."""
    visible = (character for character in word if not unicodedata.combining(character))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in visible)
