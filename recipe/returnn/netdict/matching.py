"""Decides which dims of two tensors are the same axis.

Equal dims always are. But net dicts also add the outputs of two layers with `n_out: 5`, whose dims differ. So a static
dim that the engine named pairs with any other of its size. Two different dims that the user named never pair.
"""

from collections.abc import Sequence
from math import prod
from typing import Literal

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim, batch_dim, provably_equal
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.shape import Reshape
from recipe.returnn.graph.types import TensorType


def pairs_with(a: Dim, b: Dim) -> bool:
    return a == b or (a.size is not None and a.size == b.size and (a.is_automatic or b.is_automatic))


def squeeze(x: Tensor, *dims: Dim) -> Tensor:
    return Reshape(dims, ())(x) if dims else x


def unify(
    tensors: Sequence[Tensor], outer: Literal["none", "unrelated", "any"], apart: Sequence[Dim] = ()
) -> list[Tensor]:
    """The tensors with paired axes given one dim, and axes of size 1 dropped where they broadcast to a larger one.

    Args:
        tensors: The tensors.
        outer: Which unpaired dims may form an outer product: `none`, `unrelated` dynamic ones, or `any`.
        apart: Dims to leave as they are.
    """
    tensors = list(tensors)
    if all(x.dims == tensors[0].dims for x in tensors[1:]):
        return tensors
    tensors = [squeeze(x, *_kept_time_axes(x, tensors)) for x in tensors]
    order = sorted(range(len(tensors)), key=lambda index: _seniority(tensors[index].type), reverse=True)
    common = [dim for dim in tensors[order[0]].dims if dim not in apart]
    for rank, index in enumerate(order[1:], start=1):
        x = tensors[index]
        for dim in reversed([dim for dim in x.dims if dim not in common and dim not in apart]):
            free = [other for other in reversed(common) if other not in x.dims and _alike(dim, other)]
            partners = (other for other in free if pairs_with(dim, other) or (outer != "any" and _related(dim, other)))
            if partner := next(partners, None):
                x = F.rename(x, dim, partner)
            elif free and _is_placeholder(dim):
                x = squeeze(x, dim)
            elif placeholder := next(filter(_is_placeholder, free), None):
                for earlier in order[:rank]:
                    tensors[earlier] = squeeze(tensors[earlier], *{placeholder} & set(tensors[earlier].dims))
                common[common.index(placeholder)] = dim
            elif free and outer != "any" and (outer == "none" or not dim.is_dynamic):
                raise NetworkError(f"dim {dim} of {x.type} does not match dim {free[0]} of {tensors[order[0]].type}")
            else:
                common.append(dim)
        tensors[index] = x
    return tensors


def conform(x: Tensor, wanted: TensorType, what: str) -> Tensor:
    """`x` with its dims renamed to those of `wanted`, of which it may lack some. Lengths are compared at run time."""
    for dim in reversed([dim for dim in x.dims if dim not in wanted.dims and dim not in x.type.batch_dims]):
        free = [other for other in reversed(wanted.dims) if other not in x.dims and _alike(dim, other)]
        if partner := next((other for other in free if dim.is_dynamic or pairs_with(dim, other)), None):
            x = F.rename(x, dim, partner)
        elif _is_placeholder(dim):
            x = squeeze(x, dim)
        else:
            raise NetworkError(f"{what} is {x.type}, whose dim {dim} has no place in {wanted}")
    return x


def _kept_time_axes(x: Tensor, others: Sequence[Tensor]) -> list[Dim]:
    """The axes of size 1, as `keep_dims` and `expand_dims` make them, that stand for another tensor's dynamic ones."""
    spatial = [dim for dim in x.type.static_dims[:-1] if _is_placeholder(dim)]
    lacking = max(len(other.type.dynamic_dims) for other in others) - len(x.type.dynamic_dims)
    longer = (other.type for other in others if len(other.type.dynamic_dims) > len(x.type.dynamic_dims))
    spare = len(x.type.static_dims) - max((len(other.static_dims) for other in longer), default=0)
    return spatial[: max(min(lacking, spare), 0)]


def _seniority(x: TensorType) -> tuple[int, ...]:
    """A key by which the tensor with the most and largest dims comes first. The others take its dims."""
    return len(x.dims), prod(dim.size or 1 for dim in x.dims), sum(not dim.is_automatic for dim in x.dims)


def _alike(a: Dim, b: Dim) -> bool:
    return batch_dim not in (a, b) and type(a) is type(b) and a.is_dynamic == b.is_dynamic


def _is_placeholder(dim: Dim) -> bool:
    return dim.size == 1 and dim.is_automatic and type(dim) is Dim


def _related(a: Dim, b: Dim) -> bool:
    """Whether two dynamic dims derive from the same length. They then pair, and `Rename` checks that they are equal."""
    return a.is_dynamic and (provably_equal(a, b) or bool(set(a.expression.symbols()) & set(b.expression.symbols())))
