"""A loop node as a `tf.while_loop`."""

from collections.abc import Callable

import tensorflow as tf

from recipe.returnn.backend.context import Context
from recipe.returnn.backend.named import Named, conjunction, pointwise, select
from recipe.returnn.backend.stepping.deferral import DeferredMatmul, Lists
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.core import Node, Tensor
from recipe.returnn.graph.ops.loops import History, Loop, StepIndex
from recipe.returnn.graph.types import TensorType

Tensors = list[tf.Tensor]


class WhileLoop:
    """Runs a `Loop`. A sequence that has ended keeps its carried values, so that its padding stays finite."""

    capacity: int | None = None  # of the steps, which only XLA needs

    def __init__(self, op: Loop, context: Context, limit: Named, captured: dict[Tensor, Named]) -> None:
        self.op, self.context = op, context
        self.batch = op.batch(dim for x in (limit, *captured.values()) for dim in x.dims)
        self.limit = context.laid_out(limit, self.batch)
        self.histories = [node for node in op.body if isinstance(node.op, History)]
        self.sequences = {key: _Steps(context, x, op.axis) for key, x in captured.items() if op.axis in x.dims}
        # Attention wants the batch outermost, and would otherwise transpose the encoder's output in each step.
        self.invariants = {key: _batch_major(x) for key, x in captured.items() if key not in self.sequences}
        deferrable = op.body if context.train and op.done is None else ()
        matmuls = (DeferredMatmul.of(node, self.invariants, self.batch) for node in deferrable)
        self.matmuls = {matmul.node: matmul for matmul in matmuls if matmul}

    def layout(self, x: Tensor) -> tuple[Dim, ...]:
        """The order of axes in which a value is carried and stacked."""
        return tuple(dict.fromkeys((*self.batch, *x.dims)))

    def run(self) -> tuple[Named, ...]:
        op, context = self.op, self.context
        carried = [context.laid_out(self.invariants[x.node.inputs[0]], self.layout(x)) for x in op.carries]
        caches = [self._empty_cache(node) for node in self.histories]
        # One step always runs, since an empty stack has no shape.
        steps = tf.maximum(tf.reduce_max(self.limit), 1)
        # A stack of a fixed size is much faster than a growing one.
        stacks = [
            tf.TensorArray(
                self._dtype(x),
                size=steps if op.done is None else 0,
                dynamic_size=op.done is not None,
                infer_shape=op.padded.keys().isdisjoint(x.dims),
            )
            for x in op.results
        ]
        shapes = [
            [tf.TensorShape([dim.size for dim in self.layout(x)]) for x in group]
            for group in (op.carries, [node.outputs[0] for node in self.histories])
        ]
        lists = [matmul.start(context, self.invariants[matmul.fixed], steps) for matmul in self.matmuls.values()]
        shapes += [[None] * len(stacks), [(tf.TensorShape([]),) * 2] * len(lists)]
        _, lengths, _, _, stacks, lists = self._all_steps(
            (tf.constant(0), self.limit, carried, caches, stacks, lists),
            (tf.TensorShape([]), tf.TensorShape([dim.size for dim in self.batch]), *shapes),
        )
        for matmul, last in zip(self.matmuls.values(), lists, strict=True):
            matmul.finish(last)
        if op.done is not None:
            context.bind(op.out, Named(lengths, self.batch))
        return tuple(map(self._stacked, op.results, stacks))

    def _stacked(self, x: Tensor, stack: tf.TensorArray) -> Named:
        """A result's values at all steps. Where their sizes differ, they are padded to the largest."""
        op, context, layout = self.op, self.context, self.layout(x)
        if op.padded.keys().isdisjoint(layout):
            return context.ungrouped(stack.stack()[: context.size(op.out)], op.stacked(layout))
        steps = tf.range(stack.size())

        def read(step: tf.Tensor) -> tf.Tensor:
            return tf.ensure_shape(stack.gather([step])[0], [dim.size for dim in layout])

        largest = tf.reduce_max(tf.map_fn(lambda step: tf.shape(read(step)), steps), 0)

        def padded(step: tf.Tensor) -> tf.Tensor:
            lacking = largest - tf.shape(read(step))
            return tf.pad(read(step), tf.stack([0 * lacking, lacking], 1))

        for dim in filter(op.padded.__contains__, layout):
            context.bind(op.padded[dim], Named(largest[layout.index(dim)]))
        tensor = tf.map_fn(padded, steps, fn_output_signature=stack.dtype)
        return context.ungrouped(tensor[: context.size(op.out)], op.stacked(layout))

    def _all_steps(self, state: tuple, shapes: tuple) -> tuple:
        return repeat(self._step, state, shapes, until=tf.reduce_max)

    def _dtype(self, x: Tensor) -> str:
        return x.type.dtype

    def _lower(self, context: Context, node: Node) -> None:
        context.run([node])

    def _for_whole_batch(self, result: tf.Tensor) -> tf.Tensor:
        return result

    def _empty_cache(self, node: Node) -> tf.Tensor:
        assert isinstance(node.op, History)
        shape = [0 if dim == node.op.dim else self.context.size(dim) for dim in self.layout(node.outputs[0])]
        return tf.zeros(shape, self._dtype(node.outputs[0]))

    def _step(
        self,
        index: tf.Tensor,
        lengths: tf.Tensor,
        carried: Tensors,
        caches: Tensors,
        stacks: Tensors,
        lists: list[Lists],
    ) -> tuple:
        op, context = self.op, self.context.inner()
        number = tf.cast(index, lengths.dtype)
        active = Named(number < lengths, self.batch)
        context.active = conjunction([context.active, active])
        context.bind(op.so_far, Named(index + 1), self.capacity)
        values = context.values
        values.update(self.invariants)
        values.update({key: sequence.at(index) for key, sequence in self.sequences.items()})
        values.update({x: Named(tensor, self.layout(x)) for x, tensor in zip(op.carries, carried, strict=True)})
        pasts = dict(zip(self.histories, caches, strict=True))
        lists_of = dict(zip(self.matmuls, lists, strict=True))
        for node in op.body:
            if node in self.matmuls:
                lists_of[node] = self.matmuls[node].step(context, lists_of[node])
            elif isinstance(node.op, StepIndex):
                values[node.outputs[0]] = Named(number)
            elif isinstance(node.op, History):
                if node.op.exact:
                    context.bind(node.op.dim, Named(index + 1), self.capacity)
                values[node.outputs[0]] = self._extended(context, node, pasts[node])
            elif node.outputs[0] not in values:
                self._lower(context, node)

        def laid_out(value: Named, like: Tensor, is_result: bool = False) -> tf.Tensor:
            value = context.fill_padding(value, filter(op.padded.__contains__, like.dims)) if is_result else value
            tensor = context.laid_out(value, self.layout(like))
            tensor.set_shape([dim.size for dim in self.layout(like)])
            return tensor

        if op.done is not None:
            done = pointwise(tf.logical_and, active, values[op.done])
            lengths = tf.ensure_shape(tf.where(context.laid_out(done, self.batch), number + 1, lengths), lengths.shape)
        return (
            index + 1,
            lengths,
            [laid_out(select(active, values[new], values[x]), x) for x, new in op.carries.items()],
            [laid_out(values[node.outputs[0]], node.outputs[0]) for node in self.histories],
            [
                stack.write(index, self._for_whole_batch(laid_out(values[x], x, is_result=True)))
                for x, stack in zip(op.results, stacks, strict=True)
            ],
            list(lists_of.values()),
        )

    def _extended(self, context: Context, node: Node, past: tf.Tensor) -> Named:
        """Attention's cache with this step appended, reordered first by the beam's parents."""
        assert isinstance(node.op, History)
        dims, beam = self.layout(node.outputs[0]), node.outputs[0].type.beam
        x, *parents = (context.values[x] for x in node.inputs)
        if parents:
            past = tf.gather(past, context.laid_out(parents[0], dims[:2]), batch_dims=1)
            assert dims[:2] == (batch_dim, beam)
        now = context.expand(x, [dim for dim in dims if dim != node.op.dim]).aligned(dims)
        return Named(tf.concat([past, now], dims.index(node.op.dim)), dims)


def repeat(step: Callable[..., tuple], state: tuple, shapes: tuple, until: Callable[[tf.Tensor], tf.Tensor]) -> tuple:
    """Run `step` until the shortest or the longest sequence ends, but at least once.

    `state` begins with the step's index and the sequences' lengths. `until` reduces those to the step to stop at.
    """
    return tf.while_loop(
        lambda index, lengths, *_: index < tf.maximum(until(lengths), 1), step, state, shapes, parallel_iterations=1
    )


def _batch_major(x: Named) -> Named:
    dims = TensorType(x.dims).dims
    return Named(x.aligned(dims), dims)


class _Steps:
    """A sequence taken apart before the loop, so that its gradient is gathered in linear time."""

    def __init__(self, context: Context, x: Named, axis: Dim) -> None:
        self.dims = x.others(axis)
        tensor = tf.pad(x.aligned((axis, *self.dims)), [[0, 1]] + [[0, 0]] * len(self.dims))
        shape = context.shape(self.dims) if context.xla else [dim.size for dim in self.dims]
        self.steps = tf.TensorArray(tensor.dtype, size=context.size(axis) + 1, element_shape=shape).unstack(tensor)

    def at(self, index: tf.Tensor) -> Named:
        return Named(self.steps.read(index), self.dims)
