"""`Model`: a network with values for its parameters."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from recipe.base.errors import NetworkError, near_match
from recipe.returnn.backend import feed as feeding
from recipe.returnn.backend import lowerings, stepping  # noqa: F401
from recipe.returnn.backend.checks import network_errors
from recipe.returnn.backend.compilation import CompiledFunction
from recipe.returnn.backend.context import Context, Share
from recipe.returnn.backend.feed import Feed
from recipe.returnn.backend.kernels.precision import PRECISIONS, switch_tf32
from recipe.returnn.backend.named import Named
from recipe.returnn.backend.shares import SharedFunction, joined
from recipe.returnn.backend.xla import tracing_for_xla, xla_trace
from recipe.returnn.data.batching import Batch
from recipe.returnn.data.buckets import Capacity
from recipe.returnn.dims import batch_dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor, ancestors
from recipe.returnn.graph.coupling import coupling
from recipe.returnn.graph.parameters import Parameter
from recipe.returnn.graph.passes.recomputation import require_matches
from recipe.returnn.network import Network, inputs_of

Params = Mapping[str, tf.Tensor | tf.Variable]


@dataclass(frozen=True)
class Result:
    """A layer's output for one batch.

    Attributes:
        values: In the order batch, beam, time, other axes, feature. Padding is zero, and a beam is sorted best first.
        lengths: The length along time of each sequence or hypothesis, if there is a time axis.
        scores: The log-probability of each hypothesis, if there is a beam.
    """

    values: np.ndarray
    lengths: np.ndarray | None = None
    scores: np.ndarray | None = None


@dataclass
class Evaluation:
    """The losses of one batch, as tensors of the current trace.

    Attributes:
        objective: What training minimises: the scaled losses plus `penalty`.
        penalty: The L2 part of the objective.
        values: The value of each of the graph's tensors, in the order of their computation.
        optimized: For each of the losses' tensors, the one that stands for it in `values`.
        losses: By layer, the unscaled loss summed over the batch.
        errors: By layer, the number of wrong frames or labels.
        counts: By layer, the number of frames or labels to normalise those by.
        skipped: By layer, the number of sequences that have no alignment.
        updates: By parameter, new values of running statistics, for the caller to assign.
    """

    objective: tf.Tensor
    penalty: tf.Tensor
    values: dict[Tensor, Named]
    optimized: dict[Tensor, Tensor]
    losses: dict[str, tf.Tensor] = field(default_factory=dict)
    errors: dict[str, tf.Tensor] = field(default_factory=dict)
    counts: dict[str, tf.Tensor] = field(default_factory=dict)
    skipped: dict[str, tf.Tensor] = field(default_factory=dict)
    updates: dict[str, tf.Tensor] = field(default_factory=dict)

    def share_of_objective(
        self, network: Network, counts: Mapping[str, tf.Tensor], replicas: int, fraction: tf.Tensor
    ) -> tf.Tensor:
        """A replica's term of the whole batch's objective, which has that batch's `counts`, and L2 only once.

        A replica whose `fraction` of the sequences is 0 runs on a stand-in, which counts for nothing.
        """
        objective = self.penalty / replicas
        for name, value in self.losses.items():
            loss = network.losses[name]
            divisor = tf.maximum(counts.get(name, self.counts[name]), 1) if loss.normalized else 1
            objective += value * (tf.sign(fraction) * loss.scale / divisor)
        return objective


class Model:
    """A `Network` with values for its parameters, which runs on batches. Only `set_params` changes the parameters.

    A batch maps each key of `extern_data` to a padded array and the sequences' lengths, or None without a time axis.

    Args:
        network: The checked network.
        seed: Determines the initial parameters and all random masks.
        precision: "float32", or "bfloat16" to round the operands and results of matmuls and convolutions to that.
            "tf32" is float32, but lets a GPU's tensor cores round their operands.
        compile: Run through XLA, with one compilation for each shape of the batch's arrays. So pad those to a few
            shapes. What can't be compiled runs op by op, and the log names the layer that is the reason.
        recompute: Patterns for blocks of layers, such as "encoder.layers.*". The backward pass computes each block
            again, so that only its inputs are stored.

    Example:
        >>> network = Network({"output": {"class": "linear", "from": "data", "n_out": 5}}, {"data": {"dim": 3}})
        >>> batch = {"data": (np.zeros((2, 7, 3)), [7, 4])}
        >>> Model(network).forward(batch, ["output"])["output"].values.shape
        (2, 7, 5)
    """

    def __init__(
        self,
        network: Network,
        seed: int = 0,
        precision: str = "float32",
        compile: bool = False,
        *,
        recompute: Sequence[str] = (),
    ) -> None:
        if precision not in PRECISIONS:
            raise NetworkError(f"precision must be {' or '.join(map(repr, PRECISIONS))}, not {precision!r}")
        switch_tf32(precision)
        self.network, self.seed, self.precision = network, seed, precision
        require_matches(recompute, network.layers(), network.training_tensors())
        self.compile, self.recompute = compile, tuple(recompute)
        self.variables = {name: _variable(network, name, seed) for name in network.params}
        self.cores = 1  # among which a batch is shared. `run.cores` sets up the threads for more.
        self._spare: dict[str, np.ndarray] = {}  # values for layers that are built only on request
        self._traces: dict[Hashable, Callable[..., Any]] = {}

    def get_params(self) -> dict[str, np.ndarray]:
        """A copy of every parameter, by name."""
        return {name: variable.numpy() for name, variable in self.variables.items()}

    def set_params(self, arrays: Mapping[str, ArrayLike]) -> None:
        """Set some or all parameters. If a name or a shape is wrong, none is set.

        Args:
            arrays: The new values, by the parameters' names.
        """
        for name, array in arrays.items():
            if name in self.variables:
                _require_shape(self.network, name, array)
            elif not self.network.could_own(name):
                raise NetworkError(f"the network has no parameter {name!r}.{near_match(name, self.variables)}")
        for name, array in arrays.items():
            if name in self.variables:
                self.variables[name].assign(np.asarray(array, self.network.params[name].dtype))
            else:
                self._spare[name] = np.array(array)
                self._traces.clear()

    def forward(
        self,
        batch: Batch,
        layers: Sequence[str],
        train: bool = False,
        *,
        log: bool = False,
        capacity: Capacity | None = None,
    ) -> dict[str, Result]:
        """The outputs of some layers, by name.

        Args:
            batch: The inputs. It needs only those that the layers read.
            layers: The layers' names or paths, such as "decoder/att".
            train: Turn on dropout and batch statistics.
            log: Give the outputs' logarithms. For a softmax that is a log-softmax, which doesn't underflow.
            capacity: With `compile`, by key the rows and lengths to pad to, in place of the arrays' own shapes.
        """
        keys = self._keys(batch)
        purpose = ("forward", keys, tuple(layers), train, log)
        if purpose not in self._traces:
            self._traces[purpose] = self._trace_forward(keys, layers, train, log)
        return {name: _result(**arrays) for name, arrays in self._call(purpose, batch, keys, capacity).items()}

    def search(self, batch: Batch, layers: Sequence[str]) -> dict[str, Result]:
        """The hypotheses and their scores, by layer. The network must have been made with `search=True`.

        Args:
            batch: The inputs. It needs no targets.
            layers: The layers' names or paths, such as that of the loop or of a `decide` layer.
        """
        if not self.network.searches:
            raise NetworkError("to search, make the network with search=True")
        return self.forward(batch, layers)

    def losses_and_gradients(self, batch: Batch) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        """Each layer's unscaled loss, and each trainable parameter's gradient of the scaled losses plus L2.

        The train flag is on.

        Args:
            batch: The inputs and targets.
        """
        keys = self._keys(batch, self.network.required_inputs())

        def run(params: Params, feed: Feed) -> dict[str, dict[str, tf.Tensor]]:
            trainable = {name: params[name] for name, variable in self.variables.items() if variable.trainable}
            with tf.GradientTape() as tape:
                tape.watch(trainable)
                evaluation = self.evaluate(feed, train=True, step=tf.constant(0, tf.int64), params=params)
            gradients = tape.gradient(evaluation.objective, trainable, unconnected_gradients="zero")
            gradients = tf.nest.map_structure(tf.convert_to_tensor, gradients)
            return {"losses": evaluation.errors | evaluation.losses, "gradients": gradients}

        if ("gradients", keys) not in self._traces:
            self._traces["gradients", keys] = self._traced("the backward pass", run, keys)
        results = self._call(("gradients", keys), batch, keys)
        return {name: float(loss) for name, loss in results["losses"].items()}, results["gradients"]

    # For callers that trace a step of their own, as training does

    def signature(self, keys: Iterable[str]) -> Feed:
        """The `input_signature` of a `tf.function` that takes a feed with these keys of `extern_data`."""
        return feeding.signature(self.network.inputs, keys)

    def feed(self, batch: Batch, keys: Iterable[str]) -> Feed:
        """The batch's arrays for these keys, checked against `extern_data`."""
        return feeding.checked(self.network.inputs, batch, keys)

    def shared(
        self, function: Callable[..., Any], signature: Sequence[Any], tensors: Sequence[Tensor], *, train: bool
    ) -> SharedFunction | None:
        """`function`, which computes `tensors`, for shares of a batch. None if the batch must stay whole."""
        if self.cores == 1 or self.compile or (coupled := coupling(tensors, train=train)).obstacle:
            return None
        return SharedFunction(function, signature, coupled.sums, self.cores)

    def evaluate(
        self,
        feed: Feed,
        *,
        train: bool,
        step: tf.Tensor,
        errors: bool = False,
        first_row: tf.Tensor | int = 0,
        share: Share | None = None,
        params: Params | None = None,
    ) -> Evaluation:
        """Add the network's losses to the current trace.

        Args:
            feed: The traced inputs.
            train: The train flag.
            step: The training step, an int64 scalar, on which the random masks depend.
            errors: Also count frame and label errors. A loss that is only an error count is counted anyway.
            first_row: Where the feed begins in a batch that replicas share, so that it gets those rows' random masks.
            share: Which of a batch's shares the feed is, in a function from `shared`. The result is the whole batch's.
            params: Values to take in place of the variables'.
        """
        context = self._context(self.network, params or self.variables, feed, train, step)
        context.first_row, context.share = first_row, share
        context.prepare(self.network.training_tensors(errors), self.recompute if train else ())
        result = Evaluation(tf.constant(0.0), tf.constant(0.0), context.values, context.optimized)
        for name, loss in self.network.losses.items():
            result.counts[name] = _lower(context, loss.count)
            if loss.error and (errors or not loss.value):
                result.errors[name] = _lower(context, loss.error)
            if loss.skipped:
                result.skipped[name] = _lower(context, loss.skipped)
            if loss.value:
                result.losses[name] = _lower(context, loss.value)
                divisor = tf.maximum(result.counts[name], 1) if loss.normalized else 1
                result.objective += result.losses[name] * (loss.scale / divisor)
        for name, parameter in self.network.params.items():
            if parameter.l2 and parameter.trainable:
                result.penalty += 2 * parameter.l2 * tf.nn.l2_loss(context.params[name])
        result.objective += result.penalty
        for average in self.network.averages if train else ():
            if set(inputs_of([average.value.tensor])) <= feed.keys():
                current = result.updates.get(average.name, context.params[average.name])
                value = tf.reshape(_lower(context, average.target), current.shape)
                result.updates[average.name] = current + average.momentum * (value - current)
        return result

    def counts(self, feed: Feed, losses: Iterable[str]) -> dict[str, tf.Tensor]:
        """Add to the current trace only the `counts` that `evaluate` gives in training, for some of the losses."""
        context = self._context(self.network, self.variables, feed, True, tf.constant(0, tf.int64))
        context.prepare(self.network.training_tensors())
        return {name: _lower(context, self.network.losses[name].count) for name in losses}

    def _keys(self, batch: Batch, required: Iterable[str] = ()) -> tuple[str, ...]:
        return tuple(sorted({*required, *(batch.keys() & self.network.inputs.keys())}))

    def _trace_forward(self, keys: Sequence[str], layers: Sequence[str], train: bool, log: bool) -> Callable[..., Any]:
        network = self.network.including(layers)
        tensors = {name: F.safe_log(network.tensor(name)) if log else network.tensor(name) for name in layers}
        for name, x in tensors.items():
            if missing := [key for key in inputs_of([x]) if key not in keys]:
                raise NetworkError(f"needs the input {missing[0]!r}, which the batch lacks", name)

        roots = [*tensors.values(), *filter(None, map(network.scores, tensors.values()))]

        def run(params: Params, feed: Feed, share: Share | None = None) -> dict[str, dict[str, tf.Tensor]]:
            context = self._context(network, params, feed, train, tf.constant(0, tf.int64))
            context.share = share
            context.prepare(roots)
            results = {}
            for name, x in tensors.items():
                results[name] = {"values": _lower(context, x)}
                if x.type.time is not None:
                    results[name]["lengths"] = context.laid_out(
                        context.lengths(x.type.time), _with_batch(x).type.batch_dims
                    )
                if (scores := network.scores(x)) is not None:
                    results[name]["scores"] = _lower(context, scores)
                if self.compile:
                    sizes = [tf.reduce_max(context.lengths(dim).tensor) for dim in _with_batch(x).dims]
                    results[name]["shape"] = tf.convert_to_tensor(sizes, tf.int32)
            return results

        if shared := self.shared(partial(run, self.variables), [self.signature(keys)], roots, train=train):
            return lambda feed: _joined_results(shared(feed), tensors)
        return self._traced("the forward pass", run, keys)

    def _context(self, network: Network, values: Params, feed: Feed, train: bool, step: tf.Tensor) -> Context:
        if not feed:
            raise NetworkError(f"the batch has none of the inputs {', '.join(network.inputs)}")
        params = {}
        for name, parameter in network.params.items():
            value = values[name] if name in values else self._spare.get(name, initial_value(parameter, self.seed))
            _require_shape(network, name, value)
            params[name] = tf.convert_to_tensor(value, parameter.dtype)
        first = feed[min(feed)][0]
        rows = first.shape[0] if xla_trace() else tf.shape(first)[0]
        context = Context(params, rows, train, self.seed, step, PRECISIONS[self.precision])
        feeding.bind_inputs(context, network.inputs, feed)
        return context

    def _traced(self, title: str, run: Callable[[Params, Feed], Any], keys: Sequence[str]) -> Callable[..., Any]:
        if self.compile:
            return CompiledFunction(title, run)
        signature = [self.signature(keys)]
        return tf.function(lambda feed: run(self.variables, feed), input_signature=signature, autograph=False)

    def _call(self, purpose: Hashable, batch: Batch, keys: Sequence[str], capacity: Capacity | None = None) -> Any:
        switch_tf32(self.precision)  # Another model may have switched it since.
        traced, feed = self._traces[purpose], self.feed(batch, keys)
        with network_errors():
            if not self.compile:
                return tf.nest.map_structure(np.asarray, traced(feed))
            launch = traced(self, feed, capacity or feeding.own_capacity(self.network.inputs, batch, keys))
            launch.check()
            return tf.nest.map_structure(np.asarray, launch.results)


def _result(values: np.ndarray, shape: Sequence[int] = (), **others: np.ndarray) -> Result:
    """A layer's arrays, cut to `shape` where they have a compiled step's capacity."""

    def cut(array: np.ndarray) -> np.ndarray:
        window: tuple = (*map(slice, shape[: array.ndim]), ...)
        return array[window]

    return Result(cut(values), **{name: cut(array) for name, array in others.items()})


def initial_value(parameter: Parameter, seed: int) -> np.ndarray:
    """The parameter's value before training, also where `init_by_layer` computes it."""
    if not isinstance(parameter.initializer, Tensor):
        return parameter.initial_value(seed)
    with tf.init_scope(), tracing_for_xla(None), network_errors():
        context = Context({}, tf.constant(1), False, seed, tf.constant(0, tf.int64))
        return np.array(_lower(context, parameter.initializer), parameter.dtype)


def _variable(network: Network, name: str, seed: int) -> tf.Variable:
    parameter = network.params[name]
    return tf.Variable(initial_value(parameter, seed), trainable=parameter.trainable)


def _require_shape(network: Network, name: str, value: Any) -> None:
    if (shape := tuple(np.shape(value))) != network.params[name].shape:
        raise NetworkError(f"parameter {name!r} has the shape {network.params[name].shape}, not {shape}")


def _joined_results(shares: Sequence[tuple[np.ndarray, Any]], tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    whole = dict(shares[0][1])
    for name, x in tensors.items():
        if batch_dim in _with_batch(x).dims:
            whole[name] = {
                key: joined([(rows, np.asarray(part[name][key])) for rows, part in shares]) for key in whole[name]
            }
    return whole


def _with_batch(x: Tensor) -> Tensor:
    return F.broadcast(x, [batch_dim]) if x.type.dynamic_dims and batch_dim not in x.dims else x


def _lower(context: Context, x: Tensor) -> tf.Tensor:
    """The value of `x` in the order of its type, with zeros as padding."""
    x = _with_batch(context.optimized.get(x, x))
    context.run(ancestors([x], where=lambda node: node.outputs[0] not in context.values))
    return context.laid_out(context.fill_padding(context.values[x], x.type.dynamic_dims), x.dims)
