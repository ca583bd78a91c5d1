"""Word and character errors of hypotheses against a manifest."""

import json
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Self

from recipe.corpora.errors import raise_problems
from recipe.corpora.listing import tidy
from recipe.corpora.manifest import read_manifest
from recipe.returnn.data.files import FilePath, atomic_path, read_text, write_text
from recipe.scoring.alignment import Step, align
from recipe.scoring.errors import ScoringError
from recipe.scoring.hypotheses import read_hypotheses

VERSION = 1
MAX_ALIGNMENT_CELLS = 2**28
# sclite ignores the case of A to Z, and of no other letter.
_FOLD_CASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


@dataclass(frozen=True, kw_only=True)
class Counts:
    """How the words, or the characters, of the references fared."""

    correct: int
    substitutions: int
    deletions: int
    insertions: int

    @classmethod
    def of(cls, kinds: Counter[str]) -> Self:
        return cls(correct=kinds["C"], substitutions=kinds["S"], deletions=kinds["D"], insertions=kinds["I"])

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def reference_length(self) -> int:
        return self.correct + self.substitutions + self.deletions

    @property
    def error_rate(self) -> float:
        """In percent."""
        return 100 * self.errors / self.reference_length


@dataclass(frozen=True, kw_only=True)
class Score:
    utterances: int
    words: Counts
    characters: Counts

    def write(self, path: FilePath) -> None:
        write_text(path, json.dumps({"version": VERSION, **asdict(self)}, indent=2) + "\n")

    @classmethod
    def read(cls, path: FilePath) -> Self:
        try:
            stored = json.loads(read_text(path))
            if stored["version"] != VERSION:
                raise ScoringError(f"{path} has score version {stored['version']}; this Boulder reads {VERSION}")
            words, characters = Counts(**stored["words"]), Counts(**stored["characters"])
            return cls(utterances=stored["utterances"], words=words, characters=characters)
        except (ValueError, KeyError, TypeError):
            raise ScoringError(f"{path} is not the out_score of a ScoreJob") from None


def align_texts(reference: str, hypothesis: str, *, characters: bool, case_sensitive: bool = False) -> list[Step]:
    """The alignment of the words, or of the characters without the spaces."""
    texts = [text if case_sensitive else text.translate(_FOLD_CASE) for text in (reference, hypothesis)]
    said, heard = (text.replace(" ", "") if characters else text.split() for text in texts)
    return align(said, heard)


def score(search_file: FilePath, manifest: FilePath, alignments: FilePath, *, case_sensitive: bool = False) -> Score:
    """Scores every utterance of the manifest, and writes the word alignments as text."""
    hypotheses = read_hypotheses(search_file)
    references = [(utterance.id, utterance.text) for utterance in read_manifest(manifest)]
    raise_problems(f"{search_file} does not fit {manifest}", _mismatches(references, hypotheses), ScoringError)
    if not any(text.split() for _, text in references):
        raise ScoringError(f"{manifest} has no words, so there is no error rate")
    words: Counter[str] = Counter()
    characters: Counter[str] = Counter()
    with atomic_path(alignments) as partial, partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
        for tag, text in references:
            pair = tidy(text), tidy(hypotheses[tag])
            steps = align_texts(*pair, characters=False, case_sensitive=case_sensitive)
            words.update(step.kind for step in steps)
            characters.update(step.kind for step in align_texts(*pair, characters=True, case_sensitive=case_sensitive))
            print(_show_alignment(tag, pair[0].split(), pair[1].split(), steps), file=file)
    return Score(utterances=len(references), words=Counts.of(words), characters=Counts.of(characters))


def _mismatches(references: Sequence[tuple[str, str]], hypotheses: Mapping[str, str]) -> list[str]:
    tags = Counter(tag for tag, _ in references)
    return [
        *(f"{tag!r} is repeated in the manifest" for tag, count in tags.items() if count > 1),
        *(f"{tag!r} has no hypothesis" for tag in tags if tag not in hypotheses),
        *(f"{tag!r} is not in the manifest" for tag in hypotheses if tag not in tags),
        *(
            f"{tag!r} is too long to align: {len(text)} by {len(hypotheses[tag])} characters"
            f" is over the limit of {MAX_ALIGNMENT_CELLS}"
            for tag, text in references
            if len(text) * len(hypotheses.get(tag, "")) > MAX_ALIGNMENT_CELLS
        ),
    ]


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
    """The columns that a terminal gives it."""
    visible = (character for character in word if not unicodedata.combining(character))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in visible)
