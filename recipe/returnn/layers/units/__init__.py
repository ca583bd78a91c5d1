"""The recurrent units that `rec` and `rnn_cell` know by name."""

from collections.abc import Mapping
from typing import Any, Literal

from recipe.returnn.layers.units.cells import BasicLstm, Cell, Gru, Inits, NativeLstm, StandardLstm
from recipe.returnn.layers.units.simple import BasicRnn, Highway
from recipe.returnn.layers.units.variants import LayerNormLstm, ZoneoutLstm
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.options import options_of

Unit = Literal[
    "nativelstm2", "nativelstm", "lstm", "lstmp", "lstmblock", "standardlstm", "basiclstm", "gru", "zoneoutlstm",
    "layernormvariantslstm", "basicrnn", "rhn",
]  # fmt: skip

UNITS: dict[str, type[Cell]] = {
    **dict.fromkeys(("nativelstm2", "nativelstm", "lstm", "lstmp"), NativeLstm),
    **dict.fromkeys(("standardlstm", "lstmblock"), StandardLstm),
    "basiclstm": BasicLstm,
    "gru": Gru,
    "zoneoutlstm": ZoneoutLstm,
    "layernormvariantslstm": LayerNormLstm,
    "basicrnn": BasicRnn,
    "rhn": Highway,
}


def make_cell(layer: Layer, unit: str, unit_opts: Mapping[str, Any] | None, inits: Inits) -> Cell:
    cell = UNITS[unit]
    return cell(layer, inits, **options_of(cell.__init__).check(unit_opts or {}, f"unit {unit!r}"))


def unit_errors(unit: str, unit_opts: Mapping[str, Any] | None) -> list[str]:
    return options_of(UNITS[unit].__init__).errors(unit_opts or {}, f"unit {unit!r}")
