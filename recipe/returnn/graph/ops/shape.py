"""Primitives that move elements without changing them."""

from dataclasses import dataclass
from math import prod

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim, provably_equal, provably_unequal
from recipe.returnn.graph.core import Op
from recipe.returnn.graph.types import TensorType, union


@dataclass(eq=False)
class Broadcast(Op):
    """Repeat the input along those of `dims` that it lacks, and put `dims` in that order."""

    dims: tuple[Dim, ...]

    def infer(self, x: TensorType, *like: TensorType) -> TensorType:
        return x.with_dims((*(dim for dim in x.dims if dim not in self.dims), *self.dims))


@dataclass(eq=False)
class Rename(Op):
    """Declare `old` the same as `new`. What can't be decided now is checked at run time."""

    old: Dim
    new: Dim
    introduces: bool = False  # whether `new` gets its lengths here

    def infer(self, x: TensorType, *like: TensorType) -> TensorType:
        if provably_unequal(self.old, self.new):
            sizes = [dim.expression.resolved().render() for dim in (self.old, self.new)]
            is_plain = None not in (self.old.size, self.new.size) or sizes == [self.old.name, self.new.name]
            reason = "" if is_plain else f": that would be {' = '.join(sizes)}"
            raise NetworkError(f"dim {self.old} cannot be the same as {self.new}{reason}")
        return x.replacing(self.old, self.new)

    def defines(self) -> tuple[Dim, ...]:
        return (self.new,) if self.introduces else ()


@dataclass(eq=False)
class Reshape(Op):
    """Regroup `old` as `new`, outermost first. Only the outermost may be dynamic, so padding stays at the end."""

    old: tuple[Dim, ...]
    new: tuple[Dim, ...]

    def infer(self, x: TensorType) -> TensorType:
        x.require(*self.old)
        one = Dim.automatic("one", 1)
        before, after = (prod(dims[1:], start=dims[0]) if dims else one for dims in (self.old, self.new))
        if not provably_equal(before, after) or any(dim.size is None for dim in (*self.old[1:], *self.new[1:])):
            raise NetworkError(f"cannot reshape {before} to {after}")
        if not self.old:
            return x.with_dims((*x.dims, *self.new))
        last = max(self.old, key=x.dims.index) if before.size is not None else self.old[0]
        return x.with_dims(dim for dim in x.dims if dim == last or dim not in self.old).replacing(last, *self.new)


@dataclass(eq=False)
class Slice(Op):
    """`out[j] = x[start + j * step]` along `dim`, or `fill` where that lies outside the sequence. It pads, too."""

    dim: Dim
    out: Dim
    start: int = 0
    step: int = 1
    fill: float = 0

    def infer(self, x: TensorType) -> TensorType:
        return x.replacing(self.dim, self.out).per_sequence_if_reading(self.dim)


@dataclass(eq=False)
class Truncate(Op):
    """Cut each sequence along `dim` to the given length, which makes the dim `out`."""

    dim: Dim
    out: Dim
    stepwise = True

    def infer(self, x: TensorType, lengths: TensorType) -> TensorType:
        return x.with_dims(union([x.replacing(self.dim, self.out).dims, lengths.dims]))

    def defines(self) -> tuple[Dim, ...]:
        return (self.out,)


@dataclass(eq=False)
class Gather(Op):
    """`x[index]` along `dim`, or zero where that lies outside the sequence. Shared dims are batch dims."""

    dim: Dim
    in_range: bool = False  # the caller promises valid indices, which saves masking them
    # With `in_range`: the promise doesn't cover the index's padding, ended loops and branches that aren't taken.
    masks_index: bool = False

    def infer(self, x: TensorType, index: TensorType) -> TensorType:
        if "int" not in index.dtype:
            raise NetworkError(f"positions must be integers, not {index}")
        out = x.replacing(self.dim, *(dim for dim in index.dims if dim == self.dim or dim not in x.dims))
        return out if self.in_range else out.per_sequence_if_reading(self.dim)


@dataclass(eq=False)
class Concat(Op):
    """Join each input's static dim in `dims` into `out`."""

    dims: tuple[Dim, ...]
    out: Dim

    def infer(self, *inputs: TensorType) -> TensorType:
        parts = [x.replacing(dim, self.out).dims for x, dim in zip(inputs, self.dims, strict=True)]
        return inputs[0].with_dims(union(parts))
