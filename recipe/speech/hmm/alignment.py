"""From best paths to alignments: the state of each frame, the durations of phonemes, and the times of words."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote

import numpy as np

from recipe.base.errors import DataError, first_few
from recipe.base.files import FilePath, write_text, writing
from recipe.returnn.data.hdf import HDFDataset, HDFWriter
from recipe.speech.hmm.automata import NO_WORD, Automaton, Transcripts
from recipe.speech.hmm.framing import Framing
from recipe.speech.hmm.topology import SILENCE, HmmTopology
from recipe.speech.manifest import Utterance, read_manifest
from recipe.speech.scoring.ctm import TimedWord, read_word_times, write_word_times


@dataclass(frozen=True)
class AlignedUtterance:
    """An utterance's alignment.

    Attributes:
        labels: The state's label in each frame.
        phonemes: The phonemes and silences in order, as indices into the topology's `units`.
        durations: The number of frames of each of those.
        positions: The position of each one's word in the transcript, or `NO_WORD` for silence.
        words: The words with their times.
    """

    labels: np.ndarray
    phonemes: np.ndarray
    durations: np.ndarray
    positions: np.ndarray
    words: list[TimedWord]


def follow_path(
    path: np.ndarray, automaton: Automaton, topology: HmmTopology, words: list[str], boundaries: np.ndarray
) -> AlignedUtterance:
    """The alignment that a path stands for. `path` has an arc for each frame, and `boundaries` the frames' times."""
    labels, positions = automaton.labels[path], automaton.words[path]
    units = np.array([topology.unit(label) for label in range(topology.num_labels)])
    is_first_state = np.diff(units, prepend=-1) != 0
    starts = np.flatnonzero((np.diff(automaton.states[path], prepend=-1) != 0) & is_first_state[labels])
    changes = [0, *(np.flatnonzero(np.diff(positions)) + 1), len(path)]
    timed = [
        TimedWord(words[positions[start]], float(boundaries[start]), float(boundaries[end]))
        for start, end in pairwise(changes)
        if positions[start] != NO_WORD
    ]
    durations = np.diff(starts, append=len(path)).astype(np.int32)
    return AlignedUtterance(labels, units[labels[starts]], durations, positions[starts].astype(np.int32), timed)


def write_alignments(
    paths: FilePath,
    manifest: FilePath,
    transcripts: Transcripts,
    framing: Framing,
    *,
    states: FilePath,
    phonemes: FilePath,
    word_times: FilePath,
    unaligned: FilePath,
) -> None:
    """Writes the four files that `AlignmentJob` describes, from an HDF file with the arcs of the best paths."""
    topology, failures, times = transcripts.topology, list[str](), []
    with (
        HDFWriter(states, topology.num_labels, sparse=True) as states_file,
        HDFWriter(phonemes, len(topology.units), sparse=True) as phonemes_file,
    ):
        for utterance, path in _paths(paths, manifest):
            if missing := transcripts.missing_words(utterance.text):
                failures.append(f"{utterance.id}\tthe lexicon lacks {' '.join(dict.fromkeys(missing))}")
            elif path[0] < 0:
                failures.append(f"{utterance.id}\t{len(path)} frames are too few for its transcript")
            else:
                boundaries = framing.boundaries(len(path), utterance.duration)
                automaton = transcripts.automaton(utterance.text)
                aligned = follow_path(path, automaton, topology, utterance.text.split(), boundaries)
                states_file.add(utterance.id, aligned.labels)
                extra = {"durations": aligned.durations, "words": aligned.positions}
                phonemes_file.add(utterance.id, aligned.phonemes, extra)
                times.append((utterance.id, aligned.words))
        if not times:
            raise DataError(f"no utterance of {manifest} could be aligned: {first_few(failures, 3, '; ')}")
    write_word_times(word_times, times)
    write_text(unaligned, "".join(f"{line}\n" for line in failures))
    print(f"Aligned {len(times):,} of {len(times) + len(failures):,} utterances")


def write_textgrids(
    folder: FilePath,
    manifest: FilePath,
    phonemes: FilePath,
    word_times: FilePath,
    topology: HmmTopology,
    framing: Framing,
) -> None:
    """Writes `ID.TextGrid` for each aligned utterance, with the tiers `words` and `phones`. Silence has no text."""
    from praatio import textgrid

    words = read_word_times(word_times)
    durations = {utterance.id: utterance.duration for utterance in read_manifest(manifest)}
    with HDFDataset([phonemes]) as dataset:
        for index, tag in enumerate(dataset.tags):
            units = [topology.units[unit] for unit in dataset.read(index, "data")]
            ends = np.cumsum([0, *dataset.read(index, "durations")])
            spans = pairwise(framing.boundaries(ends[-1], durations[tag])[ends].tolist())
            tiers = {
                "words": [(word.start, word.end, word.word) for word in words[tag]],
                "phones": [(*span, unit) for span, unit in zip(spans, units, strict=True) if unit != SILENCE],
            }
            grid = textgrid.Textgrid()
            for name, entries in tiers.items():
                grid.addTier(textgrid.IntervalTier(name, entries, 0, durations[tag]))
            with writing(file := Path(folder, quote(tag, safe="") + ".TextGrid")):
                grid.save(os.fspath(file), "long_textgrid", includeBlankSpaces=True)


def _paths(paths: FilePath, manifest: FilePath) -> Iterator[tuple[Utterance, np.ndarray]]:
    with HDFDataset([paths]) as dataset:
        indices = {tag: index for index, tag in enumerate(dataset.tags)}
        for utterance in read_manifest(manifest):
            if utterance.id not in indices:
                raise DataError(f"{paths} has no path for the utterance {utterance.id!r} of {manifest}")
            yield utterance, dataset.read(indices[utterance.id], "data").ravel().astype(np.int64)


def write_counted_priors(path: FilePath, alignment: FilePath, size: int) -> None:
    """Writes the share of the frames that each of `size` labels has in an HDF file of labels."""
    with HDFDataset([alignment]) as dataset:
        counts = np.zeros(size)
        for index in range(len(dataset)):
            counts += np.bincount(dataset.read(index, "data"), minlength=size)
    if not counts.any():
        raise DataError(f"{alignment} has no frames to count")
    with np.errstate(divide="ignore"):
        write_text(path, "".join(f"{value:.18e}\n" for value in np.log(counts / counts.sum())), checksum=True)
