"""Affine maps and embeddings."""

from recipe.returnn.dims import Dim
from recipe.returnn.nn.dims import apart_from, static
from recipe.returnn.nn.errors import nn_error, require
from recipe.returnn.nn.module import Module
from recipe.returnn.nn.tensor import Parameter, Tensor, layer


class Linear(Module):
    """An affine map from `in_dim` to `out_dim`. Labels of `in_dim` count as one-hot vectors."""

    def __init__(self, in_dim: Dim, out_dim: Dim, *, with_bias: bool = True) -> None:
        static(in_dim, "in_dim"), static(out_dim, "out_dim")
        self.in_dim, self.out_dim = in_dim, out_dim
        self.weight = Parameter((apart_from(in_dim, out_dim), out_dim), initial="glorot_uniform")
        self.bias = Parameter((out_dim,)) if with_bias else None

    def __call__(self, x: Tensor) -> Tensor:
        return layer("affine", x, in_dim=self.in_dim, weights=self.weight, bias=self.bias)


class Embedding(Linear):
    """A vector for each label of `in_dim`."""

    def __init__(self, in_dim: Dim, out_dim: Dim) -> None:
        super().__init__(in_dim, out_dim, with_bias=False)

    def __call__(self, x: Tensor) -> Tensor:
        if require(x, Tensor, "the input").sparse_dim is None:
            raise nn_error(f"an embedding needs labels of {self.in_dim}, but gets {x.type}")
        return super().__call__(x)
