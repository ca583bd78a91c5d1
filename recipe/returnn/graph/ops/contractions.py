"""Primitives that combine the elements along a dim: reductions, softmax, matmul, convolution and the FFT."""

from dataclasses import dataclass
from typing import Literal

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.core import Op
from recipe.returnn.graph.types import TensorType, union

Reduction = Literal["sum", "mean", "max", "min", "logsumexp", "any", "all", "argmax", "argmin"]


def require_float(*inputs: TensorType) -> None:
    for x in inputs:
        if x.dtype != "float32":
            raise NetworkError(f"needs float32 values, but gets {x}")


@dataclass(eq=False)
class Reduce(Op):
    """A reduction over `dims`. Over an empty sequence the result is zero, except that `all` is true."""

    mode: Reduction
    dims: tuple[Dim, ...]

    def infer(self, x: TensorType) -> TensorType:
        x.require(*self.dims)
        unfit = (self.mode == "logsumexp" and not x.is_float) or (x.dtype == "complex64" and self.mode != "sum")
        if unfit or (x.dtype == "bool") != (self.mode in ("any", "all")):
            raise NetworkError(f"{self.mode} cannot be applied to {x}")
        dims = tuple(dim for dim in x.per_sequence_if_reading(*self.dims).dims if dim not in self.dims)
        if not self.mode.startswith("arg"):
            return TensorType(dims, x.dtype)
        if len(self.dims) != 1:
            raise NetworkError(f"{self.mode} takes one axis, not {len(self.dims)}")
        return TensorType(dims, "int32", self.dims[0] if self.dims[0].size else None)

    @property
    def stepwise(self) -> bool:  # type: ignore[override]
        return batch_dim in self.dims


@dataclass(eq=False)
class Softmax(Op):
    """A softmax along `dim`, over the positions where the optional mask `keep` holds. Without any it gives zeros."""

    dim: Dim
    log: bool = False

    def infer(self, x: TensorType, keep: TensorType | None = None) -> TensorType:
        x.require(self.dim)
        require_float(x)
        return x.with_dims(union([x.dims, keep.dims if keep else ()])).per_sequence_if_reading(self.dim)


@dataclass(eq=False)
class LogProbs(Op):
    """From logits along a static dim and labels to the labels' log-probabilities, and the sum of all classes' ones."""

    classes: Dim

    def infer(self, logits: TensorType, labels: TensorType) -> tuple[TensorType, ...]:
        require_float(logits)
        total = logits.replacing(self.classes)
        return total.with_dims(dict.fromkeys((*total.dims, *labels.dims))), total


@dataclass(eq=False)
class Cumsum(Op):
    """The running sum along `dim`, including the current element."""

    dim: Dim

    def infer(self, x: TensorType) -> TensorType:
        x.require(self.dim)
        return x


@dataclass(eq=False)
class Largest(Op):
    """The positions of the largest elements along `dim`, largest first along `out`.

    Where a sequence has too few elements, the remaining positions lie outside it.
    """

    dim: Dim
    out: Dim

    def infer(self, x: TensorType, like: TensorType) -> TensorType:
        if x.dtype in ("bool", "complex64"):
            raise NetworkError(f"cannot sort {x}")
        return TensorType((*x.replacing(self.dim).dims, self.out), "int32").per_sequence_if_reading(self.dim)


@dataclass(eq=False)
class Normalize(Op):
    """Zero mean and unit variance along a static dim."""

    dim: Dim
    epsilon: float

    def infer(self, x: TensorType) -> TensorType:
        x.require(self.dim)
        require_float(x)
        return x


@dataclass(eq=False)
class Dot(Op):
    """A matmul that sums over `dims`. Other dims that both inputs have are batch dims."""

    dims: tuple[Dim, ...]
    # For moving values such as labels. It takes any dtype and runs in float64, which no GPU rounds to TF32.
    exact: bool = False

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        a.require(*self.dims)
        b.require(*self.dims)
        if not self.exact:
            require_float(a, b)
        dims = tuple(dim for dim in dict.fromkeys((*a.dims, *b.dims)) if dim not in self.dims)
        return TensorType(dims, b.dtype).per_sequence_if_reading(*self.dims)


@dataclass(frozen=True)
class Window:
    """How a filter slides along one dim. `same` padding is split by each sequence's own length."""

    dim: Dim
    size: int
    stride: int
    dilation: int
    same: bool

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def out(self) -> Dim:
        if self.same:
            return self.dim.ceildiv(self.stride)
        if self.dim.size is not None and self.dim.size < self.span:
            raise NetworkError(f"a window of {self.span} does not fit into dim {self.dim}")
        return (self.dim - (self.span - 1)).ceildiv(self.stride)


def _slide(x: TensorType, windows: tuple[Window, ...]) -> TensorType:
    require_float(x)
    x.require(*(window.dim for window in windows))
    outs = {window.dim: window.out for window in windows}
    return x.with_dims(outs.get(dim, dim) for dim in x.dims).per_sequence_if_reading(*outs)


@dataclass(eq=False)
class Conv(Op):
    """A convolution. `filter_dims` are one dim for each window, the input channels of one group, and `out`."""

    windows: tuple[Window, ...]
    channels: Dim
    out: Dim
    filter_dims: tuple[Dim, ...]

    def infer(self, x: TensorType, filters: TensorType) -> TensorType:
        filters.require(*self.filter_dims)
        return _slide(x, self.windows).replacing(self.channels, self.out)


@dataclass(eq=False)
class Pool(Op):
    """The maximum or the mean of each window, leaving out the padding."""

    windows: tuple[Window, ...]
    mode: Literal["max", "avg"]

    def infer(self, x: TensorType) -> TensorType:
        return _slide(x, self.windows)


@dataclass(eq=False)
class Rfft(Op):
    """The spectrum of the static dim `samples`, padded with zeros to `size`. The feature dim is then `bins`."""

    samples: Dim
    bins: Dim
    size: int

    def infer(self, x: TensorType) -> TensorType:
        require_float(x)
        return TensorType((*x.replacing(self.samples).dims, self.bins), "complex64")


@dataclass(eq=False)
class InverseRfft(Op):
    """The real signal along `samples` whose spectrum lies along `bins`."""

    bins: Dim
    samples: Dim

    def infer(self, x: TensorType) -> TensorType:
        if x.dtype != "complex64" or self.bins.size != self.samples.fixed_size // 2 + 1:
            raise NetworkError(f"needs a complex spectrum of {self.samples.fixed_size // 2 + 1} bins, not {x}")
        return TensorType((*x.replacing(self.bins).dims, self.samples))
