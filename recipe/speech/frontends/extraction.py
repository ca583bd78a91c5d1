"""Applying a front end to a corpus, in parallel, with one HDF file as the result."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice

import numpy as np

from recipe.base.errors import DataError
from recipe.base.files import FilePath
from recipe.base.forking import ForkedPool
from recipe.returnn.data.hdf import HDFWriter
from recipe.speech.audio.reading import joined, read_utterance
from recipe.speech.frontends import Frontend
from recipe.speech.manifest import Utterance

UTTERANCES_PER_CHUNK = 16

Tagged = tuple[str, np.ndarray]


def write_features(
    path: FilePath, utterances: Iterable[Utterance], frontend: Frontend, *, cpus: int = 1, origin: str = ""
) -> None:
    """One sequence an utterance, in order. Only a few chunks are in memory at a time."""
    remaining = iter(utterances)
    chunks = iter(lambda: list(islice(remaining, UTTERANCES_PER_CHUNK)), [])
    results = _in_parallel(chunks, frontend, cpus) if cpus > 1 else (_extract(chunk, frontend) for chunk in chunks)
    with HDFWriter(path, frontend.dim, origin=origin) as writer:
        for result in results:
            for tag, features in result:
                writer.add(tag, features)


@contextmanager
def naming(utterance: Utterance) -> Iterator[None]:
    """Adds the utterance's id to a `DataError` in the block."""
    try:
        yield
    except DataError as error:
        raise DataError(f"utterance {utterance.id!r}: {error}") from None


def _extract(utterances: list[Utterance], frontend: Frontend) -> list[Tagged]:
    result = []
    for utterance in utterances:
        with naming(utterance):
            samples = joined(read_utterance(utterance, frontend.sample_rate))
            result.append((utterance.id, checked_features(utterance, samples, frontend)))
    return result


def checked_features(utterance: Utterance, samples: np.ndarray, frontend: Frontend) -> np.ndarray:
    """The features of an utterance's samples. A wrong shape, or a value that isn't finite, is an error."""
    features, name = np.asarray(frontend.extract(samples), np.float32), type(frontend).__name__
    if features.shape[1:] != (frontend.dim,) or not len(features):
        raise DataError(f"{name} gave the shape {list(features.shape)}, but must give [frames, {frontend.dim}]")
    if not np.isfinite(features).all():
        too_loud = np.abs(samples).max(initial=0) > 1
        cause = "has samples far beyond full scale" if too_loud else f"gets features from {name} that are not finite"
        raise DataError(f"{utterance.audio} {cause}")
    return features


def _in_parallel(chunks: Iterable[list[Utterance]], frontend: Frontend, cpus: int) -> Iterator[list[Tagged]]:
    with closing(ForkedPool(partial(_extract, frontend=frontend), cpus)) as pool:
        pending: deque[Future[list[Tagged]]] = deque()
        for chunk in chunks:
            pending.append(pool.submit(chunk))
            if len(pending) > 2 * cpus:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
