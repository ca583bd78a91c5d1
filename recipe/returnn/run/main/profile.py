"""`boulder run --profile`: where the time of a few batches goes, by layer. It writes no checkpoint or output."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

from recipe.returnn.backend import Model
from recipe.returnn.backend.scopes import layer_of
from recipe.returnn.run.config.options import Config
from recipe.returnn.run.evaluate import Evaluator
from recipe.returnn.run.loader import Loader
from recipe.returnn.run.train.optimization.optimizer import Optimizer
from recipe.returnn.run.train.optimization.steps import Steps

_BATCHES = 5
_SMALLEST_SHARE = 0.005
_MATMULS = ("MatMul", "Conv", "Einsum", "CudnnRNN")
# The ops that these run are listed too, so they would count twice.
_CALLS = ("While", "StatelessWhile", "If", "StatelessIf", "PartitionedCall", "StatefulPartitionedCall")


def profile(config: Config, model: Model) -> None:
    keys, convert, step = _step_of_task(config, model)
    with Loader(config, next(iter(config.datasets)), keys) as loader:
        plan = loader.epoch_plan(1)
        spread = [plan[index] for index in np.linspace(0, len(plan) - 1, min(_BATCHES, len(plan)), dtype=int)]
        batches = []
        for indices, batch in loader.batches(spread, convert):
            with loader.computing(indices):
                step(batch)  # This first run traces the step, and prepares TensorFlow for the batch's shape.
            batches.append(batch)
    with tempfile.TemporaryDirectory() as folder:
        with tf.profiler.experimental.Profile(folder, tf.profiler.experimental.ProfilerOptions(host_tracer_level=3)):
            for batch in batches:
                step(batch)
        trace = XSpace.FromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
    print("\n".join(_table(list(_op_times(trace)), len(batches))))


def _step_of_task(config: Config, model: Model) -> tuple[Any, Callable[[Any], Any], Callable[[Any], object]]:
    """The data keys that the task needs, a function that prepares a batch, and the task's step on that batch."""
    options, network = config.options, config.network
    if layers := options.output_layers:
        return network.required_inputs(layers), dict, lambda batch: model.forward(batch, layers)
    keys = network.required_inputs()
    if options.task == "eval":
        evaluator = Evaluator(model)
        return keys, evaluator.feed, evaluator.evaluate
    trainable = {name: variable for name, variable in model.variables.items() if network.params[name].trainable}
    steps = Steps(model, Optimizer(trainable, options.update_rule, options, options.random_seed))
    return keys, steps.feed, lambda feed: steps.train(feed, step=0, learning_rate=0.0)


def _op_times(trace: XSpace) -> Iterator[tuple[str, str, float]]:
    """The name, type and milliseconds of each op that ran on a CPU thread."""
    for plane in trace.planes:
        for event in (event for line in plane.lines for event in line.events):
            name, _, kind = plane.event_metadata[event.metadata_id].name.rpartition(":")
            if name and ":" not in name and kind.isidentifier() and kind not in _CALLS:
                yield name, kind, event.duration_ps / 1e9


def _table(ops: list[tuple[str, str, float]], batches: int) -> Iterator[str]:
    times: dict[str, float] = defaultdict(float)
    matmuls: dict[str, float] = defaultdict(float)
    for name, kind, milliseconds in ops:
        layer = layer_of(name) or "(the optimiser, and ops of no layer)"
        times[layer] += milliseconds
        matmuls[layer] += milliseconds if any(word in kind for word in _MATMULS) else 0
    total = sum(times.values())
    slowest_first = sorted(times, key=times.__getitem__, reverse=True)
    large = [layer for layer in slowest_first if times[layer] >= _SMALLEST_SHARE * total]
    rows = [(layer, [layer]) for layer in large]
    if small := [layer for layer in times if layer not in large]:
        rows.append((f"({len(small)} smaller layers)", small))
    yield f"Time in ops for one batch, forward and backward, summed over threads. The mean of {batches} batches."
    yield "      ms  Share   In matmuls  Layer"
    for title, layers in (*rows, ("(all)", list(times))):
        time, in_matmuls = (sum(counter[layer] for layer in layers) for counter in (times, matmuls))
        yield f"{time / batches:8.2f} {time / total:6.1%} {in_matmuls / time:12.0%}  {title}"
