"""The options of the searches outside the engine, as a job is given them and as an exported model stores them."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from recipe.base.options import Positive, between
from recipe.speech.fusion.network import NgramScales

MAX_N_BEST = 10_000


MaxActive = Annotated[int, between(2, 10**9)]
NBest = Annotated[int, between(1, MAX_N_BEST)]


@dataclass(frozen=True, kw_only=True)
class Scales:
    """The weights of a hypothesis's scores beside the network's. The last two are for HMMs."""

    lm_scale: Annotated[float, between(0.01, 1000)] = 1.0
    word_bonus: Annotated[float, between(-1000, 1000)] = 0.0
    prior_scale: Annotated[float, between(0, 1000)] = 0.0
    transition_scale: Annotated[float, between(0, 1000)] = 1.0


@dataclass(frozen=True, kw_only=True)
class LexiconOptions:
    """What `asr.LexiconSearch` documents. A hybrid model has a topology and priors, and a CTC model neither."""

    kind: Literal["lexicon"]
    lexicon_file: str
    ngram_file: str | None = None
    topology_file: str | None = None
    priors_file: str | None = None
    beam: Positive
    max_active: MaxActive
    hotwords: dict[str, float] = field(default_factory=dict)
    scales: Scales = field(default_factory=Scales)


@dataclass(frozen=True, kw_only=True)
class PrefixOptions:
    """What `asr.CtcSearch` documents. Without a `beam_size` the decoding is greedy."""

    kind: Literal["prefix"]
    beam_size: NBest | None = None
    ngram_file: str | None = None
    hotwords: dict[str, float] = field(default_factory=dict)
    scales: NgramScales = field(default_factory=NgramScales)
