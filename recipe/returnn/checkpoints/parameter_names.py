"""Parameters that RETURNN, its earlier versions or its other LSTM units store under other names."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

Params = Mapping[str, np.ndarray]

_LSTM = re.compile(r"(?P<scope>.*/rec)/(?:(?P<native>W|W_re|b)|(?:rnn/)?(?:basic_)?lstm_cell/(?P<cell>kernel|bias))")
_BATCH_NORM = re.compile(r"(?P<scope>(?:.*/)?batch_norm)/(?:[^/]*_)?(?P<kind>beta|gamma|mean|variance)")
_INITIAL_STATE = re.compile(r"(.*?)(?:/rec)?/(initial_(?:c|h|var))")
_CELL_SCOPES = ("lstm_cell", "rnn/lstm_cell", "basic_lstm_cell", "rnn/basic_lstm_cell")


def with_present_names(stored: Params, wanted: Mapping[str, Sequence[int]]) -> dict[str, np.ndarray]:
    """`stored`, plus the `wanted` parameters (name to shape) that it holds under another name or layout."""
    found = dict(stored)
    for name in wanted.keys() - stored.keys():
        value = _find(stored, returnn_name(name), wanted[name])
        value = _under_name_scope(stored, name, wanted[name]) if value is None else value
        if value is not None:
            found[name] = value
    return found


def returnn_name(name: str) -> str:
    """A name as RETURNN escapes it for TensorFlow's scopes: `center-output` becomes `center__output`."""
    parts = re.sub(r"""[-:(){}&+*'" ,]""", "__", name.encode("ascii", "ignore").decode()).split("/")
    return "/".join(f".{ord(part[0])}.{part[1:]}" if part.startswith(("_", "\\")) else part for part in parts)


def _find(stored: Params, name: str, shape: Sequence[int]) -> np.ndarray | None:
    if name in stored:
        return stored[name]
    if match := _LSTM.fullmatch(name):
        return _lstm(stored, match["scope"]).get(match["native"] or match["cell"])
    if match := _BATCH_NORM.fullmatch(name):
        return _batch_norm(stored, match.groups(), shape)
    if match := _INITIAL_STATE.fullmatch(name):  # RETURNN's name depends on whether the layer left its loop.
        return stored.get("/".join(match.groups()), stored.get("/rec/".join(match.groups())))
    return None


def _under_name_scope(stored: Params, name: str, shape: Sequence[int]) -> np.ndarray | None:
    """The first release put `rec/` after the `name_scope` of a `rec` layer, which RETURNN doesn't."""
    parts = name.split("/")
    longer = ["/".join([*parts[:place], "rec", *parts[place:]]) for place in range(len(parts))]
    others = [*longer, re.sub("(.*)/rec/", r"\1/", name)]
    return next((stored[each] for each in others if each in stored and stored[each].shape == tuple(shape)), None)


def _lstm(stored: Params, scope: str) -> dict[str, np.ndarray]:
    """An LSTM's weights in the native layout and in TensorFlow's. As in RETURNN, they exclude `forget_bias`."""
    native = [stored.get(f"{scope}/{name}") for name in ("W", "W_re", "b")]
    if len(parts := [part for part in native if part is not None]) == 3 and len({x.shape[-1] for x in parts}) == 1:
        return {"kernel": _other_gate_order(np.concatenate(parts[:2])), "bias": _other_gate_order(parts[2])}
    for cell in _CELL_SCOPES:
        for names in (("kernel", "bias"), ("weights", "biases")):
            kernel, bias = (stored.get(f"{scope}/{cell}/{name}") for name in names)
            if kernel is not None and bias is not None:
                inputs, state = np.split(_other_gate_order(kernel), [-(len(bias) // 4)])
                return {"kernel": kernel, "bias": bias, "W": inputs, "W_re": state, "b": _other_gate_order(bias)}
    return {}


def _other_gate_order(weights: np.ndarray) -> np.ndarray:
    first, second, *rest = np.array_split(weights, 4, axis=-1)
    return np.concatenate([second, first, *rest], axis=-1)


def _batch_norm(stored: Params, scope_and_kind: tuple[str, ...], shape: Sequence[int]) -> np.ndarray | None:
    """Earlier versions of RETURNN put the layer's name before `beta` and the others, and added axes of size 1."""
    matches = filter(None, map(_BATCH_NORM.fullmatch, stored))
    values = [stored[match[0]] for match in matches if match.groups() == scope_and_kind]
    return values[0].reshape(shape) if len(values) == 1 and values[0].size == math.prod(shape) else None
