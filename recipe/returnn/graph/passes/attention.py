"""Recognising attention over whole sequences: `Dot`, any added biases, `Softmax`, any dropout, `Dot`."""

from dataclasses import replace

from recipe.returnn.dims import Dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Node, Tensor, attribute
from recipe.returnn.graph.ops.attention import Attention
from recipe.returnn.graph.ops.contractions import Dot, Softmax
from recipe.returnn.graph.ops.pointwise import Cast
from recipe.returnn.graph.ops.sources import Random
from recipe.returnn.graph.passes.editing import Readers, applies, redefine, unwrapped


def fuse_attention(node: Node, readers: Readers) -> None:
    """Make one `Attention` of the chain that ends in this node, unless something else reads its weights."""
    if not isinstance(node.op, Dot) or node.op.exact or len(node.op.dims) != 1:
        return
    for weights, values in (node.inputs, node.inputs[::-1]):
        # In a step of a loop there is one query, and the plain primitives do as well.
        fits = len(weights.type.dynamic_dims) > 1 and len(readers[weights]) == 1
        if fits and (result := _attention(unwrapped(weights, readers), values, node.op.dims[0], readers)):
            redefine(node.outputs[0], result)
            return


def _attention(weights: Tensor, values: Tensor, axis: Dim, readers: Readers) -> Tensor | None:
    weights, random, scale = _before_dropout(weights, readers)
    softmax = weights.node.op
    if not isinstance(softmax, Softmax) or softmax.log or softmax.dim != axis:
        return None
    energy, *mask = weights.node.inputs
    terms = _terms(energy, readers)
    product = next((x for x in terms if _is_product(x, axis) and len(readers[x]) == 1), None)
    if product is None:
        return None
    assert isinstance(product.node.op, Dot)
    terms.remove(product)
    queries, keys = sorted(product.node.inputs, key=lambda x: axis in x.dims)
    op = Attention(product.node.op.dims, axis, masked=bool(mask), dropout=random is not None)
    inputs = [queries, keys, values if scale is None else F.mul(values, scale), *terms, *mask]
    if random is not None:
        assert isinstance(random.op, Random)
        stack, rows, _ = op.layout(*(x.type for x in (*inputs, random.outputs[0])))
        # The mask took only the lengths from the weights, and the chain's inputs have those too.
        counters = random.inputs[: random.op.counters]
        inputs.append(replace(random.op, layout=(*stack, *rows, axis))(*counters, *inputs))
        attribute(inputs[-1:], random.layer or "")
    return op(*inputs)


def _before_dropout(x: Tensor, readers: Readers) -> tuple[Tensor, Node | None, Tensor | None]:
    """What `x` is the dropout of, with the node of the mask and the scale. Without dropout that is `x` itself."""
    if applies(x, "mul") and applies(x.node.inputs[1], "mul"):
        weights, factors = x.node.inputs
        kept, scale = factors.node.inputs
        if isinstance(kept.node.op, Cast) and not scale.dims and set(kept.dims) == set(weights.dims):
            random = kept.node.inputs[0].node
            if isinstance(random.op, Random) and len(readers[weights]) == 1:
                return unwrapped(weights, readers), random, scale
    return x, None, None


def _terms(total: Tensor, readers: Readers) -> list[Tensor]:
    """The terms of a sum, as far as nothing else reads its partial sums."""
    terms, pending = [], [total]
    while pending:
        x = pending.pop()
        if len(readers[x]) == 1 and applies(x := unwrapped(x, readers), "add"):
            pending.extend(reversed(x.node.inputs))
        else:
            terms.append(x)
    return terms


def _is_product(x: Tensor, axis: Dim) -> bool:
    """Whether it is the product of queries and of keys along the axis."""
    op = x.node.op
    if not isinstance(op, Dot) or op.exact or any(dim.size is None for dim in op.dims):
        return False
    return sum(axis in operand.dims for operand in x.node.inputs) == 1
