"""`max_seq_len`: arithmetic over `max_len_from('LAYER')`, which is each sequence's own length."""

import re
from collections.abc import Mapping
from typing import Any

from recipe.base.errors import NetworkError
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.layers.tracing import parse_expression, trace
from recipe.returnn.netdict.layer import Layer

# A search without max_seq_len must end too.
DEFAULT_LIMIT = 10_000
_LENGTH = re.compile(r"""max_len_from\(\s*['"]([^'"]+)['"]\s*\)""")


def layers_in_max_seq_len(options: Mapping[str, Any]) -> list[str]:
    return _LENGTH.findall(str(options.get("max_seq_len")))


def step_limit(layer: Layer, given: int | str | None) -> Tensor:
    if not isinstance(given, str):
        return F.constant(given or DEFAULT_LIMIT)
    names = _LENGTH.findall(given)
    sources = [layer.reads[name].tensor for name in names]
    text = _LENGTH.sub(lambda match: f"source({names.index(match[1])})", given)
    if (expression := parse_expression(text, {}, len(sources))) is None:
        raise NetworkError(f"max_seq_len must be arithmetic over max_len_from('LAYER'), not {given!r}")
    limit = trace(expression, [F.length(layer.axis(x, "T"), x) for x in sources], {})
    return F.apply("maximum", F.cast(limit, "int32"), 0)
