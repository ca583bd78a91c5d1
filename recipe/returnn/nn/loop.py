"""`Loop`, its state, and beam search."""

from __future__ import annotations

from typing import Any, Literal, Self

from recipe.base.errors import near_match
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.types import TensorType
from recipe.returnn.nn.arithmetic import where
from recipe.returnn.nn.checker import placeholder
from recipe.returnn.nn.dims import SpatialDim
from recipe.returnn.nn.errors import nn_error, require
from recipe.returnn.nn.masked import MaskedComputation
from recipe.returnn.nn.recording import Record, Scope, recorder
from recipe.returnn.nn.shapes import gather, range_over_dim
from recipe.returnn.nn.structures import map_structure
from recipe.returnn.nn.tensor import Tensor, add_layer, layer, tensor_of


class Loop:
    """A recurrent loop, whose `with` block is one step. Only what depends on earlier steps runs step by step.

    `loop.axis` is the dim of the steps in what is stacked.

    Args:
        axis: The dim to run along. Without it or a target, the loop runs until `end` or `max_seq_len`.
        target: Labels to run along in training, which `choice` then gives. In a search, the loop runs until its end.
        max_seq_len: The largest number of steps of a loop that runs until its end: a number, or a dim such as `2 *
            time`.

    Example:
        >>> loop = nn.Loop(axis=time)
        >>> loop.state.total = nn.zeros([features])
        >>> with loop:
        ...     loop.state.total += loop.unstack(x)
        ...     totals = loop.stack(loop.state.total)
    """

    def __init__(
        self, *, axis: Dim | None = None, target: Tensor | None = None, max_seq_len: int | Dim | None = None
    ) -> None:
        current = self._recorder = recorder()
        if axis is not None and (target is not None or max_seq_len is not None):
            raise nn_error("a loop along an axis takes no target or max_seq_len")
        if target is not None:
            if len(require(target, Tensor, "the target").type.dynamic_dims) != 1:
                raise nn_error(f"the target must have one time dim, unlike {target.type}")
            axis = None if current.search else target.type.time
        self._target, self._is_open = target, axis is None
        parent = current.scope
        name = parent.new_name(current.calls[-1].child("loop"))
        options: dict[str, Any] = {"class": "rec", "from": []}
        if axis is not None:
            options |= {"from": range_over_dim(axis)._recorded(), "axis": axis}
        reads: dict[str, Record] = {}
        self._options = options = current.spelled(options, reads)
        self._scope = Scope(current.checker.loop(parent.checked, parent.prefix + name, axis), parent, name, self)
        options["unit"] = self._scope
        self._layer = Record(name, parent, placeholder(TensorType(())), options, list(reads.values()))
        self._scope.needs.append(self._layer)
        if max_seq_len is not None:
            self._limit_steps(max_seq_len)
        self.axis = axis or SpatialDim("steps")
        self._state, self._has_end, self._entered = LoopState(self._scope), False, False

    @property
    def state(self) -> LoopState:
        """Assign attributes before the loop for the initial values, and inside it for the next step."""
        return self._state

    def __enter__(self) -> Self:
        if self._entered or recorder().scope is not self._scope.parent:
            raise nn_error("a Loop is entered once, where it was made")
        self._entered, self._recorder.scope = True, self._scope
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        assert self._scope.parent is not None
        self._recorder.scope = self._scope.parent
        if error is None:
            self._state._require_assigned()
            if self._is_open and not self._has_end and "max_seq_len" not in self._options:
                raise nn_error("the loop never ends. Give it an axis or max_seq_len, or call loop.end.")

    @property
    def iter_idx(self) -> Tensor:
        """The number of this step, from 0."""
        self._require_inside("iter_idx", directly=False)
        return tensor_of(Record(":i", self._scope, placeholder(TensorType((), "int32"))))

    def unstack(self, x: Tensor) -> Tensor:
        """This step's element of a sequence from outside the loop."""
        self._require_inside("unstack", directly=False)
        if self._is_open:
            raise nn_error("a loop of unknown length has no axis to unstack. Use nn.gather with loop.iter_idx.")
        with self._recorder.within(self._scope):
            return layer("rec_unstack", x, axis=self.axis)

    def end(self, condition: Tensor, *, include_eos: bool = False) -> None:
        """Ends each sequence at the step where a condition holds. Along a target, the target's length decides instead.

        Args:
            condition: One boolean for each sequence.
            include_eos: Whether that last step is stacked too.
        """
        self._require_inside("end")
        if self._has_end or not (self._is_open or self._target is not None):
            raise nn_error("a loop takes one end, and none if it runs along an axis")
        if require(condition, Tensor, "the condition").dtype != "bool" or set(condition.dims) - {batch_dim}:
            raise nn_error(f"the condition must be one boolean for each sequence, not {condition.type}")
        self._has_end = True
        if self._is_open:
            self._scope.needs.append(add_layer("end", {"class": "copy", "from": condition}, exact=True)._recorded())
            self._options["include_eos"] = require(include_eos, bool, "include_eos")

    def stack(self, x: Tensor) -> Tensor:
        """The values of `x` at all steps, along `loop.axis`, for use after the loop."""
        self._require_inside("stack")
        if self.axis in require(x, Tensor, "what is stacked").dims:
            raise nn_error(f"{x.type} has the loop's own axis. Give it another with nn.replace_dim.")
        steps = Dim.automatic(f"{self._scope.prefix[:-1]}:time", None) if self._is_open else self.axis
        type_ = x.type.with_dims(dict.fromkeys((batch_dim, steps, *x.dims)))
        stacked = tensor_of(self._recorder.export(self._scope, x._recorded(), type_))
        if not self._is_open:
            return stacked
        with self._recorder.within(stacked._recorded().scope):
            return layer("reinterpret_data", stacked, set_dim_tags=[("T", self.axis)])

    def last(self, x: Tensor) -> Tensor:
        """The value of `x` at each sequence's last stacked step, or zero if it has none, for use after the loop."""
        stacked = self.stack(x)
        with self._recorder.within(stacked._recorded().scope):
            return gather(stacked, position=layer("length", stacked, axis=self.axis) - 1, axis=self.axis)

    def _limit_steps(self, limit: int | Dim) -> None:
        if self._is_open:
            reads: dict[str, Record] = {}
            with self._recorder.within(self._layer.scope):
                self._options["max_seq_len"] = _step_limit(limit, reads)
            self._layer.needs += reads.values()

    def _require_inside(self, what: str, directly: bool = True) -> None:
        scope: Scope | None = recorder().scope
        while not directly and scope is not None and scope is not self._scope:
            scope = scope.parent
        if scope is not self._scope:
            raise nn_error(f"loop.{what} belongs {'directly ' * directly}in the loop's `with` block")


def _step_limit(limit: int | Dim, reads: dict[str, Record]) -> int | str:
    if isinstance(limit, Dim) and limit.is_dynamic:
        return f"max_len_from({recorder().spelled(range_over_dim(limit)._recorded(), reads)!r})"
    size = limit.size if isinstance(limit, Dim) else limit
    if type(size) is not int or size < 1:
        raise nn_error(f"max_seq_len must be a positive integer or a dim, not {limit!r}")
    return size


class _Carried:
    """One tensor of a loop's state."""

    def __init__(self, scope: Scope, name: str, initial: Tensor) -> None:
        self.name, self.initial = scope.new_name(name), require(initial, Tensor, f"loop.{name}")
        type_ = initial.type.with_dims(dict.fromkeys((batch_dim, *initial.dims)))
        self.previous = Record(f"prev:{self.name}", scope, placeholder(type_))
        self.value = tensor_of(self.previous)

    def assign(self, value: Tensor) -> None:
        current = recorder()
        require(value, Tensor, f"loop.{self.name}")
        scope = current.scope
        while scope is not self.previous.scope:
            if not isinstance(scope.owner, MaskedComputation) or scope.parent is None:
                raise nn_error(f"loop.{self.name} is assigned in its loop's own block, or in a MaskedComputation there")
            outside = tensor_of(current.export(scope, value._recorded(), value.type))
            with current.within(scope.parent):
                value = where(scope.owner.mask, outside, self.value)
            scope = scope.parent
        with current.within(scope):
            options = {"class": "state", "from": value, "initial_output": self.initial}
            self.value = add_layer(self.name, options, exact=True)
            self.previous.needs, self.value = [self.value._recorded()], value


class LoopState:
    """Tensors, also nested in tuples, lists and dicts. Each keeps the type of its initial value."""

    _scope: Scope
    _carried: dict[str, Any]

    def __init__(self, scope: Scope) -> None:
        vars(self).update(_scope=scope, _carried={})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name not in self._carried:
            raise nn_error(
                f"loop.state.{name} needs an initial value before the loop.{near_match(name, self._carried)}"
            )
        is_before = not self._loop._entered
        return map_structure(lambda _, carried: carried.initial if is_before else carried.value, self._carried[name])

    def __setattr__(self, name: str, value: Any) -> None:
        if self._loop._entered:
            self.__getattr__(name)
            map_structure(lambda _, carried, new: carried.assign(new), self._carried[name], value, path=f"state.{name}")
        else:
            self._carried[name] = map_structure(
                lambda path, initial: _Carried(self._scope, path, initial), value, path=f"state.{name}"
            )

    @property
    def _loop(self) -> Loop:
        assert isinstance(self._scope.owner, Loop)
        return self._scope.owner

    def _require_assigned(self) -> None:
        def check(_: str, carried: _Carried) -> None:
            if not carried.previous.needs:
                raise nn_error(f"loop.{carried.name} is never assigned in the loop")

        map_structure(check, self._carried)


def choice(
    scores: Tensor,
    *more_scores: Tensor,
    input_type: Literal["log_prob", "logits", "prob"],
    beam_size: int,
    **options: Any,
) -> Tensor:
    """In a search, the label that each hypothesis goes on with. Otherwise, this step's label of the loop's target.

    Args:
        scores: The scores of the next label, along the feature dim.
        *more_scores: Further sources of the layer class `choice`, such as a language model's scores under `merge`.
        input_type: What the scores are.
        beam_size: How many hypotheses a search keeps.
        **options: Further options of the layer class `choice`.
    """
    current = recorder()
    if not isinstance(loop := current.scope.owner, Loop):
        raise nn_error("nn.choice belongs directly in a loop's `with` block")
    options |= {"input_type": input_type, "beam_size": beam_size, "search": True}
    chosen = layer("choice", [scores, *more_scores], **options)
    if loop._target is not None and loop._target.sparse_dim != chosen.sparse_dim:
        raise nn_error(f"the scores {scores.type} are not over the classes of the target {loop._target.type}")
    if current.search:
        return chosen
    if loop._target is None:
        raise nn_error("nn.choice needs nn.Net(search=True), or nn.Loop(target=...) to take its labels from")
    return loop.unstack(loop._target)


def decide(x: Tensor, *, length_normalization: bool = False) -> Tensor:
    """The best hypothesis of a search, along a time dim of its own. Outside a search, `x` itself.

    Args:
        x: What a loop with a `choice` has stacked.
        length_normalization: Whether to compare the hypotheses by their score per label.
    """
    if not recorder().search:
        return x
    best = layer("decide", x, length_normalization=length_normalization)
    return best if x.type.time is None else layer("reinterpret_data", best, set_dim_tags=[("T", SpatialDim("best"))])
