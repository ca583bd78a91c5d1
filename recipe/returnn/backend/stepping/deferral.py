"""Deferred gradients for a loop's matmuls that have one operand fixed over all steps, such as weights.

TensorFlow would compute the fixed operand's full-size gradient in every backward step, and add it to a running sum.
Here each step keeps only its varying operand and its result's gradient. The fixed operand's gradient is one matmul
of those after the loop.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import tensorflow as tf

from recipe.returnn.backend.context import Context
from recipe.returnn.backend.lowerings.contractions import dot
from recipe.returnn.backend.named import Named, pointwise
from recipe.returnn.backend.scopes import custom_gradient, layer_scope
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.core import Node, Tensor
from recipe.returnn.graph.ops.contractions import Dot
from recipe.returnn.graph.ops.sequences import Lstm
from recipe.returnn.graph.types import union

Lists = tuple[tf.Tensor, tf.Tensor]  # the probes of the steps to come, and the operands of those that are done


@dataclass(eq=False)
class DeferredMatmul:
    """One such matmul: a `Dot`, or the recurrent matmul of a single `Lstm` step.

    The step reads the fixed operand without a gradient, and adds a tensor of zeros, its probe, to the result. The
    probes of all steps come from one op that takes the fixed operand as its input. A probe's gradient is that of the
    step's result, so the op's custom gradient, `_gradient`, receives those of all steps at once.
    """

    node: Node
    fixed: Tensor
    varying: Tensor
    contracted: tuple[Dim, ...]
    batch: tuple[Dim, ...]

    @staticmethod
    def of(node: Node, invariants: Mapping[Tensor, Named], batch: tuple[Dim, ...]) -> DeferredMatmul | None:
        """The deferred form of the node, or None if it is no such matmul or deferring would cost more memory."""
        if isinstance(node.op, Dot) and not node.op.exact:
            contracted, (varying, fixed) = node.op.dims, sorted(node.inputs, key=invariants.__contains__)
        elif isinstance(node.op, Lstm) and node.op.axis is None:
            contracted, (fixed, varying) = (node.op.hidden,), node.inputs[1:3]
        else:
            return None
        if fixed not in invariants or varying in invariants or batch_dim not in varying.dims:
            return None
        # With a further time axis, the operands to keep would outweigh the fixed one.
        saves_memory = set(varying.type.dynamic_dims) <= set(fixed.dims)
        return DeferredMatmul(node, fixed, varying, contracted, batch) if saves_memory else None

    @property
    def _operand_dims(self) -> tuple[Dim, ...]:
        return tuple(dict.fromkeys((*self.batch, *self.varying.dims)))

    @property
    def _result_dims(self) -> tuple[Dim, ...]:
        return tuple(
            dim for dim in dict.fromkeys((*self._operand_dims, *self.fixed.dims)) if dim not in self.contracted
        )

    def start(self, context: Context, fixed: Named, steps: tf.Tensor) -> Lists:
        shape = [steps, *context.shape(self._result_dims)]

        @custom_gradient
        def probes(_: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
            return tf.zeros(shape), lambda upstream: self._gradient(context.inner(), fixed.dims, upstream)

        with layer_scope(self.node.layer):
            zeros = probes(fixed.tensor)
            self._frozen = fixed.map(lambda x: tf.stop_gradient(tf.cast(x, context.precision)))
        operand_shape = context.shape(self._operand_dims)
        return (
            tf.raw_ops.TensorListFromTensor(tensor=zeros, element_shape=shape[1:]),
            tf.raw_ops.EmptyTensorList(element_shape=operand_shape, max_num_elements=-1, element_dtype=tf.float32),
        )

    def step(self, context: Context, lists: Lists) -> Lists:
        probes, zeros = tf.raw_ops.TensorListPopBack(input_handle=lists[0], element_shape=-1, element_dtype=tf.float32)
        zeros.set_shape([dim.size for dim in self._result_dims])
        probe, values = Named(zeros, self._result_dims), context.values
        inputs = [self._frozen if x is self.fixed else values[x] for x in self.node.inputs]
        if isinstance(self.node.op, Lstm):  # which adds its matmul to its first input
            context.lower(self.node, [pointwise(tf.add, inputs[0], probe), *inputs[1:]])
        else:
            context.lower(self.node, inputs)
            values[self.node.outputs[0]] = pointwise(tf.add, values[self.node.outputs[0]], probe)
        operand = tf.stop_gradient(context.laid_out(values[self.varying], self._operand_dims))
        return probes, tf.raw_ops.TensorListPushBack(input_handle=lists[1], tensor=operand)

    def finish(self, lists: Lists) -> None:
        self._operands = tf.raw_ops.TensorListStack(input_handle=lists[1], element_shape=-1, element_dtype=tf.float32)
        self._operands.set_shape([None, *(dim.size for dim in self._operand_dims)])

    def _gradient(self, context: Context, dims: tuple[Dim, ...], upstream: tf.Tensor) -> tf.Tensor:
        steps = Dim(None, name="steps")
        context.bind(steps, Named(tf.shape(upstream)[0]))
        operands = context.fill_padding(Named(self._operands, (steps, *self._operand_dims)), self.contracted)
        # The probes were taken from the back.
        gradients = Named(tf.reverse(upstream, [0]), (steps, *self._result_dims))
        summed = tuple(dim for dim in union([operands.dims, gradients.dims]) if dim not in dims)
        return dot(Dot(summed), context, operands, gradients).aligned(dims)
