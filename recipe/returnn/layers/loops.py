"""Building a `rec` layer whose unit is a net dict."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor, attribute
from recipe.returnn.graph.hoisting import Ending, Hoisting
from recipe.returnn.graph.recurrence import Recurrence
from recipe.returnn.graph.types import TensorType
from recipe.returnn.layers.eval_code.tracing import parse_expression, trace
from recipe.returnn.layers.units import UNITS
from recipe.returnn.layers.units.cells import first_state
from recipe.returnn.netdict.build import Builder, call_class
from recipe.returnn.netdict.implicit import STEP_OF, STEP_SOURCE
from recipe.returnn.netdict.inference import CarriedTypes
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.matching import conform, squeeze
from recipe.returnn.netdict.options import Axis, Ref, refs_in, with_tensors
from recipe.returnn.netdict.outputs import Output
from recipe.returnn.netdict.registry import Common
from recipe.returnn.netdict.spec import END, INITIAL, SIZE_TARGET, TARGET, Link, Spec, blame

# A search without max_seq_len must end too.
DEFAULT_LIMIT = 10_000
APPLY_TO_ZEROS = "apply(0)"
_LENGTH = re.compile(r"""max_len_from\(\s*['"]([^'"]+)['"]\s*\)""")


def build_loop(
    layer: Layer,
    axis: Axis | None,
    backwards: bool,
    max_seq_len: int | str | Tensor | None,
    include_eos: bool,
    optimize: bool | None,
    back_prop: bool,
) -> Output:
    """Builds one step of the loop, and hoists it to all steps. The arguments are the options of `rec`."""
    builder, spec, plan = layer.builder, layer.spec, layer.builder.plan
    choices = [inner for inner in plan.blocks[spec] if inner.layer_class.chooses_labels]
    # Without a choice, a loop searches by feeding back its own output, as in speech synthesis.
    searches = any(map(plan.choice_searches, choices)) if choices else layer.searches and END in spec.links
    reads_target = any(map(plan.choice_reads_target, choices))
    if not layer.searches and any(choice.options.get("cheating") for choice in choices):
        searches = False  # as in RETURNN, such a loop takes the steps of its target, which its losses need
    reads_inputs = reads_target or (not choices and any(inner.layer_class is STEP_OF for inner in plan.blocks[spec]))
    # A dynamic dim that has no lengths yet can only name the loop's own steps.
    new_axis = axis if isinstance(axis, Dim) and axis.is_dynamic and not layer.has_lengths(axis) else None
    over, time = _extent(layer, None if new_axis else axis, searches and not reads_inputs)
    open_ended = over is None or (END in spec.links and (searches or not plan.names_a_target(spec)))
    if over is None and END not in spec.links and max_seq_len is None:
        raise NetworkError("a loop needs a 'from' or a 'target' to run along, or an 'end' layer, or 'max_seq_len'")
    if backwards and open_ended:
        raise NetworkError("only a loop of known length can run backwards")
    loop = Recurrence(
        spec.path, layer.loop, F.reverse(over, time) if backwards and over and time else over, time, backwards
    )
    builder.loops[spec] = loop
    first_stacked = len(builder.to_stack)
    _build_step(builder, spec, loop)

    if reads_target and over is not None and time is not None:
        max_seq_len = F.length(time, over)  # so that no limit cuts the target short
    ending = _ending(layer, loop, max_seq_len) if open_ended else None
    exports = list(dict.fromkeys([spec.links["/output"], *plan.exports[spec]]))
    stacked = builder.to_stack[first_stacked:]
    state = builder.outputs[exports[0].spec].state
    results = [*(_read(builder, link) for link in exports), *(item.tensor for item in stacked), *state.values()]

    def is_unread(x: Tensor) -> bool:
        """Whether `x` is a mere output of the network, so that no layer could take its padding for values."""
        layers = {link.spec for link in exports if _read(builder, link) is x}
        layers |= {spec} if exports[0].spec in layers else set()
        readers = (other for other in plan.needed if other is not spec and spec not in other.loops())
        is_read = any(link.spec in layers for reader in readers for link in reader.links.values())
        return bool(layers) and not is_read and not any(map(plan.has_loss, layers))

    optimize = plan.settings.optimize if optimize is None else optimize
    hoisted = Hoisting(loop, results, ending, include_eos, optimize, may_pad=is_unread)
    if hoisted.scores is not None and hoisted.scores.type.beam is not None:
        builder.scores[hoisted.scores.type.beam] = hoisted.scores if back_prop else without_gradient(hoisted.scores)
    builder.notes.append(_note(spec, plan.blocks[spec], hoisted))

    sequences = hoisted.sequences if back_prop else map(without_gradient, hoisted.sequences)
    as_run = dict(zip(results, sequences, strict=True))
    if new_axis is not None:
        own_axis = step_axis(as_run[results[0]], time)
        for x, steps in as_run.items():
            as_run[x] = layer.declare_same(steps, own_axis, new_axis) if own_axis in steps.dims else steps
            builder.lengths.note(as_run[x])
    in_order = {x: F.reverse(steps, step_axis(steps, time)) if backwards else steps for x, steps in as_run.items()}
    for item in stacked:
        item.tensor = in_order[item.tensor]
    _publish(builder, {link: in_order[_read(builder, link)] for link in exports})
    last_state = {name: F.last(as_run[x], step_axis(as_run[x], time)) for name, x in state.items()}
    return Output(in_order[results[0]], state=last_state)


def without_gradient(x: Tensor) -> Tensor:
    return F.apply("stop_gradient", x) if x.type.is_float else x


def _publish(builder: Builder, sequences: Mapping[Link, Tensor]) -> None:
    """Replaces the outputs of these layers of the loop by their values at all steps."""
    by_layer: dict[Spec, dict[str | None, Tensor]] = {}
    for link, x in sequences.items():
        by_layer.setdefault(link.spec, {})[link.part] = x
    for spec, tensors in by_layer.items():
        # Where only parts are read outside, nothing reads the whole.
        whole = tensors.get(None) or next(iter(tensors.values()))
        builder.outputs[spec] = Output(whole, {part: x for part, x in tensors.items() if part is not None})


def initial_output(layer: Layer, like: TensorType) -> Tensor:
    """What `prev:` of the layer gives in the first step, with the type `like`.

    Without `initial_output`, a mask takes that of its unit, and a recurrent unit the `h` of its initial state.
    """
    builder, spec = layer.builder, layer.spec
    while spec.common.initial_output is None and (inner := spec.links.get("/unit")):
        spec = inner.spec
    given: Any = spec.common.initial_output
    with blame(spec.path):
        if given is None and spec.layer_class.start is not None:
            return spec.layer_class.start(layer, like)
        if given is None and spec.initial_state is not None and like.time is None:
            names = UNITS[spec.options.get("unit", "lstm")].state_names
            return _first_state(builder, spec, names, like)[-1]
        if given == APPLY_TO_ZEROS:
            given = _applied_to_zeros(layer, spec)
        elif isinstance(given, Ref):
            if (output := builder.read(spec.links[INITIAL])) is None:
                raise NetworkError(f"its initial_output {given.name!r} must be a layer outside the loop")
            given = output.tensor
        # As in RETURNN, a learned initial output is the loop's parameter: the layer's L2, dropout and sharing skip it.
        beside = Layer(replace(spec, common=Common(trainable=spec.common.trainable)), builder, {})
        return beside.initial(given, like, f"init_{spec.name}_var", "its initial_output")


def _applied_to_zeros(layer: Layer, spec: Spec) -> Tensor:
    """The layer's result for sources that are zero, and have the types of those in `layer.reads`."""
    names = [ref.name for ref in spec.sources]
    if layer.common is not spec.common or spec.inner or not layer.reads.keys() >= set(names):
        raise NetworkError(f"its initial_output can be {APPLY_TO_ZEROS!r} only for 'prev:' of a plain layer")
    zeros = {name: Output(layer.initial(0, layer.reads[name].tensor.type, "", "zero")) for name in names}
    applied = Layer(spec, layer.builder, layer.builder.reads(spec) | zeros)
    applied.common = replace(spec.common, dropout=0.0)
    if any(ref.name not in applied.reads for ref in refs_in(spec.options)):
        raise NetworkError(f"with {APPLY_TO_ZEROS!r}, its options can name only layers outside the loop")
    return call_class(applied).tensor


def _extent(layer: Layer, axis: Axis | None, searches: bool) -> tuple[Tensor | None, Dim | None]:
    """The sequence that the loop runs along, and its time dim. Both are None for an open-ended loop."""
    spec, plan = layer.spec, layer.builder.plan
    if spec.sources and not _is_decoder_without_from(layer):
        x, time = layer.input, layer.axis(layer.input, "T" if axis is None else axis)
        if searches or SIZE_TARGET not in layer.reads:
            return x, time
        same = layer.axis(layer.reads[SIZE_TARGET].tensor, "T")
        return layer.declare_same(x, time, same), same
    if isinstance(axis, Dim) and not (searches and END in spec.links):
        beams = dict.fromkeys(x.type.beam for x in layer.carriers([axis]) if x.type.beam)
        return layer.broadcast(F.constant(0), [batch_dim, *beams, axis]), axis
    for inner in plan.blocks[spec]:
        if inner.options.get("declare_rec_time"):
            return _unstacked(layer, inner)
    if searches and SIZE_TARGET not in layer.reads:
        return None, None
    if TARGET in layer.reads and spec.common.size_target is None:
        target = layer.reads[TARGET].tensor
    elif (key := plan.loop_target(spec)) is not None:
        target = (
            layer.builder.outputs[plan.names.input(key)].tensor
            if key in plan.names.registered
            else layer.builder.inputs[key]
        )
    else:
        return None, None
    return target, layer.axis(target, "T" if axis is None else axis)


def _unstacked(loop: Layer, spec: Spec) -> tuple[Tensor, Dim]:
    """The sequence that a `rec_unstack` with `declare_rec_time` takes apart, and its time dim."""
    layer = Layer(spec, loop.builder, loop.builder.reads(spec))
    with blame(spec.path):
        if any(spec.links[ref.name].spec.scope.loop is loop.spec for ref in spec.sources):
            raise NetworkError("with 'declare_rec_time', its source must be a layer outside the loop")
        x = layer.sources[0]
        return x, layer.axis(x, spec.options.get("axis", "T"))


def _is_decoder_without_from(layer: Layer) -> bool:
    """Old configs leave `from` out of a decoder, which makes it `data` although no step reads it."""
    spec = layer.spec
    reads_source = any(inner.layer_class is STEP_SOURCE for inner in layer.builder.plan.blocks[spec])
    return spec.sources == [Ref("data")] and END in spec.links and bool(spec.common.target) and not reads_source


def _build_step(builder: Builder, spec: Spec, loop: Recurrence) -> None:
    """Builds the loop's layers for one step, and connects each `prev:` value to the layer that gives it."""
    types = CarriedTypes(builder, spec) if builder.plan.carried[spec] else None
    stand_ins = types.infer() if types else {}
    for link, like in stand_ins.items():
        with blame(link.spec.path):
            applied = link.spec.common.initial_output == APPLY_TO_ZEROS
            reads = types.reads(link.spec) if types and applied else {}
            value = loop.carry(initial_output(Layer(link.spec, builder, reads), like.tensor.type))
            state = _initial_state(builder, link.spec, like.state) if link in builder.plan.carried_states else {}
            builder.previous[link] = previous = Output(value, state={key: loop.carry(x) for key, x in state.items()})
        attribute([value, *previous.state.values()], link.spec.path)
    builder.build_block(spec)
    for link in stand_ins:
        previous, now = builder.previous[link], builder.outputs[link.spec].state
        pairs = [(previous.tensor, _read(builder, link)), *((x, now[key]) for key, x in previous.state.items())]
        owner = Layer(link.spec, builder, builder.reads(link.spec) if link.spec.scope.loop is spec else {})
        with blame(link.spec.path):
            for old, new in pairs:
                if new.type.dtype != old.type.dtype:
                    cause = f"it is {new.type}, but 'prev:' was taken to be {old.type}. Give it an out_type."
                    raise NetworkError(cause)
                owner.hand_on(loop, old, conform(new, old.type, "its value for the next step"))
                attribute([loop.carries[old]], link.spec.path)


def _initial_state(builder: Builder, spec: Spec, like: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The hidden state that `prev:` has in the first step."""
    if not like:
        return {}
    while not spec.is_loop and (inner := spec.links.get("/output")):
        spec = inner.spec
    return dict(zip(like, _first_state(builder, spec, list(like), next(iter(like.values())).type), strict=True))


def _first_state(builder: Builder, spec: Spec, names: Sequence[str], like: TensorType) -> Sequence[Tensor]:
    layer, given = Layer(spec, builder, builder.reads(spec)), spec.initial_state
    if any(ref.name not in layer.reads for ref in refs_in(given)):
        raise NetworkError("its initial_state must come from outside the loop", spec.path)
    given = with_tensors(given, lambda name: layer.reads[name].tensor)
    return first_state(layer, names, like, given, in_step=True)


def _read(builder: Builder, link: Link) -> Tensor:
    output = builder.read(link._replace(prev=None))
    assert output is not None
    return output.tensor


def _ending(layer: Layer, loop: Recurrence, max_seq_len: int | str | Tensor | None) -> Ending:
    end = F.constant(False)
    if END in layer.spec.links:
        end = _read(layer.builder, layer.spec.links[END])
        end = squeeze(end, *(dim for dim in end.type.static_dims if dim.size == 1))
        if end.type.dtype != "bool" or end.dims != end.type.batch_dims:
            raise NetworkError(f"must be one boolean for each sequence, not {end.type}", f"{layer.path}/end")
    limit = _step_limit(layer, max_seq_len)
    if loop.over is not None and loop.time is not None:
        limit = F.apply("minimum", limit, F.length(loop.time, loop.over))
    return Ending(end, limit)


def step_axis(x: Tensor, time: Dim | None) -> Dim:
    """The axis of the steps, which comes first among the dims of its kind."""
    return x.type.static_dims[0] if time is not None and time.size else x.type.dynamic_dims[0]


def _note(spec: Spec, block: list[Spec], hoisted: Hoisting) -> str:
    """The log's line on which layers couldn't be hoisted."""
    named = [inner.path for inner in block if not inner.is_implicit]
    inside = [path.removeprefix(spec.path + "/") for path in named if path in hoisted.layers_inside]
    summary = f"loop {spec.path!r}: {len(inside)} of {len(named)} layers run step by step"
    return f"{summary}: {', '.join(inside)}" if inside else summary


def layers_in_max_seq_len(options: Mapping[str, Any]) -> list[str]:
    """The layers that `max_seq_len` names in `max_len_from('LAYER')`."""
    return _LENGTH.findall(str(options.get("max_seq_len")))


def _step_limit(layer: Layer, given: int | str | Tensor | None) -> Tensor:
    """`max_seq_len` as a tensor. `max_len_from('LAYER')` is each sequence's own length."""
    if isinstance(given, Tensor):
        if "int" not in given.type.dtype or given.dims != given.type.batch_dims:
            raise NetworkError(f"max_seq_len_via must be one integer, or one for each sequence, not {given.type}")
        return F.apply("maximum", F.cast(given, "int32"), 0)
    if not isinstance(given, str):
        return F.constant(given or DEFAULT_LIMIT)
    names = _LENGTH.findall(given)
    sources = [layer.reads[name].tensor for name in names]
    text = _LENGTH.sub(lambda match: f"source({names.index(match[1])})", given)
    if (expression := parse_expression(text, {}, len(sources))) is None:
        raise NetworkError(f"max_seq_len must be arithmetic over max_len_from('LAYER'), not {given!r}")
    limit = trace(expression, [F.length(layer.axis(x, "T"), x) for x in sources], {})
    return F.apply("maximum", F.cast(limit, "int32"), 0)
