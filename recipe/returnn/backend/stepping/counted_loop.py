"""A loop node for XLA, which needs a fixed number of steps and values of fixed shapes."""

import tensorflow as tf

from recipe.returnn.backend.context import Context
from recipe.returnn.backend.named import Named, select
from recipe.returnn.backend.stepping.while_loop import Tensors, WhileLoop
from recipe.returnn.backend.xla import step_failures
from recipe.returnn.graph.core import Node, Tensor
from recipe.returnn.graph.ops.loops import History, Loop


class CountedLoop(WhileLoop):
    """Takes as many steps as its axis has room for. Attention's cache has that room from the start."""

    def __init__(self, op: Loop, context: Context, limit: Named, captured: dict[Tensor, Named]) -> None:
        context.require_op_by_op(op.done is not None, "is a loop whose length shows only as it runs")
        super().__init__(op, context, limit, captured)
        self.matmuls = {}  # Deferring their gradients takes lists that grow.
        self.capacity = max(context.size(op.axis), 1)

    def run(self) -> tuple[Named, ...]:
        op, context, trace = self.op, self.context, self.context.xla
        assert trace is not None and self.capacity is not None

        def step(index: tf.Tensor, failure: tf.Tensor, carried: Tensors, caches: Tensors, stacks: Tensors) -> tuple:
            with step_failures() as failures:
                index, _, carried, caches, stacks, _ = self._step(index, self.limit, carried, caches, stacks, [])
            return index, tf.reduce_max([failure, *failures]), carried, caches, stacks

        carried = [context.laid_out(self.invariants[x.node.inputs[0]], self.layout(x)) for x in op.carries]
        caches = [self._empty_cache(node) for node in self.histories]
        stacks = [tf.TensorArray(x.type.dtype, size=self.capacity) for x in op.results]
        _, failure, _, _, stacks = tf.while_loop(
            lambda index, *_: index < self.capacity,
            step,
            (tf.constant(0), tf.constant(0), carried, caches, stacks),
            parallel_iterations=1,
            maximum_iterations=self.capacity,
        )
        trace.failures.append(failure)
        return tuple(map(self._stacked, op.results, stacks))

    def _stacked(self, x: Tensor, stack: tf.TensorArray) -> Named:
        op, context, layout = self.op, self.context, self.layout(x)
        tensor = stack.stack()[: context.size(op.out)]
        for dim in filter(op.padded.__contains__, layout):
            context.bind(op.padded[dim], Named(tensor.shape[1 + layout.index(dim)]))
        return context.ungrouped(tensor, op.stacked(layout))

    def _empty_cache(self, node: Node) -> tf.Tensor:
        assert isinstance(node.op, History)
        dims = self.layout(node.outputs[0])
        shape = [self.capacity if dim == node.op.dim else self.context.size(dim) for dim in dims]
        return tf.zeros(shape, node.outputs[0].type.dtype)

    def _extended(self, context: Context, node: Node, past: tf.Tensor) -> Named:
        assert isinstance(node.op, History)
        dims, newest = self.layout(node.outputs[0]), context.lengths(self.op.so_far).tensor - 1
        is_newest = Named(tf.equal(tf.range(self.capacity), newest), (node.op.dim,))
        return Named(select(is_newest, context.values[node.inputs[0]], Named(past, dims)).aligned(dims), dims)
