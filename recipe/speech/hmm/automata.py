"""The HMM of a transcript, as the automaton that the loss `full_sum` and the layer `best_path` take."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recipe.base.errors import DataError, first_few
from recipe.base.files import FilePath
from recipe.returnn.data.hdf import HDFWriter
from recipe.returnn.graph.ops.automata import END, FIELDS, START
from recipe.speech.hmm.topology import SILENCE_LABEL, HmmTopology, Transitions
from recipe.speech.lexicons import Lexicon
from recipe.speech.manifest import Utterance

NO_WORD = -1


class Variant(NamedTuple):
    """One way to say a word: the labels of its states in order, and its log score."""

    labels: Sequence[int]
    score: float


@dataclass(frozen=True)
class Automaton:
    """A transcript's HMM.

    Attributes:
        arcs: `[arcs, 4]`: each one's source, target, label and score.
        states: For each arc, the HMM state in which its frame is spent. An arc into the end has another target.
        words: For each arc, the position of that state's word in the transcript, or `NO_WORD` for silence.
    """

    arcs: np.ndarray
    states: np.ndarray
    words: np.ndarray

    @property
    def labels(self) -> np.ndarray:
        return self.arcs[:, FIELDS.index("label")].astype(np.int32)


def build_automaton(
    words: Iterable[Sequence[Variant]],
    transitions: Transitions,
    silence: int = SILENCE_LABEL,
    skip: float | None = None,
) -> Automaton:
    """Any variant of each word in turn, with optional silence before, between and after them.

    Args:
        words: The variants of each word.
        transitions: The scores of loops and of steps forward.
        silence: The label of silence.
        skip: If given, a step may pass over a state that is not a word's last, and adds this to its score.
    """
    arcs: list[tuple[int, int, int, float]] = []
    word_of = [NO_WORD, NO_WORD]  # of each state, beginning with START and END

    def add_state(entries: dict[int, float], label: int, word: int, loop: float) -> int:
        state = len(word_of)
        word_of.append(word)
        arcs.extend((source, state, label, score) for source, score in (entries | {state: loop}).items())
        return state

    def with_silence(exits: dict[int, float]) -> dict[int, float]:
        return exits | {add_state(exits, silence, NO_WORD, transitions.silence_loop): transitions.silence_forward}

    # The states in which the transcript so far can end, with the score of leaving each.
    exits = with_silence({START: 0.0})
    for position, variants in enumerate(words):
        word_exits: dict[int, float] = {}
        for variant in variants:
            entries = {state: score + variant.score for state, score in exits.items()}
            skips: dict[int, float] = {}
            for label in variant.labels:
                state = add_state(entries | skips, label, position, transitions.loop)
                skips = {} if skip is None else {source: score + skip for source, score in entries.items()}
                entries = {state: transitions.forward}
            word_exits |= entries
        exits = with_silence(word_exits)
    last = [arc for arc in arcs if arc[1] in exits]
    states = np.array([state for _, state, _, _ in arcs + last])
    arcs += [(source, END, label, score + exits[state]) for source, state, label, score in last]
    return Automaton(np.array(arcs, np.float32), states, np.array(word_of)[states])


class Transcripts:
    """Turns transcripts into automata by a lexicon.

    Args:
        lexicon: The words' pronunciations.
        topology: The states of their phonemes.
    """

    def __init__(self, lexicon: Lexicon, topology: HmmTopology) -> None:
        if unknown := sorted(set(lexicon.units) - set(topology.phonemes)):
            raise DataError(f"the lexicon has phonemes that the model lacks: {first_few(unknown, 10)}")
        self.lexicon, self.topology = lexicon, topology

    def missing_words(self, text: str) -> list[str]:
        return [word for word in text.split() if word not in self.lexicon.words]

    def automaton(self, text: str) -> Automaton:
        """The HMM of a text that has no missing words."""
        return build_automaton(map(self._variants, text.split()), self.topology.transitions)

    def _variants(self, word: str) -> list[Variant]:
        label, states = self.topology.label, range(self.topology.states)
        return [
            Variant([label(unit, state) for unit in each.units for state in states], math.log(each.probability))
            for each in self.lexicon.words[word]
        ]


def write_automata(
    path: FilePath, utterances: Iterable[Utterance], transcripts: Transcripts, label_scores: np.ndarray | None = None
) -> None:
    """Writes an HDF dataset with each utterance's automaton. One with a word that the lexicon lacks gets no arcs.

    Args:
        path: The file to write.
        utterances: They give the transcripts and the tags.
        transcripts: The lexicon and the topology.
        label_scores: What is added to the score of each arc with that label, such as a scaled negative log prior.
    """
    missing: dict[str, None] = {}
    usable = unusable = 0
    with HDFWriter(path, len(FIELDS)) as writer:
        for utterance in utterances:
            if words := transcripts.missing_words(utterance.text):
                missing |= dict.fromkeys(words)
                unusable += 1
                writer.add(utterance.id, [])
                continue
            usable += 1
            automaton = transcripts.automaton(utterance.text)
            if label_scores is not None:
                automaton.arcs[:, FIELDS.index("score")] += label_scores[automaton.labels]
            writer.add(utterance.id, automaton.arcs)
        if not usable:
            transcripts.lexicon.require(missing, "the transcripts, and every utterance has one of them")
    if unusable:
        listed = first_few([repr(word) for word in missing], 20)
        print(f"{unusable:,} of {usable + unusable:,} utterances are left out, since the lexicon lacks {listed}")
