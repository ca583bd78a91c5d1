"""The task "search": text for every sequence, by CTC decoding or by the network's own beam search."""

import logging
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import starmap
from pathlib import Path

import numpy as np

from recipe.base.errors import BoulderError, DataError, NetworkError
from recipe.base.files import writing
from recipe.returnn.backend import Model
from recipe.returnn.data.batching import Batch
from recipe.returnn.data.dataset import Dataset
from recipe.returnn.data.meta import repeated_tag
from recipe.returnn.data.vocabulary import load_vocabulary
from recipe.returnn.run.config.options import Config, InferenceOptions, SearchOptions
from recipe.returnn.run.loader import Loader
from recipe.returnn.run.search.ctc import Hypothesis, greedy_search, prefix_beam_search
from recipe.returnn.run.search.journal import Journal, Shard, journal_beside, output_line, write_output

log = logging.getLogger(__name__)

# The engine gives beam slots that hold no hypothesis a score below this.
_UNFILLED_SCORE = -1e29


def search(config: Config[SearchOptions], model: Model, shard: Shard | None = None) -> None:
    """Writes `search_output_file`, or for a `shard` only its journal. It resumes from what the journal holds."""
    options, started = config.options, time.monotonic()
    if shard is not None:
        _search_shard(config, model, shard)
        log.info("Searched shard %d of %d in %.1f s", shard.index + 1, shard.count, time.monotonic() - started)
        return
    output = Path(options.search_output_file)
    journal = journal_beside(output)
    sequences = _search_shard(config, model, Shard(journal))
    write_output(output, options.search_output_file_format, [journal])
    with writing(journal):
        journal.unlink()
    log.info("Wrote %s: %d sequences in %.1f s", output, sequences, time.monotonic() - started)


def _search_shard(config: Config[SearchOptions], model: Model, shard: Shard) -> int:
    """Searches the shard's batches that its journal lacks. Returns the number of sequences in the whole dataset."""
    options, layer = config.options, config.options.search_output_layer
    has_beam = config.network.layer_type(layer).beam is not None
    n_best_lists = has_beam if options.n_best is None else options.n_best > 1
    if n_best_lists and not (has_beam or config.decodes_ctc):
        raise NetworkError(f"n_best is {options.n_best}, but this layer has no beam", layer)

    with Loader(config, "search_data", config.network.required_inputs([layer])) as loader:
        dataset = loader.dataset
        if options.search_output_file_format == "py" and (tag := repeated_tag(dataset)) is not None:
            raise DataError(f"search_data: has the sequence {tag!r} more than once")
        decode = _label_decoder(config, dataset)

        def line(tag: str, found: list[Hypothesis]) -> str:
            if any(np.isnan(score) for score, _ in found):
                raise BoulderError(f"sequence {tag!r}: the layer {layer!r} gave NaN")
            n_best = [(score, decode(labels)) for score, labels in found[: options.n_best]]
            return output_line(tag, n_best, file_format=options.search_output_file_format, n_best_lists=n_best_lists)

        journal = Journal(shard.journal, len(dataset))
        journal.create()
        model_key, reused = _model_key(config, model), 0
        # The longest come first, so that a lack of memory shows at once. Shards take whole batches, so that on a CPU
        # their results are those of one search to the last bit.
        plan = loader.plan(np.argsort(-dataset.sort_lengths, kind="stable"))[shard.index :: shard.count]
        for number, (indices, batch) in enumerate(loader.batches(plan, dict), 1):
            tags = [dataset.tags[index] for index in indices]
            key = _checksum(model_key, tags, (array for key in sorted(batch) for array in batch[key]))
            if journal.has(indices, key):
                reused += len(indices)
                continue
            with loader.computing(indices):
                found = list(hypotheses(config, model, batch))
            journal.add(indices, key, starmap(line, zip(tags, found, strict=True)))
            log.debug("Search, batch %d/%d", number, len(plan))
        if reused:
            log.info("Resumed: %d sequences were done already", reused)
        return len(dataset)


def _model_key(config: Config[SearchOptions], model: Model) -> int:
    """A checksum of the network, weights and search options, so that the journal of another search is not reused."""
    options = config.options
    settings = [options.search_output_layer, options.search_output_file_format, options.beam_size, options.n_best]
    settings += [options.precision, options.random_seed]
    try:
        settings.append(config.network.hash)
    except BoulderError as error:
        log.info("An interrupted search of this network starts anew: %s", error)
        settings.append(time.time_ns())
    return _checksum(0, settings, model.get_params().values())


def _checksum(start: int, settings: object, arrays: Iterable[np.ndarray | None]) -> int:
    checksum = zlib.crc32(ascii(settings).encode(), start)
    for array in arrays:
        if array is not None:
            checksum = zlib.crc32(array.tobytes(), checksum)
    return checksum


def hypotheses(config: Config[InferenceOptions], model: Model, batch: Batch) -> Iterator[list[Hypothesis]]:
    """The hypotheses for each sequence of a batch, best first."""
    return (_ctc_hypotheses if config.decodes_ctc else _beam_hypotheses)(config, model, batch)


def ctc_log_probs(config: Config[InferenceOptions], model: Model, batch: Batch) -> Iterator[np.ndarray]:
    """The CTC layer's log-probabilities for each sequence of a batch, as [frames, labels + 1]."""
    layer = config.options.search_output_layer
    output = model.forward(batch, [layer], log=not config.options.ctc_gives_logits)[layer]
    assert output.lengths is not None
    for values, length in zip(output.values, output.lengths, strict=True):
        # Normalising leaves log-probabilities as they are, and serves a layer that gives logits.
        with np.errstate(invalid="ignore"):
            shifted = values[:length] - values[:length].max(axis=1, keepdims=True)
        yield shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def _ctc_hypotheses(config: Config[InferenceOptions], model: Model, batch: Batch) -> Iterator[list[Hypothesis]]:
    beam_size = config.options.beam_size
    for log_probs in ctc_log_probs(config, model, batch):
        if beam_size == 1 or np.isnan(log_probs).any():  # The greedy score shows a NaN, which a beam would prune.
            yield [greedy_search(log_probs)]
        else:
            yield prefix_beam_search(log_probs, beam_size)


def _beam_hypotheses(config: Config[InferenceOptions], model: Model, batch: Batch) -> Iterator[list[Hypothesis]]:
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


def _label_decoder(config: Config[SearchOptions], dataset: Dataset) -> Callable[[Sequence[int]], str]:
    """A function from labels to text. It uses the target's `vocab`, or else the dataset's vocabulary."""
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
