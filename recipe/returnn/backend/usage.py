"""How values are used downstream, so that a lowering can skip an output or choose its memory layout."""

from collections.abc import Iterable

from recipe.returnn.dims import Dim
from recipe.returnn.graph.core import Node, Tensor, ancestors
from recipe.returnn.graph.ops.loops import Loop
from recipe.returnn.graph.ops.pointwise import Elementwise
from recipe.returnn.graph.ops.sequences import Lstm
from recipe.returnn.graph.ops.shape import Broadcast, Rename
from recipe.returnn.graph.ops.subgraphs import Recomputed


class Usage:
    """What the nodes behind `roots` do with their inputs.

    Attributes:
        read: The tensors that some node reads, and the roots.
        leading: The dim that a tensor's reader wants outermost, such as time for an LSTM.
    """

    def __init__(self, roots: Iterable[Tensor]) -> None:
        roots = list(roots)
        self.read = set(roots)
        self.leading: dict[Tensor, Dim] = {}
        pending = ancestors(roots)
        while pending:
            node = pending.pop()
            self._note(node)
            if isinstance(node.op, Loop):
                self.read.update(node.op.results, node.op.carries.values(), filter(None, [node.op.done]))
                pending.extend(node.op.body)
            elif isinstance(node.op, Recomputed):
                self.read.update(node.op.results)
                pending.extend(node.op.body)

    def _note(self, node: Node) -> None:
        self.read.update(node.inputs)
        if isinstance(node.op, Lstm) and node.op.axis is not None:
            self.leading[node.inputs[0]] = node.op.axis
        elif isinstance(node.op, Elementwise | Broadcast | Rename) and (dim := self.leading.get(node.outputs[0])):
            if isinstance(node.op, Rename) and dim == node.op.new:
                dim = node.op.old
            self.leading.update(dict.fromkeys(node.inputs, dim))
