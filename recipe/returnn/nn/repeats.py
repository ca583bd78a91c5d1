"""Recognises a layer call that was checked before, with other dims of the same names and sizes.

The blocks of a deep model repeat the same calls, and so do a model's nets for training and search. Only the first of
them runs its layer class. `Network` later checks every layer of the net dict again.
"""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from recipe.returnn.dims import Dim
from recipe.returnn.graph.core import Node, Op, Tensor
from recipe.returnn.graph.ops.contractions import Softmax
from recipe.returnn.graph.types import TensorType
from recipe.returnn.identity.memo import dims_pattern
from recipe.returnn.netdict.outputs import Output
from recipe.returnn.netdict.spec import Spec

# The types that these layer classes give follow from their options and their sources' types alone.
_CLASSES = """
    activation affine batch_norm combine convolve copy dot dot_self_attention dropout eval merge_dims normalize
    softmax_over_spatial split split_dims variable
"""
_REPEATABLE_CLASSES = frozenset(_CLASSES.split())
_LOSS_OPTIONS = ("loss", "target")
_USUAL_NAME = re.compile(r"(?!data$)[\w.]+")
_SCALARS = frozenset({bool, int, float, type(None)})
_MAX_RESULTS = 10_000


class _Type(NamedTuple):
    """A `TensorType` with positions in `Signature.dims` for its dims."""

    dims: tuple[int, ...]
    dtype: str
    sparse_dim: int | None


class _Result(NamedTuple):
    tensor: _Type
    parts: dict[str, _Type]
    owns_parameters: bool


_results: dict[Hashable, _Result] = {}


@dataclass
class _Typed(Op):
    """Stands for a layer's whole graph, of which only the type is needed."""

    type: TensorType

    def infer(self, *inputs: TensorType) -> TensorType:
        return self.type


class Signature:
    """All that the check of one call depends on.

    Args:
        name: The layer's name. A call with an unusual one is always checked, since the name may be refused.
        options: The layer's options, with a `Record` for each layer that it reads.
        loop: The innermost loop around the call.
    """

    def __init__(self, name: str, options: Mapping[str, Any], loop: Spec | None) -> None:
        self.dims: list[Dim] = []
        self._inputs: list[Tensor] = []
        self._option_dims: list[Dim] = []
        self._is_plain = True
        self._key: Hashable = None
        layer_class = options.get("class")
        is_repeatable = type(layer_class) is str and layer_class in _REPEATABLE_CLASSES
        if is_repeatable and options.keys().isdisjoint(_LOSS_OPTIONS) and _USUAL_NAME.fullmatch(name):
            self._key = self._key_of(options, depth=0 if loop is None else len(loop.loops()) + 1)

    def _key_of(self, options: Mapping[str, Any], depth: int) -> Any:
        # Each parameter has another name, which has no effect on its type.
        values = [type(value) if name == "param_name" else self._form(value) for name, value in options.items()]
        # A dynamic dim that no source has may get its lengths from this layer, which the checker must then learn.
        if not self._is_plain or any(dim.size is None and dim not in self.dims for dim in self._option_dims):
            return None
        self.dims += self._option_dims
        return depth, tuple(options), tuple(values), dims_pattern(self.dims)

    def _form(self, value: Any) -> Any:
        """The value without its dims, which are collected."""
        kind = type(value)
        if kind is str:
            return value
        if kind in _SCALARS:
            return kind, value
        if kind is list or kind is tuple:
            return list, *map(self._form, value)
        if isinstance(value, Dim):
            self._option_dims.append(value)
            return Dim
        if isinstance(output := getattr(value, "output", None), Output):
            self._inputs.append(x := output.tensor)
            self._is_plain &= not isinstance(x.node.op, Softmax)  # See `remember`. A `copy` hands that op on.
            self.dims += x.type.dims
            if x.type.sparse_dim is not None:
                self.dims.append(x.type.sparse_dim)
            return len(x.type.dims), x.type.dtype, x.type.sparse_dim is None, x.node.loop and x.node.loop.depth
        self._is_plain = False
        return None

    def recall(self) -> tuple[Output, bool] | None:
        """The layer's output and whether it owns parameters, if such a call was checked before."""
        if (result := _results.get(self._key)) is None:
            return None
        parts = {name: self._tensor(part) for name, part in result.parts.items()}
        return Output(self._tensor(result.tensor), parts), result.owns_parameters

    def remember(self, output: Output, owns_parameters: bool) -> None:
        """Keeps the result of the check, if `recall` can rebuild it from the call's own dims and sources."""
        # A loss looks behind a softmax for the logits, so it needs that op itself.
        if self._key is None or output.state or isinstance(output.tensor.node.op, Softmax):
            return
        tensors = [output.tensor, *output.parts.values()]
        loop = _Typed(output.tensor.type)(*self._inputs).node.loop
        dims = {dim for x in tensors for dim in (*x.dims, x.type.sparse_dim) if dim is not None}
        if dims.issubset(self.dims) and all(x.node.loop is loop for x in tensors):
            if len(_results) >= _MAX_RESULTS:
                _results.clear()
            parts = {name: self._type(x) for name, x in output.parts.items()}
            _results[self._key] = _Result(self._type(output.tensor), parts, owns_parameters)

    def _type(self, x: Tensor) -> _Type:
        sparse_dim = None if x.type.sparse_dim is None else self.dims.index(x.type.sparse_dim)
        return _Type(tuple(map(self.dims.index, x.dims)), x.type.dtype, sparse_dim)

    def _tensor(self, type_: _Type) -> Tensor:
        sparse_dim = None if type_.sparse_dim is None else self.dims[type_.sparse_dim]
        op = _Typed(TensorType(tuple([self.dims[index] for index in type_.dims]), type_.dtype, sparse_dim))
        return Node(op, tuple(self._inputs)).outputs[0]
