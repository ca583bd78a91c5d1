"""Affine maps and embeddings."""

from recipe.returnn.dims import Dim
from recipe.returnn.nn.dims import apart_from, static
from recipe.returnn.nn.errors import nn_error, require
from recipe.returnn.nn.module import Module
from recipe.returnn.nn.tensor import Parameter, Tensor, layer


class Linear(Module):
    """An affine map: `x @ weight + bias`. Labels count as one-hot vectors.

    Args:
        in_dim: The dim of the input that is mapped, or the classes of its labels.
        out_dim: The feature dim of the output.
        with_bias: Whether to add a learned bias.
    """

    def __init__(self, in_dim: Dim, out_dim: Dim, *, with_bias: bool = True) -> None:
        static(in_dim, "in_dim"), static(out_dim, "out_dim")
        self.in_dim, self.out_dim = in_dim, out_dim
        self.weight = Parameter((apart_from(in_dim, out_dim), out_dim), initial="glorot_uniform")
        self.bias = Parameter((out_dim,)) if with_bias else None

    def __call__(self, x: Tensor) -> Tensor:
        return layer("affine", x, in_dim=self.in_dim, weights=self.weight, bias=self.bias)


class Embedding(Linear):
    """A learned vector for each label.

    Args:
        in_dim: The classes of the labels.
        out_dim: The dim of the vectors.
    """

    def __init__(self, in_dim: Dim, out_dim: Dim) -> None:
        super().__init__(in_dim, out_dim, with_bias=False)

    def __call__(self, x: Tensor) -> Tensor:
        if require(x, Tensor, "the input").sparse_dim is None:
            raise nn_error(f"an embedding needs labels of {self.in_dim}, but gets {x.type}")
        return super().__call__(x)
