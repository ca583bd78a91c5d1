import tensorflow as tf

from recipe.returnn.backend.context import Context, lowers
from recipe.returnn.backend.kernels.scan import scan
from recipe.returnn.backend.named import Named, conjunction, pointwise, select
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.core import Node, Tensor
from recipe.returnn.graph.ops.loops import Backtrack, History, Loop, StepIndex, StepOf, TopK
from recipe.returnn.graph.types import union

Tensors = list[tf.Tensor]


@lowers(Loop)
def _loop(op: Loop, context: Context, limit: Named, *inputs: Named) -> tuple[Named, ...]:
    return _WhileLoop(op, context, limit, dict(zip(op.captured, inputs, strict=True))).run()


class _WhileLoop:
    """A sequence that has ended keeps its carried values, so that nothing in its padding can grow."""

    def __init__(self, op: Loop, context: Context, limit: Named, captured: dict[Tensor, Named]) -> None:
        self.op, self.context, self.captured = op, context, captured
        self.batch = op.batch(dim for x in (limit, *captured.values()) for dim in x.dims)
        self.limit = context.laid_out(limit, self.batch)
        self.histories = [node for node in op.body if isinstance(node.op, History)]
        self.sequences = {key: _Steps(context, x, op.axis) for key, x in captured.items() if op.axis in x.dims}

    def layout(self, x: Tensor) -> tuple[Dim, ...]:
        return tuple(dict.fromkeys((*self.batch, *x.dims)))

    def run(self) -> tuple[Named, ...]:
        op, context = self.op, self.context
        carried = [context.laid_out(self.captured[x.node.inputs[0]], self.layout(x)) for x in op.carries]
        caches = [self._empty_cache(node) for node in self.histories]
        # One step always runs, since an empty stack has no shape. A fixed size is much faster than a growing one.
        steps = tf.maximum(tf.reduce_max(self.limit), 1)
        stacks = [
            tf.TensorArray(x.type.dtype, size=steps if op.done is None else 0, dynamic_size=op.done is not None)
            for x in op.results
        ]
        shapes = [
            [tf.TensorShape([dim.size for dim in self.layout(x)]) for x in group]
            for group in (op.carries, [node.outputs[0] for node in self.histories])
        ]
        _, lengths, _, _, stacks = tf.while_loop(
            lambda index, lengths, *_: index < tf.maximum(tf.reduce_max(lengths), 1),
            self._step,
            (tf.constant(0), self.limit, carried, caches, stacks),
            (tf.TensorShape([]), tf.TensorShape([dim.size for dim in self.batch]), *shapes, [None] * len(stacks)),
            parallel_iterations=1,
        )
        if op.done is not None:
            context.bind(op.out, Named(lengths, self.batch))
        return tuple(
            context.ungrouped(stack.stack()[: context.size(op.out)], (op.out, *self.layout(x)))
            for x, stack in zip(op.results, stacks, strict=True)
        )

    def _empty_cache(self, node: Node) -> tf.Tensor:
        assert isinstance(node.op, History)
        shape = [0 if dim == node.op.dim else self.context.size(dim) for dim in self.layout(node.outputs[0])]
        return tf.zeros(shape, node.outputs[0].type.dtype)

    def _step(self, index: tf.Tensor, lengths: tf.Tensor, carried: Tensors, caches: Tensors, stacks: Tensors) -> tuple:
        op, context = self.op, self.context.inner()
        active = Named(index < lengths, self.batch)
        context.active = conjunction([context.active, active])
        context.bind(op.so_far, Named(index + 1))
        values = context.values
        values.update(self.captured)
        values.update({key: sequence.at(index) for key, sequence in self.sequences.items()})
        values.update({x: Named(tensor, self.layout(x)) for x, tensor in zip(op.carries, carried, strict=True)})
        pasts = dict(zip(self.histories, caches, strict=True))
        for node in op.body:
            if isinstance(node.op, StepIndex):
                values[node.outputs[0]] = Named(index)
            elif isinstance(node.op, History):
                values[node.outputs[0]] = self._extended(context, node, pasts[node])
            else:
                context.run([node])

        def laid_out(value: Named, like: Tensor) -> tf.Tensor:
            tensor = context.laid_out(value, self.layout(like))
            tensor.set_shape([dim.size for dim in self.layout(like)])
            return tensor

        if op.done is not None:
            done = pointwise(tf.logical_and, active, values[op.done])
            lengths = tf.ensure_shape(tf.where(context.laid_out(done, self.batch), index + 1, lengths), lengths.shape)
        return (
            index + 1,
            lengths,
            [laid_out(select(active, values[new], values[x]), x) for x, new in op.carries.items()],
            [laid_out(values[node.outputs[0]], node.outputs[0]) for node in self.histories],
            [stack.write(index, laid_out(values[x], x)) for x, stack in zip(op.results, stacks, strict=True)],
        )

    def _extended(self, context: Context, node: Node, past: tf.Tensor) -> Named:
        assert isinstance(node.op, History)
        dims, beam = self.layout(node.outputs[0]), node.outputs[0].type.beam
        x, *parents = (context.values[x] for x in node.inputs)
        if parents:
            past = tf.gather(past, context.laid_out(parents[0], dims[:2]), batch_dims=1)
            assert dims[:2] == (batch_dim, beam)
        now = context.expand(x, [dim for dim in dims if dim != node.op.dim]).aligned(dims)
        return Named(tf.concat([past, now], dims.index(node.op.dim)), dims)


class _Steps:
    """A sequence taken apart before the loop, so that its gradient is gathered in linear time."""

    def __init__(self, context: Context, x: Named, axis: Dim) -> None:
        self.dims = x.others(axis)
        tensor = tf.pad(x.aligned((axis, *self.dims)), [[0, 1]] + [[0, 0]] * len(self.dims))
        shape = [dim.size for dim in self.dims]
        self.steps = tf.TensorArray(tensor.dtype, size=context.size(axis) + 1, element_shape=shape).unstack(tensor)

    def at(self, index: tf.Tensor) -> Named:
        return Named(self.steps.read(index), self.dims)


@lowers(StepOf)
def _step_of(op: StepOf, context: Context, element: Named) -> Named:
    return element


@lowers(TopK)
def _top_k(op: TopK, context: Context, scores: Named) -> tuple[Named, ...]:
    assert op.beam.size and op.classes.size and op.out.size
    others = union([scores.others(op.beam, op.classes), (batch_dim,)])
    candidates = context.grouped(scores, others, (op.beam, op.classes))
    pairs = op.beam.size * op.classes.size
    if pairs < op.out.size:
        candidates = tf.pad(candidates, [[0, 0], [0, op.out.size - pairs]], constant_values=tf.float32.min)
    best, places = tf.math.top_k(candidates, op.out.size)
    places = tf.minimum(places, pairs - 1)
    results = (best, places // op.classes.size, places % op.classes.size)
    return tuple(context.ungrouped(result, (*others, op.out)) for result in results)


@lowers(Backtrack)
def _backtrack(op: Backtrack, context: Context, parents: Named) -> Named:
    dims = (op.axis, batch_dim, op.beam)
    steps = context.laid_out(select(context.mask(op.axis), parents, context.range(op.beam)), dims)

    def step(places: tf.Tensor, inputs: Tensors) -> tuple[tf.Tensor, Tensors]:
        return tf.gather(inputs[0], places, batch_dims=1), [places]

    _, (places,) = scan(step, context.laid_out(context.range(op.beam), dims[1:]), [steps], [steps], reverse=True)
    return Named(places, dims)
