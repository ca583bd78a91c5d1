"""From a tensor of a network to an ONNX model."""

from collections.abc import Callable, Mapping

import numpy as np
from onnx import ModelProto, helper

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.core import Node, Tensor, ancestors
from recipe.returnn.graph.ops.contractions import Dot
from recipe.returnn.graph.ops.pointwise import IfTraining, Where
from recipe.returnn.graph.ops.sequences import Lstm
from recipe.returnn.graph.ops.shape import Broadcast
from recipe.returnn.graph.ops.sources import Constant, Input, Param
from recipe.returnn.graph.passes.editing import applies, copied
from recipe.returnn.onnx.lowerings import lower, lstm
from recipe.returnn.onnx.values import Graph, Value, onnx_type

INPUTS, OUTPUTS = ("x", "x_len"), ("log_probs", "log_probs_len")
_OPSET, _IR_VERSION = 18, 8  # ONNX Runtime has had these since 2023.


def to_onnx(output: Tensor, params: Mapping[str, np.ndarray], prelude: Callable[[Tensor], Tensor]) -> ModelProto:
    """The model that computes `output` [batch, time, classes] from the network's one input [batch, time, features].

    Its `INPUTS` are the padded features and their lengths, and its `OUTPUTS` likewise. Lengths are int64.

    Args:
        output: What to compute, with the train flag off.
        params: The values of the parameters.
        prelude: Goes from the model's input to the network's, such as a normalisation.

    Raises:
        NetworkError: If a layer can't be expressed. The error names it.
    """
    output = copied([output], train=False)[output]
    _skip_training_branches(output)
    (source,) = [node.outputs[0] for node in ancestors([output]) if isinstance(node.op, Input)]
    conversion = _Conversion(params)
    conversion.values[source] = conversion.value_of(prelude(conversion.bind_input(source)))
    graph, result = conversion.graph, conversion.value_of(output)
    graph.layer, time = None, output.dims[1]
    padded = graph.select(graph.mask(time), graph.expand(result, output.dims), 0).aligned(output.dims)
    lengths = graph.expand(graph.lengths(time), [batch_dim]).cast("int64")
    nodes, constants = graph.parts(
        graph.op("Identity", x, name=name) for x, name in zip((padded, lengths), OUTPUTS, strict=True)
    )

    def described(names: tuple[str, str], frames: str, size: int | None) -> list:
        values = helper.make_tensor_value_info(names[0], onnx_type("float32"), ["batch", frames, size])
        return [values, helper.make_tensor_value_info(names[1], onnx_type("int64"), ["batch"])]

    ends = described(INPUTS, "frames", source.dims[-1].size), described(OUTPUTS, "output_frames", output.dims[-1].size)
    return helper.make_model(
        helper.make_graph(nodes, "boulder", *ends, constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="Boulder",
    )


def _skip_training_branches(output: Tensor) -> None:
    """Cuts off what only training selects, as in `where(train_flag & mask, ...)`, since that draws random numbers."""
    never: set[Tensor] = set()
    for node in ancestors([output]):
        (x, *_), op = node.outputs, node.op
        if (isinstance(op, Constant) and x.type.dtype == "bool" and not np.any(op.value)) or (
            (applies(x, "logical_and") and not never.isdisjoint(node.inputs))
            or (isinstance(op, Broadcast) and node.inputs[0] in never)
        ):
            never.add(x)
        elif isinstance(op, IfTraining) or (isinstance(op, Where) and node.inputs[0] in never):
            node.op, node.inputs = Broadcast(x.dims), node.inputs[-1:]


class _Conversion:
    def __init__(self, params: Mapping[str, np.ndarray]) -> None:
        self.graph, self._params = Graph(), params
        self.values: dict[Tensor, Value] = {}

    def bind_input(self, like: Tensor) -> Tensor:
        """A new tensor that stands for the model's input."""
        graph, time, x = self.graph, like.dims[1], Input(like.type, INPUTS[0])()
        lengths = Value(graph, INPUTS[1], "int64", (batch_dim,)).cast("int32")
        graph.bind(time, lengths)
        graph.bind_batch(graph.op("Size", lengths, dtype="int64").cast("int32"))
        # A caller may have padded beyond the longest sequence.
        bounds = graph.constant([0]), graph.shape([time]), graph.constant([1])
        self.values[x] = graph.op("Slice", Value(graph, INPUTS[0], "float32"), *bounds, dims=like.dims)
        return x

    def value_of(self, x: Tensor) -> Value:
        for node in ancestors([x], where=lambda node: node.outputs[0] not in self.values):
            self.graph.layer = node.layer
            self.values[node.outputs[0]] = self._lowered(node)
        return self._known(x)

    def _known(self, x: Tensor) -> Value:
        if x not in self.values:
            raise NetworkError("it reads an LSTM's cell states, which ONNX doesn't give", self.graph.layer)
        return self.values[x]

    def _lowered(self, node: Node) -> Value:
        op, inputs = node.op, [self._known(x) for x in node.inputs[: len(node.inputs) - node.op.guards]]
        if isinstance(op, Param):
            values = self._params[op.name]
            return self.graph.constant(
                values if op.axes is None else values.transpose(op.axes), op.type.dtype, op.type.dims
            )
        if isinstance(op, Lstm):
            return lstm(op, self.graph, *self._as_affine(node.inputs[0], op.gates), *inputs[1:])
        return lower(op, self.graph, *inputs)

    def _as_affine(self, gates: Tensor, dim: Dim) -> tuple[Value, np.ndarray, np.ndarray, Dim]:
        """An input, weights, a bias and the input's feature dim that give `gates`. ONNX's LSTM does that product."""
        x, bias = gates, np.zeros(dim.fixed_size, np.float32)
        while applies(x, "add") or (isinstance(x.node.op, Broadcast) and x.node.inputs[0].dims == x.dims):
            if len(x.node.inputs) > 1 and applies(x, "add"):
                term = self.values[x.node.inputs[1]]
                if term.constant is None or term.others(dim):
                    break
                bias = bias + term.constant
            x = x.node.inputs[0]
        if isinstance(x.node.op, Dot) and len(summed := x.node.op.dims) == 1:
            source, weights = (self.values[each] for each in x.node.inputs)
            if weights.constant is not None and weights.dims == (*summed, dim):
                return source, weights.constant, bias, summed[0]
        return self.values[gates], np.eye(dim.fixed_size, dtype=np.float32), 0 * bias, dim
