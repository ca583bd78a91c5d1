"""`rec` and `rnn_cell`."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, Literal

from recipe.base.errors import NetworkError
from recipe.base.options import Count
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.shape import Concat
from recipe.returnn.layers.classes.reshaping import own_axis
from recipe.returnn.layers.classes.search import Cheating, search_errors
from recipe.returnn.layers.loops import build_loop, layers_in_max_seq_len, without_gradient
from recipe.returnn.layers.units import Unit, make_cell, unit_errors
from recipe.returnn.layers.units.cells import InitialState, Inits
from recipe.returnn.netdict.axes import MissingAxis, feature_of
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.options import Axis
from recipe.returnn.netdict.outputs import Output
from recipe.returnn.netdict.registry import InnerScope, layer_class

_CELL_OPTIONS = ("unit_opts", "initial_state", "forward_weights_init", "recurrent_weights_init", "bias_init")
_LOOP_OPTIONS = ("max_seq_len", "include_eos", "optimize_move_layers_out")


def _rec_errors(options: Mapping[str, Any], search: bool) -> Iterator[str]:
    is_loop = isinstance(options.get("unit"), Mapping)
    for option in _CELL_OPTIONS if is_loop else _LOOP_OPTIONS:
        if (given := options.get(option)) is not None and given is not False:
            yield f"option {option!r} is for {'a named unit' if is_loop else 'a net dict as the unit'}"
    yield from search_errors(options, search) if is_loop else _cell_errors(options, search)


def _cell_errors(options: Mapping[str, Any], search: bool) -> list[str]:
    return unit_errors(options["unit"], options.get("unit_opts")) if "unit" in options else []


def _loop_scope(options: Mapping[str, Any]) -> list[InnerScope]:
    return [InnerScope("loop", options["unit"])] if isinstance(options.get("unit"), Mapping) else []


def _first_target(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """A loop's layers can read further targets anyway."""
    targets = given.get("target")
    return {**given, "target": targets[0]} if isinstance(targets, list | tuple) and targets else given


@layer_class(
    "rec",
    type_from="options",
    param_scope="rec/",
    mentions=layers_in_max_seq_len,
    check=_rec_errors,
    rewrite=_first_target,
    scopes=_loop_scope,
    is_recurrent=True,
)
def rec(
    layer: Layer,
    *,
    unit: Unit | Mapping[str, Any] = "lstm",
    direction: Literal[1, -1] | None = None,
    axis: Axis | None = None,
    unit_opts: Mapping[str, Any] | None = None,
    initial_state: InitialState = None,
    forward_weights_init: Any = None,
    recurrent_weights_init: Any = None,
    bias_init: Any = None,
    max_seq_len: Count | str | None = None,
    include_eos: bool = False,
    back_prop: bool | None = None,
    optimize_move_layers_out: bool | None = None,
    cheating: Cheating = False,
) -> Output:
    """A named recurrent unit along time, or a loop with a net dict as its unit.

    In a loop, a named unit whose input has no time axis takes one step. Outside a search, a loop has as many steps
    as the input `size_target` has frames. Without `back_prop`, no gradient passes through its results.
    `cheating` bears only on a search, where it is refused.
    """
    if not isinstance(unit, str):
        return build_loop(
            layer, axis, direction == -1, max_seq_len, include_eos, optimize_move_layers_out, back_prop is not False
        )
    x = layer.input
    inits = Inits(forward_weights_init, recurrent_weights_init, bias_init)
    cell = make_cell(layer, "nativelstm2" if unit == "lstmblock" else unit, unit_opts, inits)
    if layer.loop is not None and x.type.time is None and axis is None:
        if direction == -1:
            raise NetworkError("in a step of a loop it cannot run backwards")
        result = cell.one_step(x, initial_state)
    else:
        result = cell.along(x, own_axis(layer, x, "T" if axis is None else axis), direction == -1, initial_state)
    if back_prop is not False:
        return result
    return Output(without_gradient(result.tensor), state={key: without_gradient(x) for key, x in result.state.items()})


@layer_class("rnn_cell", type_from="options", param_scope="rec/", check=_cell_errors, is_recurrent=True)
def rnn_cell(
    layer: Layer,
    *,
    unit: Unit,
    unit_opts: Mapping[str, Any] | None = None,
    initial_state: InitialState = None,
    weights_init: Any = None,
) -> Output:
    """One step of a recurrent unit in a loop. Outside a loop, it runs along time."""
    x, cell = layer.input, make_cell(layer, unit, unit_opts, Inits(weights_init, weights_init, None))
    if layer.loop is not None and (x.type.time is None or x.node.loop is not None):
        return cell.one_step(x, initial_state)
    return cell.along(x, own_axis(layer, x, "T"), False, initial_state)


@layer_class("get_last_hidden_state", sources="apart", reads_state=True)
def get_last_hidden_state(
    layer: Layer, *, key: Literal["*", "c", "h"] = "*", combine: Literal["concat", "add"] = "concat"
) -> Tensor:
    """The last state of recurrent units. An LSTM's is `c` and then `h`."""
    if not layer.spec.sources:
        raise NetworkError("needs at least one source in 'from'")
    states = []
    for source in layer.spec.sources:
        state = layer.reads[source.name].state
        if not state or key not in ("*", *state):
            raise MissingAxis(f"{source.name!r} has no hidden state {key!r}")
        states.append(_joined(layer, list(state.values())) if key == "*" else state[key])
    return _joined(layer, states) if combine == "concat" else reduce(F.add, layer.unify(states, outer=False))


def _joined(layer: Layer, parts: Sequence[Tensor]) -> Tensor:
    dims = tuple(feature_of(x.type) for x in parts)
    return Concat(dims, layer.dim("out", sum(dim.size or 0 for dim in dims)))(*parts)
