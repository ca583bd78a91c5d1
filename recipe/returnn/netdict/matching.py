"""Which dims of two tensors are the same axis.

Equal dims always are. A net dict also adds two layers of `n_out: 5`, so where an operation must pair axes,
a static dim that the engine named pairs with another of its size. Two dims that the user named never do.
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
    """The tensors with paired axes given one dim, and axes of size 1 dropped where they stand for a larger one.

    `outer` says which dims each may have that the others lack. `apart` are left alone.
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
    """`x` with no dims but those of `wanted`. It may lack some. A dynamic dim is checked at run time."""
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
    return len(x.dims), prod(dim.size or 1 for dim in x.dims), sum(not dim.is_automatic for dim in x.dims)


def _alike(a: Dim, b: Dim) -> bool:
    return batch_dim not in (a, b) and type(a) is type(b) and a.is_dynamic == b.is_dynamic


def _is_placeholder(dim: Dim) -> bool:
    return dim.size == 1 and dim.is_automatic and type(dim) is Dim


def _related(a: Dim, b: Dim) -> bool:
    """Two lengths derived from the same one are meant to be equal, and `Rename` refuses them if they can't be."""
    return a.is_dynamic and (provably_equal(a, b) or bool(set(a.expression.symbols()) & set(b.expression.symbols())))
