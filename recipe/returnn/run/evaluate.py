"""Scoring datasets, after an epoch or as the task "eval"."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from recipe.base.files import write_text
from recipe.returnn.backend import Model
from recipe.returnn.backend.checks import network_errors
from recipe.returnn.backend.compilation import CompiledFunction, Launch, Packing
from recipe.returnn.backend.context import Share
from recipe.returnn.backend.devices import on_device
from recipe.returnn.backend.feed import Feed
from recipe.returnn.backend.model import Evaluation, Params
from recipe.returnn.checkpoints.scores import Sums, format_scores
from recipe.returnn.data.batching import Batch
from recipe.returnn.data.buckets import Capacity
from recipe.returnn.run.config.options import Config, EvalOptions
from recipe.returnn.run.forward import write_dumps
from recipe.returnn.run.loader import Loader

log = logging.getLogger(__name__)

TracedSums = Mapping[str, Mapping[str, tf.Tensor]]  # the fields of `Sums`, as tensors


class Evaluator:
    """Computes the losses and errors of batches. It is traced once, for all batch shapes."""

    def __init__(self, model: Model) -> None:
        self._model, self._keys = model, model.network.required_inputs()
        self._traced_evaluate = tf.function(self._evaluate, input_signature=[self._signature()], autograph=False)
        if shared := model.shared(self._evaluate, [self._signature()], model.network.loss_tensors(), train=False):
            self._traced_evaluate = lambda feed: shared(feed)[0][1]

    def feed(self, batch: Batch) -> Any:
        return self._model.feed(batch, self._keys)

    def feeds(self, loader: Loader, plan: Sequence[np.ndarray]) -> Iterator[tuple[np.ndarray, Any]]:
        """The indices of each batch, and the batch in the form that a step takes, on the step's device."""
        return loader.batches(plan, lambda batch: on_device(self.feed(batch)))

    def evaluate(self, feed: Any) -> Sums:
        return self.launch_evaluation(feed)()

    def launch_evaluation(self, feed: Any) -> Callable[[], Sums]:
        """Starts `evaluate`, and returns a function that waits for its result. A GPU computes meanwhile."""
        with network_errors():
            sums = self._traced_evaluate(feed)
        return lambda: to_sums(sums)

    def _signature(self) -> Any:
        return self._model.signature(self._keys)

    def _evaluate(self, feed: Any, share: Share | None = None) -> TracedSums:
        result = self._model.evaluate(feed, train=False, step=tf.constant(0, tf.int64), errors=True, share=share)
        return traced_sums(result, errors=True)


class Padded(NamedTuple):
    """What a compiled step takes: a feed, and the shape to pad it to."""

    feed: Feed
    capacity: Capacity


class CompiledEvaluator(Evaluator):
    """Computes the losses and errors through XLA. `sums` takes the feed's first row in a batch that replicas share."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._packing = Packing()
        self.sums = CompiledFunction("the evaluation step", self._sums, self._packing.unpack)

    def feeds(self, loader: Loader, plan: Sequence[np.ndarray]) -> Iterator[tuple[np.ndarray, Any]]:
        return ((indices, Padded(feed, loader.capacity(feed))) for indices, feed in super().feeds(loader, plan))

    def launch_evaluation(self, feed: Padded) -> Callable[[], Sums]:
        launch = self.sums(self._model, *feed, np.int32(0))
        return self.result(launch.results, [launch])

    def result(self, sums: tf.Tensor, launches: Sequence[Launch]) -> Callable[[], Sums]:
        """A function that gives the sums. The checks come first, so that no batch has to be kept for them."""
        for launch in launches:
            launch.check()
        return lambda: to_sums(self._packing.unpack(sums.numpy()))

    def _sums(self, params: Params, feed: Feed, first_row: tf.Tensor) -> tf.Tensor:
        step = tf.constant(0, tf.int64)
        result = self._model.evaluate(feed, train=False, step=step, errors=True, first_row=first_row, params=params)
        return self._packing.pack(traced_sums(result, errors=True))


def traced_sums(result: Evaluation, *, errors: bool) -> TracedSums:
    """Training leaves out the `errors`. Its result has those of error-only losses, which dropout would distort."""
    sums = {"losses": result.losses, "counts": result.counts, "skipped": result.skipped}
    return sums | {"errors": result.errors} if errors else sums


def to_sums(sums: TracedSums) -> Sums:
    return Sums(**{kind: {layer: float(value) for layer, value in values.items()} for kind, values in sums.items()})


class DatasetScores(NamedTuple):
    """The scores of one pass over a dataset, and by layer the share of its sequences that had no alignment."""

    scores: dict[str, float]
    unaligned: dict[str, float]


def dataset_scores(sums: Sums, sequences: int, dataset: str, *, exp: bool, title: str) -> DatasetScores:
    """Turns the sums over `sequences` into scores, and warns under `title` of sequences that had no alignment."""
    unaligned = {layer: count / sequences for layer, count in sums.skipped.items() if count}
    for layer in unaligned:
        log.warning("%s, layer %r: sequences with no alignment (too few frames): %d", title, layer, sums.skipped[layer])
    # Such a sequence has a loss of 0. If all do, a score of 0 would look like a perfect model.
    losses = sums.losses | {layer: math.nan for layer, share in unaligned.items() if share >= 1}
    return DatasetScores(Sums(losses, sums.errors, sums.counts).scores(dataset, exp=exp), unaligned)


def score_dataset(
    evaluator: Evaluator, loader: Loader, epoch: int, *, exp: bool, after_batch: Callable[[], None] = lambda: None
) -> DatasetScores:
    """Scores an epoch of a dataset. `exp` adds the exponential of each loss."""
    results, sequences = [], 0
    for indices, feed in evaluator.feeds(loader, loader.epoch_plan(epoch)):
        with loader.computing(indices):
            results.append(evaluator.launch_evaluation(feed))
        sequences += len(indices)
        after_batch()
    sums = Sums()
    for result in results:
        sums += result()
    return dataset_scores(sums, sequences, loader.name, exp=exp, title=loader.name)


def evaluate(config: Config[EvalOptions], model: Model) -> None:
    """The task "eval"."""
    options, evaluator = config.options, (CompiledEvaluator if model.compile else Evaluator)(model)
    scores: dict[str, float] = {}
    for name in config.datasets:
        with Loader(config, name, config.network.required_inputs()) as loader:
            scores |= score_dataset(evaluator, loader, epoch=1, exp=options.calculate_exp_loss).scores
        write_dumps(config, model, name)
    log.info("%s", format_scores(scores))
    if options.eval_output_file is not None:
        write_text(options.eval_output_file, f"{scores!r}\n", checksum=True)
