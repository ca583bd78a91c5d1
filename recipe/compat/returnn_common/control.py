"""Loops, conditions, masks and beam search."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from recipe.compat.returnn_common.root import NotSpecified, current_root, function
from recipe.compat.returnn_common.shapes import make_dim_from_length
from recipe.compat.returnn_common.tensor import convert_to_tensor
from recipe.returnn import nn
from recipe.returnn.nn.errors import nn_error
from recipe.returnn.nn.loop import LoopState
from recipe.returnn.nn.structures import map_structure
from recipe.returnn.nn.tensor import layer, tensor_of


class Loop(nn.Loop):
    """Its `with` block is one step. It runs along an `axis` that has lengths, or else until `end` or `max_seq_len`."""

    def __init__(
        self,
        *,
        max_seq_len: Any = NotSpecified,
        optimize_move_layers_out: Any = NotSpecified,
        axis: Any = NotSpecified,
        name: str | None = None,
    ) -> None:
        root = current_root()
        axis = None if axis is NotSpecified else root.declared(axis)
        with root.naming(name):
            super().__init__(axis=axis if axis is not None and root.has_lengths(axis) else None)
        self.axis, self._state = axis or self.axis, _State(self._scope)
        self.max_seq_len = None if max_seq_len is NotSpecified else max_seq_len
        if optimize_move_layers_out is not NotSpecified:
            self._options["optimize_move_layers_out"] = optimize_move_layers_out

    @property
    def max_seq_len(self) -> nn.Tensor | int | None:
        return self._max_seq_len

    @max_seq_len.setter
    def max_seq_len(self, limit: nn.Tensor | int | None) -> None:
        self._max_seq_len = limit
        self._options.pop("max_seq_len", None)
        if isinstance(limit, nn.Tensor) and self._is_open:
            with self._recorder.within(self._layer.scope):
                self._limit_steps(make_dim_from_length(nn.cast(limit, "int32")))
        elif isinstance(limit, int):
            self._limit_steps(limit)

    @property
    def state(self) -> LoopState:
        """Before the block the initial values, in it those of the step before or of this one, and after it the last."""
        return self._state

    @state.setter
    def state(self, initial: Mapping[str, Any]) -> None:
        for key, value in initial.items():
            setattr(self._state, key, value)

    @property
    def _has_ended(self) -> bool:
        return self._entered and self._scope not in current_root().open_scopes()

    def unstack(self, source: nn.Tensor, *, name: str | None = None) -> nn.Tensor:
        with current_root().naming(name):
            return super().unstack(source)

    def stack(self, source: nn.Tensor, *, name: str | None = None) -> nn.Tensor:
        with current_root().naming(name):
            return super().stack(source)

    def last(self, source: nn.Tensor, *, name: str | None = None) -> nn.Tensor:
        with current_root().naming(name), self._recorder.within(self._scope):
            return super().last(source)

    def end(self, source: nn.Tensor, *, include_eos: bool) -> None:  # type: ignore[override]
        super().end(source, include_eos=include_eos)


class _State(LoopState):
    """It also takes numbers as initial values, and values that a `MaskedComputation` has left."""

    _loop: Loop

    def __getattr__(self, name: str) -> Any:
        value = super().__getattr__(name)
        return map_structure(self._last, self._carried[name]) if self._loop._has_ended else value

    def _last(self, _: str, carried: Any) -> nn.Tensor:
        last = self._loop.last(tensor_of(carried.previous.needs[0]))
        return nn.where(nn.length(self._loop.axis) > 0, last, carried.initial)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._loop._entered:
            super().__getattr__(name)
            map_structure(self._assign, self._carried[name], value, path=f"state.{name}")
        else:
            super().__setattr__(name, map_structure(lambda _, initial: convert_to_tensor(initial), value))

    def _assign(self, _: str, carried: Any, value: nn.Tensor) -> None:
        # Assigned from within its mask, the state keeps its value where the mask is false.
        root, record = current_root(), getattr(value, "_record", None)
        with root.within(record.scope if record and isinstance(record.scope.owner, MaskedComputation) else root.scope):
            carried.assign(value)

    __getitem__, __setitem__ = __getattr__, __setattr__

    def keys(self) -> list[str]:
        return list(self._carried)

    def values(self) -> list[Any]:
        return [self[key] for key in self._carried]

    def items(self) -> list[tuple[str, Any]]:
        return [(key, self[key]) for key in self._carried]


class Cond(nn.Cond):
    """An if-else for each sequence: assign `true` and then `false` in its block, and read `result`."""

    def __init__(self, condition: nn.Tensor | bool, *, name: str | None = None) -> None:
        with current_root().naming(name):
            super().__init__(convert_to_tensor(condition))


class MaskedComputation(nn.MaskedComputation):
    """In a loop, its block counts only where `mask` holds. After it, its tensors have their latest such values."""

    def __init__(self, mask: nn.Tensor, *, name: str | None = None) -> None:
        with current_root().naming(name):
            super().__init__(mask)
        if self.spatial_dim != nn.single_step_dim:
            raise nn_error(f"the mask must be that of one step of a loop, unlike {mask.type}")


@function
def choice(
    source: nn.Tensor,
    *,
    beam_size: int,
    target: nn.Tensor | None = None,
    search: bool | None = None,
    input_type: Literal["prob", "log_prob", "logits"] = "prob",
    prob_scale: float | None = None,
    base_beam_score_scale: float | None = None,
    length_normalization: bool | None = None,
    length_normalization_exponent: float | None = None,
) -> nn.Tensor:
    """In a search, the label that each hypothesis goes on with. Otherwise `target`, the label of this step."""
    if target is None and search is False:
        raise nn_error("without a search, choice needs a target")
    options = {"prob_scale": prob_scale, "base_beam_score_scale": base_beam_score_scale, "input_type": input_type}
    options |= {"length_normalization": length_normalization}
    options |= {"length_normalization_exponent": length_normalization_exponent}
    if target is None or search:
        return layer("choice", source, beam_size=beam_size, search=True, **options)
    return target if search is False else layer("choice", source, beam_size=beam_size, target=target, **options)


@function
def decide(source: nn.Tensor, *, length_normalization: bool = False) -> nn.Tensor:
    """The best hypothesis of a search."""
    return nn.decide(source, length_normalization=length_normalization)


class SearchFuncInterface:
    """How `Transformer` searches."""

    def choice(self, *, probs: nn.Tensor, probs_type: str) -> nn.Tensor:
        raise NotImplementedError

    def apply_loop(self, loop: Loop) -> None:
        """Called in the loop's block, to set its options."""


class SearchFunc(SearchFuncInterface):
    """Beam search for at most `max_seq_len` steps."""

    def __init__(self, beam_size: int, max_seq_len: nn.Tensor | int) -> None:
        self.beam_size, self.max_seq_len = beam_size, max_seq_len

    def choice(self, *, probs: nn.Tensor, probs_type: str) -> Any:
        return choice(probs, beam_size=self.beam_size, input_type=probs_type)

    def apply_loop(self, loop: Loop) -> None:
        loop.max_seq_len = self.max_seq_len
