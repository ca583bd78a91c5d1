"""How a network's frames spell the units of a lexicon: the H of a decoding graph, for CTC and for HMMs.

A graph holds no scale. Its input labels are columns of a score matrix that has each of the network's labels three
times, once for each `Move`, so that transition scores and the word bonus are added to the matrix.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

import kaldifst
import numpy as np

from recipe.base.errors import DataError
from recipe.returnn.data.vocabulary import Vocabulary
from recipe.speech.decoding.fsts import EPSILON, Arc, make_fst
from recipe.speech.decoding.options import Scales
from recipe.speech.hmm.topology import SILENCE_LABEL, HmmTopology
from recipe.speech.lexicons import Lexicon, Pronunciation
from recipe.speech.lexicons.spelling import spell_by_labels, spell_by_letters
from recipe.speech.tokenizers.labels import END

_LEAST_LOG_PROB = -1e4  # A floor, so that every path has a finite cost.


class Move(IntEnum):
    """How a path comes to a frame's label."""

    STAY = 0
    ENTER = 1
    BEGIN_WORD = 2


class WordFrames(NamedTuple):
    """The frames that a word has on a path, and the label of each. Blanks and silence belong to no word."""

    frames: list[int]
    labels: list[int]


def symbol(unit: int, begins_word: bool = False) -> int:
    """A unit's label between H and L."""
    return 1 + 2 * unit + begins_word


class Topology(ABC):
    """The label sequences that spell a sequence of units.

    Attributes:
        num_labels: The size of the network's output.
        units: The number of each unit, by its name in a lexicon.
        pause: The unit that stands between words, if there is one. It may also stand at the start and the end.
        needs_pause: Whether two words can't do without it.
        fillers: The labels that belong to no word.
    """

    num_labels: int
    units: Mapping[str, int]
    pause: int | None
    needs_pause: bool
    fillers: Collection[int]

    @abstractmethod
    def fst(self, symbols: Collection[int]) -> kaldifst.StdVectorFst:
        """The transducer from columns of `scores`, counted from 1, to these symbols."""

    @abstractmethod
    def offsets(self, scales: Scales) -> np.ndarray:
        """What is added to the network's output for each `Move`, as [moves, labels] or [moves, 1]."""

    @abstractmethod
    def spell(self, words: Collection[str]) -> Lexicon:
        """Pronunciations for as many as possible of the words, from their spelling."""

    def scores(self, log_probs: np.ndarray, scales: Scales) -> np.ndarray:
        """The score matrix for a network's output, as [frames, columns] and in the units of the language model."""
        if log_probs.shape[1:] != (self.num_labels,):
            raise DataError(f"the network gives {list(log_probs.shape)}, but should give [frames, {self.num_labels}]")
        if not log_probs.max(initial=0) < np.inf:
            raise DataError("the network's output has NaN or infinity")
        emissions = self._emissions(np.maximum(log_probs, _LEAST_LOG_PROB, dtype=np.float32)) / scales.lm_scale
        scores = emissions[:, None] + (self.offsets(scales) / scales.lm_scale).astype(np.float32)
        return scores.reshape(len(scores), len(Move) * self.num_labels)

    def word_frames(self, columns: Sequence[int]) -> list[WordFrames]:
        """The words on a path, from its input labels."""
        words: list[WordFrames] = []
        for frame, column in enumerate(columns):
            move, label = divmod(column - 1, self.num_labels)
            if move == Move.BEGIN_WORD:
                words.append(WordFrames([], []))
            if move == Move.BEGIN_WORD or label not in self.fillers:
                words[-1].frames.append(frame)
                words[-1].labels.append(label)
        return words

    def _emissions(self, log_probs: np.ndarray) -> np.ndarray:
        """The scores of the labels. It may change `log_probs`."""
        return log_probs

    def _column(self, move: Move, label: int) -> int:
        return 1 + move * self.num_labels + label

    def _entry(self, source: int, target: int, label: int, emitted: int) -> Arc:
        """The arc into the first state of the unit whose symbol is `emitted`."""
        return source, target, self._column(Move.ENTER if emitted % 2 else Move.BEGIN_WORD, label), emitted, 0.0


class Ctc(Topology):
    """Each label is a unit, and the blank comes last. A vocabulary's space stands between words."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._blank = vocabulary, vocabulary.size
        self.num_labels, self.units = vocabulary.size + 1, {name: unit for unit, name in enumerate(vocabulary.labels)}
        self.pause = self.units.get(" ")
        self.needs_pause, self.fillers = self.pause is not None, {self._blank, self.units.get(" ", self._blank)}

    def fst(self, symbols: Collection[int]) -> kaldifst.StdVectorFst:
        states = {label: state for state, label in enumerate(sorted({(each - 1) // 2 for each in symbols}), 1)}
        return make_fst(self._arcs(symbols, states), dict.fromkeys(range(len(states) + 1), 0.0))

    def _arcs(self, symbols: Collection[int], states: Mapping[int, int]) -> Iterator[Arc]:
        """State 0 is the blank's. Without a blank, a label may be followed by any label but itself.

        An arc for each such pair would be quadratic in the vocabulary. So the labels form groups, and each group has
        one more state, through which its labels reach those of all other groups.
        """
        blank, size = self._column(Move.STAY, self._blank), math.isqrt(len(states)) + 1
        entries = [(states[(each - 1) // 2], (each - 1) // 2, each) for each in sorted(symbols)]
        groups: dict[int, list[tuple[int, int, int]]] = {}
        for entry in entries:
            groups.setdefault(len(states) + 1 + entry[0] // size, []).append(entry)
        yield 0, 0, blank, EPSILON, 0.0
        yield from (self._entry(0, *entry) for entry in entries)
        for hub, group in groups.items():
            own = {state: label for state, label, _ in group}
            yield from (self._entry(hub, *entry) for entry in entries if entry[0] not in own)
            for state, label in own.items():
                yield state, state, self._column(Move.STAY, label), EPSILON, 0.0
                yield state, 0, blank, EPSILON, 0.0
                yield state, hub, EPSILON, EPSILON, 0.0
                yield from (self._entry(state, *entry) for entry in group if entry[0] != state)

    def offsets(self, scales: Scales) -> np.ndarray:
        return np.array([[0], [0], [scales.word_bonus]])

    def _emissions(self, log_probs: np.ndarray) -> np.ndarray:
        # A model that was trained with an end label emits it after the speech, so it counts as a blank.
        if (end := self.units.get(END)) is not None:
            log_probs[:, self._blank] = np.logaddexp(log_probs[:, self._blank], log_probs[:, end])
        return log_probs

    def spell(self, words: Collection[str]) -> Lexicon:
        return spell_by_labels(words, self._vocabulary)


class Hmm(Topology):
    """Each phoneme is a unit of several states, and silence is optional. Posteriors are divided by the priors."""

    def __init__(self, topology: HmmTopology, log_priors: np.ndarray, lexicon: Lexicon) -> None:
        """The model's `lexicon` tells whether its phonemes are letters. Only then can it spell other words."""
        self._topology, self._log_priors = topology, log_priors
        self._by_letters = all(Pronunciation(tuple(word)) in variants for word, variants in lexicon.words.items())
        self.num_labels, self.units = topology.num_labels, {name: i for i, name in enumerate(topology.units) if i}
        self.pause, self.needs_pause, self.fillers = 0, False, {SILENCE_LABEL}
        # A state is left once for each time that it is entered, so entering it pays for leaving.
        given = topology.transitions
        self._transitions = np.tile(np.array([[given.loop], [given.forward], [given.forward]]), self.num_labels)
        self._transitions[:, SILENCE_LABEL] = given.silence_loop, given.silence_forward, given.silence_forward

    def fst(self, symbols: Collection[int]) -> kaldifst.StdVectorFst:
        """State 0 is between units, and each label has the state after its number."""
        arcs: list[Arc] = []
        for unit in sorted({(each - 1) // 2 for each in symbols}):
            labels = [label for label in range(self.num_labels) if self._topology.unit(label) == unit]
            own = (each for each in (symbol(unit), symbol(unit, True)) if each in symbols)
            arcs += [self._entry(0, labels[0] + 1, labels[0], each) for each in own]
            arcs += [(label + 1, label + 1, self._column(Move.STAY, label), EPSILON, 0.0) for label in labels]
            arcs += [(a + 1, b + 1, self._column(Move.ENTER, b), EPSILON, 0.0) for a, b in pairwise(labels)]
            arcs.append((labels[-1] + 1, 0, EPSILON, EPSILON, 0.0))
        return make_fst(arcs, {0: 0.0})

    def offsets(self, scales: Scales) -> np.ndarray:
        offsets = scales.transition_scale * self._transitions - scales.prior_scale * self._log_priors
        offsets[Move.BEGIN_WORD] += scales.word_bonus
        return offsets

    def spell(self, words: Collection[str]) -> Lexicon:
        return spell_by_letters(word for word in words if self._by_letters and self.units.keys() >= set(word))
