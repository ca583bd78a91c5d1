"""Log-mel features, as Kaldi computes them but without dither."""

import math
import multiprocessing
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import islice

import h5py
import kaldi_native_fbank as knf
import numpy as np

from recipe.base.errors import DataError
from recipe.base.files import FilePath
from recipe.returnn.data.hdf import HDFWriter, create_hdf, reading_hdf
from recipe.speech.audio.reading import read_utterance
from recipe.speech.frontends.log_mel_options import LOWEST_HERTZ, LogMelOptions
from recipe.speech.manifest import Utterance

FULL_SCALE = 32768  # Kaldi works on the values of 16-bit samples.
# About the level of 16-bit rounding noise. Without it, digital silence would dominate the variance.
LOG_ENERGY_FLOOR = 0.0
MIN_DEVIATION = 1e-2
UTTERANCES_PER_CHUNK = 16
ROWS_PER_COPY = 2**13

Tagged = tuple[str, np.ndarray]


def log_mel(blocks: Iterable[np.ndarray], options: LogMelOptions) -> np.ndarray:
    """[frames, bins] from consecutive blocks of samples. Audio shorter than a window gives one frame."""
    settings = knf.FbankOptions()
    settings.frame_opts.dither = 0
    settings.frame_opts.samp_freq = options.sample_rate
    settings.frame_opts.frame_length_ms = options.window_ms
    settings.frame_opts.frame_shift_ms = options.step_ms
    settings.mel_opts.num_bins = options.num_mel_bins
    settings.mel_opts.low_freq = LOWEST_HERTZ
    fbank = knf.OnlineFbank(settings)
    for block in blocks:
        # A memoryview hands over its numbers several times as fast as an array.
        fbank.accept_waveform(options.sample_rate, (block * FULL_SCALE).data)
    while not fbank.num_frames_ready:
        fbank.accept_waveform(options.sample_rate, [0.0] * math.ceil(options.sample_rate / 1000))
    features = np.array([fbank.get_frame(index) for index in range(fbank.num_frames_ready)], np.float64)
    features = np.maximum(features, LOG_ENERGY_FLOOR)
    if options.normalization != "none":
        features -= features.mean(axis=0)
    if options.normalization == "utterance":
        features /= np.maximum(features.std(axis=0), MIN_DEVIATION)
    return features.astype(np.float32)


def write_features(path: FilePath, utterances: Iterable[Utterance], options: LogMelOptions, *, cpus: int = 1) -> None:
    """One sequence an utterance, in order. Only a few chunks are in memory at a time."""
    remaining = iter(utterances)
    chunks = iter(lambda: list(islice(remaining, UTTERANCES_PER_CHUNK)), [])
    results = _in_parallel(chunks, options, cpus) if cpus > 1 else (_extract(chunk, options) for chunk in chunks)
    with HDFWriter(path, options.num_mel_bins) as writer:
        for result in results:
            for tag, features in result:
                writer.add(tag, features)


def join_features(path: FilePath, parts: Sequence[FilePath]) -> None:
    """One file with the sequences of several that `write_features` wrote, copied block by block."""
    with create_hdf(path) as joined:
        for part in parts:
            for name, rows in _blocks(part):
                if name not in joined:
                    shape = rows.shape[1:]
                    joined.create_dataset(name, (0, *shape), rows.dtype, maxshape=(None, *shape), chunks=(512, *shape))
                start = len(joined[name])
                joined[name].resize(start + len(rows), axis=0)
                joined[name][start:] = rows
        with h5py.File(parts[0], "r", locking=False) as first:
            joined["labels"] = first["labels"][()]
            joined.attrs.update(first.attrs, numSeqs=len(joined["seqTags"]), numTimesteps=len(joined["inputs"]))


def _blocks(part: FilePath) -> Iterator[tuple[str, np.ndarray]]:
    with reading_hdf(part, "features"), h5py.File(part, "r", locking=False) as file:
        for name in ("inputs", "seqLengths", "seqTags"):
            for start in range(0, len(file[name]), ROWS_PER_COPY):
                yield name, file[name][start : start + ROWS_PER_COPY]


def _extract(utterances: list[Utterance], options: LogMelOptions) -> list[Tagged]:
    result = []
    for utterance in utterances:
        try:
            features = log_mel(read_utterance(utterance, options.sample_rate), options)
            if not np.isfinite(features).all():
                raise DataError(f"{utterance.audio} has samples far beyond full scale")
        except DataError as error:
            raise DataError(f"utterance {utterance.id!r}: {error}") from None
        result.append((utterance.id, features))
    return result


def _in_parallel(chunks: Iterable[list[Utterance]], options: LogMelOptions, cpus: int) -> Iterator[list[Tagged]]:
    # Forked, because a new interpreter under Sisyphus could not import the setup's recipe folder.
    with ProcessPoolExecutor(cpus, multiprocessing.get_context("fork")) as pool:
        pending: deque[Future[list[Tagged]]] = deque()
        for chunk in chunks:
            pending.append(pool.submit(_extract, chunk, options))
            if len(pending) > 2 * cpus:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
