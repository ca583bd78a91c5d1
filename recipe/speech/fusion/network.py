"""Putting a word scorer into the net dict of a search."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal

from recipe.base.errors import ConfigError
from recipe.base.options import between
from recipe.returnn.graph.ops.scorers import Scorer


@dataclass(frozen=True, kw_only=True)
class NgramScales:
    """The weights of an n-gram that is fused into a beam search, in the order in which a `WordScorer` takes them."""

    ngram_scale: Annotated[float, between(0, 1000)] = 0.5
    word_bonus: Annotated[float, between(-1000, 1000)] = 0.0


# The `constant` layers that weigh an n-gram, with their defaults.
NGRAM_SCALES = asdict(NgramScales())

NetDict = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class FusionOptions:
    """What an exported model stores of its word scorer. The scales are in its net dict."""

    kind: Literal["fusion"]
    ngram_file: str | None = None
    hotwords: dict[str, float] = field(default_factory=dict)


def searches_beyond_ctc(network: NetDict) -> bool:
    """Whether it is the search of an attention model or a transducer, and can take a scorer."""
    choices = choices_in(network)
    return len(choices) == 1 and choices[0][2].get("merge") != "ctc"


def with_scorer(network: NetDict, scorer: Callable[[], Scorer], *, has_ngram: bool) -> dict[str, Any]:
    """The net dict whose search asks `scorer`. For an n-gram it gets those of `NGRAM_SCALES` that it lacks."""
    if len(choices := choices_in(network)) != 1 or choices[0][2].get("scorer"):
        raise ConfigError(
            "an n-gram or hotwords need a search with one 'choice' layer, which has no scorer of its own."
            " For CTC, use LexiconSearch."
        )
    loop, name, choice = choices[0]
    scales = NGRAM_SCALES if has_ngram else {}
    constants = {scale: {"class": "constant", "value": value} for scale, value in scales.items()}
    choice = {**choice, "scorer": scorer, "scorer_scales": [f"base:{scale}" for scale in scales]}
    return constants | _replaced(network, loop, name, choice)


def without_scorer(network: NetDict) -> dict[str, Any]:
    """The inverse of `with_scorer`, except that the scales stay."""
    ((loop, name, choice),) = choices_in(network)
    return _replaced(network, loop, name, {key: value for key, value in choice.items() if not key.startswith("scorer")})


def choices_in(network: NetDict) -> list[tuple[str, str, NetDict]]:
    """Each `choice` that stands directly in a loop at the top, after the loop's name and its own."""
    return [
        (loop, name, inner)
        for loop, layer in network.items()
        if isinstance(layer, Mapping) and isinstance(layer.get("unit"), Mapping)
        for name, inner in layer["unit"].items()
        if isinstance(inner, Mapping) and inner.get("class") == "choice"
    ]


def _replaced(network: NetDict, loop: str, name: str, layer: NetDict) -> dict[str, Any]:
    return {**network, loop: {**network[loop], "unit": {**network[loop]["unit"], name: layer}}}
