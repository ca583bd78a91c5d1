"""The task "search": text for every sequence, by CTC decoding or by the network's own beam search."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from recipe.returnn.backend import Model
from recipe.returnn.config.options import Config
from recipe.returnn.data.batching import Batch
from recipe.returnn.data.dataset import Dataset
from recipe.returnn.data.files import DataError
from recipe.returnn.data.meta import repeated_tag
from recipe.returnn.data.vocabulary import load_vocabulary
from recipe.returnn.errors import BoulderError, NetworkError
from recipe.returnn.search.ctc import Hypothesis, greedy_search, prefix_beam_search
from recipe.returnn.search.output import NBest, write_search_output
from recipe.returnn.training.loader import Loader

log = logging.getLogger(__name__)

# The engine gives beam slots that hold no hypothesis a score below this.
_UNFILLED_SCORE = -1e29


def search(config: Config, model: Model) -> None:
    options, layer = config.options, config.options.search_output_layer
    assert options.search_output_file is not None
    has_beam = config.network.layer_type(layer).beam is not None
    n_best_lists = has_beam if options.n_best is None else options.n_best > 1
    if n_best_lists and not (has_beam or config.decodes_ctc):
        raise NetworkError(f"n_best is {options.n_best}, but this layer has no beam", layer)
    hypotheses_of = _ctc_hypotheses if config.decodes_ctc else _beam_hypotheses

    with Loader(config, "search_data", config.network.required_inputs([layer])) as loader:
        dataset = loader.dataset
        if options.search_output_file_format == "py" and (tag := repeated_tag(dataset)) is not None:
            raise DataError(f"search_data: has the sequence {tag!r} more than once")
        decode = _label_decoder(config, dataset)
        started = time.monotonic()
        results: list[NBest] = [[] for _ in range(len(dataset))]
        # The longest come first, so that a lack of memory shows at once.
        plan = loader.plan(np.argsort(-dataset.sort_lengths, kind="stable"))
        for indices, batch in loader.batches(plan, dict):
            for index, hypotheses in zip(indices, hypotheses_of(config, model, batch), strict=True):
                if any(np.isnan(score) for score, _ in hypotheses):
                    raise BoulderError(f"sequence {dataset.tags[index]!r}: the layer {layer!r} gave NaN")
                results[index] = [(score, decode(labels)) for score, labels in hypotheses[: options.n_best]]
        write_search_output(
            options.search_output_file,
            dataset.tags,
            results,
            file_format=options.search_output_file_format,
            n_best_lists=n_best_lists,
        )
    log.info("Wrote %s: %d sequences in %.1f s", options.search_output_file, len(results), time.monotonic() - started)


def _ctc_hypotheses(config: Config, model: Model, batch: Batch) -> Iterator[list[Hypothesis]]:
    layer, beam_size = config.options.search_output_layer, config.options.beam_size
    output = model.forward(batch, [layer], log=not config.ctc_gives_logits)[layer]
    assert output.lengths is not None
    for values, length in zip(output.values, output.lengths, strict=True):
        # Normalising leaves log-probabilities as they are, and serves a layer that gives logits.
        with np.errstate(invalid="ignore"):
            shifted = values[:length] - values[:length].max(axis=1, keepdims=True)
        log_probs = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
        if beam_size == 1 or np.isnan(log_probs).any():  # The greedy score shows a NaN, which a beam would prune.
            yield [greedy_search(log_probs)]
        else:
            yield prefix_beam_search(log_probs, beam_size)


def _beam_hypotheses(config: Config, model: Model, batch: Batch) -> Iterator[list[Hypothesis]]:
    layer = config.options.search_output_layer
    output = model.search(batch, [layer])[layer]
    assert output.lengths is not None
    for row, (values, lengths) in enumerate(zip(output.values, output.lengths, strict=True)):
        if values.ndim == 1:
            yield [Hypothesis(0.0, values[:lengths].tolist())]
        else:
            assert output.scores is not None
            slots = zip(output.scores[row].tolist(), values, lengths, strict=True)
            yield [Hypothesis(score, ids[:n].tolist()) for score, ids, n in slots if not score < _UNFILLED_SCORE]


def _label_decoder(config: Config, dataset: Dataset) -> Callable[[Sequence[int]], str]:
    """By the target's `vocab`, or else by the dataset's vocabulary for the target."""
    layer = config.options.search_output_layer
    output = config.network.layer_type(layer)
    labels = output.feature if config.decodes_ctc else output.sparse_dim
    if labels is None or labels.size is None or len(output.dynamic_dims) != 1:
        raise NetworkError(f"a search layer must give label sequences or have loss 'ctc', but it gives {output}", layer)
    target = config.network.layer_target(layer) or config.options.target
    if (vocab := config.options.extern_data.get(target, {}).get("vocab")) is not None:
        vocabulary = load_vocabulary(vocab)
    elif target in dataset.streams and (own := dataset.streams[target].vocabulary) is not None:
        vocabulary = own
    else:
        log.warning("extern_data[%r] has no vocab, so the output holds label indices.", target)
        return lambda ids: " ".join(map(str, ids))
    size = labels.size - 1 if config.decodes_ctc else labels.size
    if vocabulary.size != size:
        raise NetworkError(
            f"it chooses from {size} labels, but the vocabulary of {target!r} has {vocabulary.size}", layer
        )
    return vocabulary.decode
