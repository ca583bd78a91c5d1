"""A function of a model's parameters and a batch, which runs through XLA where it can and otherwise op by op."""

import logging
import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from recipe.base.errors import NetworkError
from recipe.base.garbage_collection import without_full_collections
from recipe.returnn.backend import devices
from recipe.returnn.backend import feed as feeding
from recipe.returnn.backend.checks import network_errors
from recipe.returnn.backend.compilation.cache import StableFunction
from recipe.returnn.backend.compilation.comparison import difference
from recipe.returnn.backend.compilation.reporting import agrees, compiling, log_fallback
from recipe.returnn.backend.feed import Feed
from recipe.returnn.backend.kernels.cudnn_lstm import best_lstm
from recipe.returnn.backend.kernels.lstm import lstm
from recipe.returnn.backend.scopes import layer_of
from recipe.returnn.backend.xla import NotCompilable, XlaTrace, tracing_for_xla
from recipe.returnn.data.buckets import Capacity
from recipe.returnn.network import Network

log = logging.getLogger(__name__)

# Launches of a training step on a GPU: for a step of the compiled LSTM, and for a node that runs op by op.
_LAUNCHES_PER_LSTM_STEP, _LAUNCHES_PER_NODE = 8, 5


class Weights(Protocol):
    """A `Model`, or another replica's copy of it."""

    network: Network
    precision: str
    variables: dict[str, tf.Variable]


@dataclass(frozen=True)
class Launch:
    """A call that a GPU may still be computing.

    Attributes:
        results: What the function returns. They mean nothing unless the checks `passed`.
        passed: Whether all checks at run time passed, as a scalar on the device.
        check: Waits for the checks, and raises the `NetworkError` of one that failed.
    """

    results: Any
    passed: tf.Tensor
    check: Callable[[], None] = lambda: None


@dataclass
class _Compilation:
    function: StableFunction
    errors: Mapping[int, NetworkError]
    calls: dict[int, Callable[..., Any]] = field(default_factory=dict)  # by the id of a replica's weights


class CompiledFunction:
    """Runs `function(params, feed, *arguments)`, which must change no variable, compiled for each capacity.

    Replicas share one, and may call it at the same time. If it can't be compiled, or on a GPU its first results differ
    from those op by op, the log says why and it runs op by op from then on.

    Args:
        title: What the log calls it, such as "the training step".
        function: It gets the parameters by name, a feed, and further tensors.
        comparable: From its results to the dicts of tensors that the first call compares.
    """

    def __init__(
        self, title: str, function: Callable[..., Any], comparable: Callable[[Any], Any] = lambda results: results
    ) -> None:
        self._title, self._function, self._comparable = title, function, comparable
        self.is_compiled, self._needs_comparing = True, devices.on_gpu()
        self._compilations: dict[Hashable, _Compilation] = {}
        self._op_by_op: dict[int, Callable[..., Any]] = {}
        self._lock, self._passed = threading.RLock(), tf.constant(True)

    def __call__(self, weights: Weights, feed: Feed, capacity: Capacity, *arguments: Any) -> Launch:
        """Starts the function on the current device. The feed is padded to `capacity` there."""
        shapes = tuple((key, capacity[key]) for key in feed)
        compilation = self._compilations.get(shapes)
        if self.is_compiled and compilation and id(weights) in compilation.calls:
            return self._launch(compilation, compilation.calls[id(weights)], weights, feed, arguments)
        if self.is_compiled:
            with self._lock:
                try:
                    if self.is_compiled:
                        return self._first_call(shapes, weights, feed, arguments)
                except NotCompilable as reason:
                    log_fallback(self._title, reason)
                    self.is_compiled = False
        return Launch(self._run_op_by_op(weights, feed, arguments), self._passed)

    def traced(self, weights: Weights, feed: Feed, capacity: Capacity, *arguments: Any) -> tuple[Any, XlaTrace]:
        """The concrete function that XLA gets, and the state of its trace.

        It takes the parameters, the feed padded to `capacity`, the number of rows that are no padding, and `arguments`.
        It returns the function's results, whether the checks passed, and the number of one that failed.
        """
        traces = []

        def run(params: dict[str, tf.Tensor], feed: Feed, rows: tf.Tensor, *arguments: Any) -> Any:
            traces.append(trace := XlaTrace(rows))
            with tracing_for_xla(trace):
                results = self._function(params, feeding.with_rows_repeated(feed, rows), *arguments)
            failure = trace.failure()
            return results, tf.equal(failure, 0), failure

        padded = feeding.signature(weights.network.inputs, feed, capacity)
        specs = (_specs(weights.variables), padded, tf.TensorSpec((), tf.int32), *_specs(arguments))
        with without_full_collections():
            return tf.function(run, autograph=False, jit_compile=True).get_concrete_function(*specs), traces[-1]

    def _first_call(self, shapes: tuple, weights: Weights, feed: Feed, arguments: tuple) -> Launch:
        capacity, sizes = dict(shapes), ", ".join(f"{key} {' x '.join(map(str, shape))}" for key, shape in shapes)
        with compiling(f"{self._title} for {sizes}"):
            if shapes not in self._compilations:
                traced, trace = self.traced(weights, feed, capacity, *arguments)
                _require_no_cudnn(trace)
                self._compilations[shapes] = _Compilation(_without_assertions(StableFunction(traced)), trace.errors)
            compilation = self._compilations[shapes]

            def call(feed: Feed, *arguments: Any) -> Any:
                rows = tf.shape(feed[min(feed)][0])[0]
                return compilation.function(_values(weights), feeding.padded(feed, capacity), rows, *arguments)

            function = _traced_for_any_shape(call, weights, feed, arguments)
            launch = self._launch(compilation, function, weights, feed, arguments)
        compilation.calls[id(weights)] = function
        return self._compared(launch, weights, feed, arguments) if self._needs_comparing else launch

    def _compared(self, launch: Launch, weights: Weights, feed: Feed, arguments: tuple) -> Launch:
        """The compiled call if the op-by-op one agrees with it, and otherwise that one."""
        launch.check()
        try:
            expected = self._run_op_by_op(weights, feed, arguments)
        except tf.errors.ResourceExhaustedError:
            log.warning("Op by op this batch needs too much memory, so %s is compared on its next shape.", self._title)
            return launch
        self._needs_comparing = False
        place = difference(self._comparable(launch.results), self._comparable(expected), weights.precision)
        self.is_compiled = agrees(self._title, place)
        return launch if self.is_compiled else Launch(expected, self._passed)

    def _launch(
        self, compilation: _Compilation, function: Callable[..., Any], weights: Weights, feed: Feed, arguments: tuple
    ) -> Launch:
        results, passed, failure = function(feed, *arguments)
        if not compilation.errors:
            return Launch(results, passed)

        def check() -> None:
            if not passed:
                self._run_op_by_op(weights, feed, arguments)  # Its error also tells the values at fault.
                raise compilation.errors[int(failure)]

        return Launch(results, passed, check)

    def _run_op_by_op(self, weights: Weights, feed: Feed, arguments: tuple) -> Any:
        def run(feed: Feed, *arguments: Any) -> Any:
            return self._function(_values(weights), feed, *arguments)

        with self._lock:
            if id(weights) not in self._op_by_op:
                self._op_by_op[id(weights)] = _traced_for_any_shape(run, weights, feed, arguments)
        with network_errors():
            return self._op_by_op[id(weights)](feed, *arguments)


def _values(weights: Weights) -> dict[str, tf.Tensor]:
    return {name: tf.convert_to_tensor(variable) for name, variable in weights.variables.items()}


def _specs(values: Any) -> Any:
    return tf.nest.map_structure(lambda x: tf.TensorSpec(np.shape(x), x.dtype), values)


@without_full_collections()
def _traced_for_any_shape(function: Callable[..., Any], weights: Weights, feed: Feed, arguments: tuple) -> Any:
    signature = [feeding.signature(weights.network.inputs, feed), *_specs(arguments)]
    traced = tf.function(function, input_signature=signature, autograph=False)
    traced.get_concrete_function()
    return traced


def _require_no_cudnn(trace: XlaTrace) -> None:
    """XLA can't call cuDNN's LSTM, which takes one launch for all steps. So whichever way has fewer launches serves."""
    if (
        trace.lstm_steps.total() * _LAUNCHES_PER_LSTM_STEP > trace.nodes * _LAUNCHES_PER_NODE
        and best_lstm() is not lstm
    ):
        raise NotCompilable(trace.lstm_steps.most_common(1)[0][0], "has an LSTM, which cuDNN runs faster")


def _without_assertions(function: StableFunction) -> StableFunction:
    for node in (node for each in function.functions for node in each.node_def):
        if node.op in ("Assert", "CheckNumerics"):
            raise NotCompilable(layer_of(node.name), "has a check that XLA would drop")
    return function
