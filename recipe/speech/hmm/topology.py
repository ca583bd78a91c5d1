"""The states of a monophone HMM, which are the labels of a hybrid model, and the scores of their transitions."""

import json
import math
from dataclasses import KW_ONLY, asdict, dataclass, field
from functools import cached_property
from typing import Annotated

from recipe.base.errors import ConfigError, DataError
from recipe.base.files import FilePath, read_text, write_text
from recipe.base.options import Rule, check_option

_HEADER = {"format": "boulder-hmm-topology", "version": 1}
SILENCE = "[SILENCE]"
SILENCE_LABEL = 0
MAX_STATES = 16

Score = Annotated[float, Rule("a finite number", math.isfinite)]
States = Annotated[int, Rule(f"a whole number from 1 to {MAX_STATES}", lambda value: 1 <= value <= MAX_STATES)]


@dataclass(frozen=True, kw_only=True)
class Transitions:
    """The scores of an HMM's transitions, as natural logarithms. They need not sum to one.

    Args:
        loop: For staying in a phoneme's state for another frame.
        forward: For leaving such a state, also at the end of a word or of the utterance.
        silence_loop: For staying in silence.
        silence_forward: For leaving it.
    """

    loop: float = -0.35
    forward: float = -1.2
    silence_loop: float = -0.1
    silence_forward: float = -2.3

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            object.__setattr__(self, name, check_option(name, value, Score))


@dataclass(frozen=True)
class HmmTopology:
    """A left-to-right HMM without skips for each phoneme, and one state of silence, which is label 0.

    Silence is optional before, between and after words. Each frame is spent in one state.

    Args:
        phonemes: The lexicon's units, without silence.
        states: The number of states of each phoneme, and so its least number of frames.
        transitions: The scores of the transitions.
    """

    phonemes: tuple[str, ...]
    _: KW_ONLY
    states: int = 3
    transitions: Transitions = field(default_factory=Transitions)

    def __post_init__(self) -> None:
        object.__setattr__(self, "phonemes", tuple(check_option("phonemes", self.phonemes, list[str])))
        check_option("states", self.states, States)
        if len(set(self.units)) < len(self.units):
            raise ConfigError(f"phonemes must differ from each other and from {SILENCE}")

    @property
    def units(self) -> tuple[str, ...]:
        """Silence and then the phonemes. An alignment's `phonemes` are indices into this."""
        return SILENCE, *self.phonemes

    @property
    def num_labels(self) -> int:
        return 1 + self.states * len(self.phonemes)

    @property
    def label_names(self) -> tuple[str, ...]:
        """Such as `[SILENCE]`, `AA.0`, `AA.1`."""
        return SILENCE, *(f"{phoneme}.{state}" for phoneme in self.phonemes for state in range(self.states))

    def label(self, phoneme: str, state: int) -> int:
        """The label of a phoneme's state, which is counted from 0."""
        return self._first_labels[phoneme] + state

    def unit(self, label: int) -> int:
        """The index in `units` of the phoneme or the silence that a label belongs to."""
        return (label + self.states - 1) // self.states

    @cached_property
    def _first_labels(self) -> dict[str, int]:
        return {phoneme: 1 + index * self.states for index, phoneme in enumerate(self.phonemes)}


def write_topology(topology: HmmTopology, path: FilePath) -> None:
    """Writes it as JSON."""
    write_text(path, json.dumps(_HEADER | asdict(topology), ensure_ascii=False, indent=1) + "\n", checksum=True)


def read_topology(path: FilePath) -> HmmTopology:
    """Reads what `write_topology` wrote."""
    try:
        fields = json.loads(read_text(path))
        if {key: fields.pop(key) for key in _HEADER} != _HEADER:
            raise ValueError(f"it should start with {json.dumps(_HEADER)}")
        return HmmTopology(**fields | {"transitions": Transitions(**fields["transitions"])})
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, ConfigError) as error:
        raise DataError(f"{path} is not an HMM topology ({type(error).__name__}: {error})") from None
