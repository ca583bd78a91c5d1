"""The results of an experiment, for programs and for people."""

from collections.abc import Iterable, Sequence
from typing import Any

from recipe.speech.scoring.score import Score

SYNTHETIC_NOTE = "The corpus is synthetic speech. These figures say nothing about accuracy on real speech."
_HEADINGS = {
    "system": "system",
    "split": "split",
    "wer": "WER %",
    "cer": "CER %",
    "errors": "errors",
    "words": "words",
    "substitutions": "sub",
    "deletions": "del",
    "insertions": "ins",
    "oov": "OOV %",
}


def result_row(system: str, split: str, score: Score, *, synthetic: bool) -> dict[str, Any]:
    """One entry of results.json."""
    return {
        "system": system,
        "split": split,
        "wer": score.words.error_rate,
        "errors": score.words.errors,
        "words": score.words.reference_length,
        "substitutions": score.words.substitutions,
        "deletions": score.words.deletions,
        "insertions": score.words.insertions,
        "cer": score.characters.error_rate,
        "character_errors": score.characters.errors,
        "characters": score.characters.reference_length,
        "utterances": score.utterances,
        "synthetic": synthetic,
        **({"normalization": score.normalization} if score.normalization else {}),
    }


def normalization_notes(normalizations: Iterable[tuple[str, str]]) -> list[str]:
    """From each system's name and `Score.normalization`, a sentence for each way in which texts were normalised."""
    systems: dict[str, dict[str, None]] = {}
    for system, normalization in normalizations:
        systems.setdefault(normalization, {})[system] = None
    return [
        f"Before scoring{'' if len(systems) == 1 else ' ' + ', '.join(names)}, in both texts: {normalization}."
        for normalization, names in systems.items()
        if normalization
    ]


def summary(rows: Sequence[dict[str, Any]], notes: Sequence[str] = ()) -> str:
    """A plain table, with names to the left and numbers to the right, and the notes below it."""
    columns = []
    for key, heading in _HEADINGS.items():
        if key == "oov" and not any(key in row for row in rows):  # Only a system with a lexicon has it.
            continue
        form = "{:.2f}" if heading.endswith("%") else "{}"
        cells = [heading, *(form.format(row[key]) if key in row else "-" for row in rows)]
        pad = str.ljust if key in ("system", "split") else str.rjust
        width = max(map(len, cells))
        columns.append([pad(cell, width) for cell in cells])
    lines = ["  ".join(cells) for cells in zip(*columns, strict=True)]
    notes = [*normalization_notes((row["system"], row.get("normalization", "")) for row in rows), *notes]
    if any(row["synthetic"] for row in rows):
        notes = [SYNTHETIC_NOTE, *notes]
    if notes:
        lines += ["", *notes]
    return "\n".join(lines) + "\n"
