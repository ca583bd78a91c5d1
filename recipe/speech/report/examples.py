"""The worst utterances, each with its audio and with a plot of word times for each system."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from recipe.base.errors import BoulderError
from recipe.speech.inference.folder import read_model
from recipe.speech.inference.runner import ModelRunner
from recipe.speech.manifest import Utterance
from recipe.speech.report.clips import MAX_SECONDS, Clip, PlacedWord, clip_of, placed_words
from recipe.speech.report.error_analysis import ErrorAnalysis
from recipe.speech.scoring.score import Aligned

MAX_PLOTTED_SYSTEMS = 3
MAX_WORDS = 200


@dataclass
class Example:
    """One utterance on the page. `aligned` and `placed` are keyed by system. `notes` say what is missing, and why."""

    utterance: Utterance
    aligned: dict[str, Aligned]
    clip: Clip | None = None
    placed: dict[str, list[PlacedWord]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def examples_of(splits: Sequence[ErrorAnalysis]) -> list[list[Example]]:
    """The examples of each split. Missing audio, or a model without word times, gives a note and not an error."""
    examples = []
    by_model: dict[str, list[tuple[str, Example]]] = defaultdict(list)
    for analysis in splits:
        names = [recognition.system for recognition in analysis.systems]
        examples.append([with_clip(each[0].utterance, dict(zip(names, each, strict=True))) for each in analysis.worst])
        for recognition in analysis.systems[:MAX_PLOTTED_SYSTEMS]:
            for example in examples[-1]:
                if recognition.model is None:
                    example.notes.append(f"No plot for {recognition.system}: it has no exported model.")
                elif _can_be_plotted(example, recognition.system):
                    example.placed[recognition.system] = []  # keeps the order of the systems
                    by_model[os.fspath(recognition.model)].append((recognition.system, example))
    for folder, wanted in by_model.items():
        _place_words(folder, wanted)
    return examples


def with_clip(utterance: Utterance, aligned: dict[str, Aligned]) -> Example:
    notes = [f"Only the first {MAX_SECONDS} s are here, without plots."] if utterance.duration > MAX_SECONDS else []
    try:
        return Example(utterance, aligned, clip_of(utterance), notes=notes)
    except BoulderError as error:
        return Example(utterance, aligned, notes=[f"No audio: {error}"])


def _can_be_plotted(example: Example, system: str) -> bool:
    aligned = example.aligned[system]
    return bool(example.clip) and aligned.utterance.duration <= MAX_SECONDS and len(aligned.hypothesis) <= MAX_WORDS


def _place_words(folder: str, wanted: list[tuple[str, Example]]) -> None:
    """Adds one model's plots to the examples, so that only one model is in memory at a time."""
    runner = None
    for system, example in wanted:
        try:
            runner = runner or ModelRunner(read_model(folder))
            example.placed[system] = placed_words(runner, example.aligned[system])
        except BoulderError as error:
            del example.placed[system]
            example.notes.append(f"No plot for {system}: {str(error).removeprefix(f'{folder}: ')}")
