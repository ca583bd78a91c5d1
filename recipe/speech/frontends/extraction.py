"""Applying a front end to a corpus, in parallel, with one HDF file as the result."""

import multiprocessing
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import islice

import numpy as np

from recipe.base.errors import DataError
from recipe.base.files import FilePath
from recipe.returnn.data.hdf import HDFWriter
from recipe.speech.audio.reading import read_utterance
from recipe.speech.frontends import Frontend
from recipe.speech.manifest import Utterance

UTTERANCES_PER_CHUNK = 16

Tagged = tuple[str, np.ndarray]
_inherited: list[Frontend] = []  # filled only in a pool's processes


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


def _extract(utterances: list[Utterance], frontend: Frontend) -> list[Tagged]:
    result = []
    for utterance in utterances:
        try:
            result.append((utterance.id, _features_of(utterance, frontend)))
        except DataError as error:
            raise DataError(f"utterance {utterance.id!r}: {error}") from None
    return result


def _features_of(utterance: Utterance, frontend: Frontend) -> np.ndarray:
    samples = np.concatenate([np.empty(0, np.float32), *read_utterance(utterance, frontend.sample_rate)])
    features, name = np.asarray(frontend.extract(samples), np.float32), type(frontend).__name__
    if features.shape[1:] != (frontend.dim,) or not len(features):
        raise DataError(f"{name} gave the shape {list(features.shape)}, but must give [frames, {frontend.dim}]")
    if not np.isfinite(features).all():
        too_loud = np.abs(samples).max(initial=0) > 1
        cause = "has samples far beyond full scale" if too_loud else f"gets features from {name} that are not finite"
        raise DataError(f"{utterance.audio} {cause}")
    return features


def _in_parallel(chunks: Iterable[list[Utterance]], frontend: Frontend, cpus: int) -> Iterator[list[Tagged]]:
    # Forked, because a new interpreter could import neither the setup's recipe folder under Sisyphus, nor a front end
    # that was rebuilt from its hashed code. For the same reason the front end is inherited, and not pickled.
    with ProcessPoolExecutor(cpus, multiprocessing.get_context("fork"), _inherited.append, (frontend,)) as pool:
        pending: deque[Future[list[Tagged]]] = deque()
        for chunk in chunks:
            pending.append(pool.submit(_extract_in_pool, chunk))
            if len(pending) > 2 * cpus:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _extract_in_pool(utterances: list[Utterance]) -> list[Tagged]:
    return _extract(utterances, _inherited[0])
