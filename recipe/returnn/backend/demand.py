"""What later nodes will ask of each value, so that a lowering can leave work out or choose a layout."""

from collections.abc import Iterable

from recipe.returnn.dims import Dim
from recipe.returnn.graph.core import Node, Tensor, ancestors
from recipe.returnn.graph.ops.loops import Loop
from recipe.returnn.graph.ops.pointwise import Elementwise
from recipe.returnn.graph.ops.sequences import Lstm
from recipe.returnn.graph.ops.shape import Broadcast, Rename


class Demand:
    """`read` has the values that anything reads, and `leading` the dim that a value's reader wants outermost."""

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

    def _note(self, node: Node) -> None:
        self.read.update(node.inputs)
        if isinstance(node.op, Lstm) and node.op.axis is not None:
            self.leading[node.inputs[0]] = node.op.axis
        elif isinstance(node.op, Elementwise | Broadcast | Rename) and (dim := self.leading.get(node.outputs[0])):
            if isinstance(node.op, Rename) and dim == node.op.new:
                dim = node.op.old
            self.leading.update(dict.fromkeys(node.inputs, dim))
