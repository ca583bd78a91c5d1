"""The option checker, as config keys and as layer options use it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import pytest

from recipe.base.errors import ConfigError
from recipe.base.options import Count, Fraction, NonNegative, check_option, parse_options, replace_options
from recipe.returnn.netdict.options import LayerOptions

REFUSED = "refused"


def as_config_key(annotation, value):
    try:
        return check_option("x", value, annotation)
    except ConfigError:
        return REFUSED


def as_layer_option(annotation, value):
    def declaration(*, x: annotation): ...

    return LayerOptions(declaration).parse({"x": value}, "a layer")[0].get("x", REFUSED)


@pytest.mark.parametrize(
    ("annotation", "value", "config_key", "layer_option"),
    [
        (int, 1e4, 10000, REFUSED),
        (int, np.int32(2), 2, 2),
        (int, True, REFUSED, REFUSED),
        (bool, 1, True, REFUSED),
        (float, 1, 1.0, 1.0),
        (float | int, 1, 1.0, 1),
        (str, Path("a"), "a", REFUSED),
        (Path, "a", Path("a"), Path("a")),
        (Count, 0, REFUSED, REFUSED),
        (Count, 10**8, 10**8, REFUSED),
        (Fraction, 1, REFUSED, REFUSED),
        (NonNegative, math.inf, REFUSED, REFUSED),
        (NonNegative, math.nan, REFUSED, REFUSED),
        (Literal["relu"], "ReLU", REFUSED, "relu"),
        (Sequence[int], (1, 2), [1, 2], [1, 2]),
        (Sequence[int], {1}, REFUSED, REFUSED),
        (Sequence[str], "ab", REFUSED, REFUSED),
        (list[int], range(2), [0, 1], [0, 1]),
        (tuple[int, ...], [1, 2], (1, 2), (1, 2)),
        (dict[str, int], {1: 1}, REFUSED, REFUSED),
    ],
)
def test_what_an_annotation_takes(annotation, value, config_key, layer_option):
    assert repr(as_config_key(annotation, value)) == repr(config_key)
    assert repr(as_layer_option(annotation, value)) == repr(layer_option)


@dataclass
class Window:
    size: Count
    shape: Literal["hann", "hamming"] = "hann"


@dataclass
class Features:
    windows: dict[str, Window] = field(default_factory=dict)


@pytest.mark.parametrize(
    ("window", "message"),
    [
        ({}, "the option 'size' is missing"),
        ({"size": 0}, "size must be a whole number above 0, not 0"),
        ({"sise": 1}, "the option 'sise' is not supported. Did you mean 'size'?"),
        ({"size": 1, "shape": "han"}, "shape must be 'hann' or 'hamming', not 'han'. Did you mean 'hann'?"),
    ],
)
def test_an_error_says_where_a_nested_option_stands(window, message):
    with pytest.raises(ConfigError) as raised:
        parse_options(Features, {"windows": {"short": window}}, "audio")
    assert str(raised.value).startswith(f"audio.windows['short']: {message}")


def test_replaced_options_are_checked():
    assert replace_options(Window(2), {"shape": "hamming"}) == Window(2, "hamming")
    with pytest.raises(ConfigError, match="size must be"):
        replace_options(Window(2), {"size": -1})
