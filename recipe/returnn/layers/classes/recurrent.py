"""Recurrent units and loops, and the layers that name a loop's inputs and state."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, Literal

from recipe.base.errors import NetworkError
from recipe.base.options import Count
from recipe.returnn.dims import Dim, batch_dim, provably_equal, single_step_dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.sequences import Lstm
from recipe.returnn.graph.ops.shape import Concat
from recipe.returnn.graph.types import TensorType
from recipe.returnn.layers.classes.axes import input_with_features, non_batch_axis
from recipe.returnn.layers.classes.basic import weight_dims
from recipe.returnn.layers.classes.search import Cheating
from recipe.returnn.layers.loops import build_loop, layers_in_max_seq_len, without_gradient
from recipe.returnn.layers.units import Unit, make_cell, unit_errors
from recipe.returnn.layers.units.cells import InitialState, Inits
from recipe.returnn.netdict.axes import MissingAxis, feature_of
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.matching import conform
from recipe.returnn.netdict.options import Axis
from recipe.returnn.netdict.outputs import Output
from recipe.returnn.netdict.registry import InnerScope, layer_class
from recipe.returnn.netdict.spec import INITIAL

_CELL_OPTIONS = (
    "unit_opts", "initial_state", "state", "in_dim", "forward_weights_init", "recurrent_weights_init", "bias_init",
)  # fmt: skip
_LOOP_OPTIONS = ("max_seq_len", "max_seq_len_via", "include_eos", "optimize_move_layers_out")


def _rec_errors(options: Mapping[str, Any], search: bool) -> Iterator[str]:
    is_loop = isinstance(options.get("unit"), Mapping)
    for option in _CELL_OPTIONS if is_loop else _LOOP_OPTIONS:
        if (given := options.get(option)) is not None and given is not False:
            yield f"option {option!r} is for {'a named unit' if is_loop else 'a net dict as the unit'}"
    yield from () if is_loop else _cell_errors(options, search)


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
    state: InitialState = None,
    in_dim: Dim | None = None,
    forward_weights_init: Any = None,
    recurrent_weights_init: Any = None,
    bias_init: Any = None,
    max_seq_len: Count | Literal[2147483647] | str | None = None,  # generated configs write that for no limit
    max_seq_len_via: Tensor | None = None,
    include_eos: bool = False,
    back_prop: bool | None = None,
    optimize_move_layers_out: bool | None = None,
    cheating: Cheating = False,
) -> Output:
    """A recurrent layer: a named `unit`, such as an LSTM, along time, or a loop whose body is the net dict in `unit`.

    A named unit takes one step if `axis` is `single_step_dim`, or in another loop if its input has no time axis. With
    `state` it starts each step from that state, and not from its own last one.

    Outside a search, `size_target` names
    an input whose length is the number of steps. With `back_prop` false, no gradient passes through the results.
    `cheating` has no effect here, as in RETURNN: it is the `choice` that cheats.
    """
    if not isinstance(unit, str):
        if max_seq_len is not None and max_seq_len_via is not None:
            raise NetworkError("give either 'max_seq_len' or 'max_seq_len_via'")
        limit = max_seq_len_via or max_seq_len
        return build_loop(
            layer, axis, direction == -1, limit, include_eos, optimize_move_layers_out, back_prop is not False
        )
    x = input_with_features(layer, in_dim)
    inits = Inits(forward_weights_init, recurrent_weights_init, bias_init)
    cell = make_cell(layer, "nativelstm2" if unit == "lstmblock" else unit, unit_opts, inits)
    if state is not None and initial_state is not None:
        raise NetworkError("takes 'state' or 'initial_state', not both")
    before = initial_state if state is None else state
    if axis == single_step_dim or (axis is None and x.type.time is None and (layer.loop or state is not None)):
        if direction == -1:
            raise NetworkError("in a step of a loop it cannot run backwards")
        result = cell.one_step(x, before) if layer.loop and state is None else cell.from_state(x, before)
    else:
        result = cell.along(x, non_batch_axis(layer, x, "T" if axis is None else axis), direction == -1, before)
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
    return cell.along(x, non_batch_axis(layer, x, "T"), False, initial_state)


@layer_class("lstm_recurrence")
def lstm_recurrence(
    layer: Layer,
    *,
    weights: Tensor,
    axis: Axis | None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    direction: Literal[1, -1] = 1,
) -> Output:
    """An LSTM's recurrence, with the recurrent `weights` from another layer. `nn` writes this class.

    The source is already projected to the gates, in the order cell input, input, forget and output. It runs along
    `axis`, or takes one step if that is None. `h` and `c` are its initial state, and `LAYER/h` and `LAYER/c` its last.
    """
    x, (hidden, gates) = layer.input, weight_dims(weights, 2, "weights")
    if gates.size != (4 * hidden).size:
        raise NetworkError(f"the weights must have four gates for each unit, unlike {weights.type}")
    x = F.rename(x, feature_of(x.type), gates)
    time = None if axis is None else non_batch_axis(layer, x, axis)
    dims = [*dict.fromkeys((batch_dim, *(dim for dim in x.dims if dim not in (time, gates)))), hidden]
    before = [layer.initial(part, TensorType(tuple(dims)), "", "the state") for part in (h, c)]
    if time is None:
        if direction == -1:
            raise NetworkError("a single step cannot run backwards")
        after = Lstm(gates, hidden, "jifo").outputs(x, weights, *before)
        return Output(after[0], dict(zip("hc", after, strict=True)))
    states = Lstm(gates, hidden, "jifo", time).outputs(F.reverse(x, time) if direction == -1 else x, weights, *before)
    last = {name: F.last(state, time, first) for name, state, first in zip("hc", states, before, strict=True)}
    return Output(F.reverse(states[0], time) if direction == -1 else states[0], last)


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
    return Concat(dims, layer.dim("out", sum(dim.fixed_size for dim in dims)))(*parts)


@layer_class("rec_unstack")
def rec_unstack(layer: Layer, *, axis: Axis = "T", declare_rec_time: bool = False) -> Tensor:
    """In a loop: this step's element of a sequence from outside, which must be as long as the loop.

    With `declare_rec_time`, a loop that has no `from` runs along that sequence.
    """
    loop, x = layer.require_loop(), layer.input
    if loop.time is None:
        raise NetworkError("the loop runs along no axis")
    if x.node.loop is loop.id:
        raise NetworkError("the sequence must be the same in all steps of the loop")
    dim = non_batch_axis(layer, x, axis)
    if dim.is_dynamic != loop.time.is_dynamic and not provably_equal(dim, loop.time):
        raise NetworkError(f"the loop runs along {loop.time}, not {dim}")
    return loop.step_of(F.reverse(x, dim) if loop.backwards else x, dim)


@layer_class("state", type_from="initial_output")
def state(layer: Layer) -> Tensor:
    """A loop's state: its source, to be read with `prev:`. It has the type of the layer in `initial_output`."""
    if INITIAL not in layer.reads:
        raise NetworkError("needs a layer outside the loop as its 'initial_output'")
    x, initial = layer.input, layer.reads[INITIAL].tensor.type
    if x.type.dtype != initial.dtype or x.type.sparse_dim not in (None, initial.sparse_dim):
        raise NetworkError(f"the new value is {x.type}, but the initial one is {initial}")
    x = F.retype(conform(x, initial, "the new value"), initial)
    return layer.broadcast(x, list(dict.fromkeys((batch_dim, *initial.dims))))
