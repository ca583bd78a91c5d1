"""Sharing a batch among the cores of a CPU.

Most ops of a speech model are too small to be split among threads. So each core runs the whole trace on some of the
batch's sequences, one op after the other. Where the graph adds over the batch, the shares meet and add up their sums.
A tensor without the batch dim is therefore the same in all shares, and is what the whole batch would give.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, cached_property, partial, reduce
from threading import Barrier, BrokenBarrierError
from typing import Any

import numpy as np
import tensorflow as tf

from recipe.returnn.backend.context import Share
from recipe.returnn.backend.feed import Feed
from recipe.returnn.backend.kernels.scan import on_one_thread
from recipe.returnn.backend.scopes import custom_gradient
from recipe.returnn.graph.core import Op


class SharedFunction:
    """A function of a feed that is traced once, and runs on all shares of a batch at the same time.

    Args:
        function: Takes a share's feed, any further arguments, and the keyword argument `share`.
        signature: The specs of the feed and of the further arguments.
        sums: The ops whose results the shares add up.
        cores: The most shares of a batch. TensorFlow must have that many inter-op threads, or they wait forever.
    """

    def __init__(self, function: Callable[..., Any], signature: Sequence[Any], sums: frozenset[Op], cores: int) -> None:
        def run(index: tf.Tensor, rows: tf.Tensor, *arguments: Any) -> Any:
            return function(*arguments, share=Share(index, rows, sums, partial(self._total, index)))

        specs = [tf.TensorSpec((), tf.int32), tf.TensorSpec([None], tf.int32), *signature]
        self._cores, self._function = cores, tf.function(run, input_signature=specs, autograph=False)
        self._rendezvous = _Rendezvous(1)

    def __call__(self, feed: Feed, *arguments: Any) -> list[tuple[np.ndarray, Any]]:
        """The rows of the batch that each share has, and its result."""
        shares, trace = split(_lengths(feed), self._cores), self._trace
        self._rendezvous = rendezvous = _Rendezvous(len(shares))

        def run(index: int) -> tuple[np.ndarray, Any]:
            rows = shares[index]
            try:
                with on_one_thread():
                    return rows, trace(np.int32(index), rows, _part(feed, rows), *arguments)
            except BaseException:
                rendezvous.abort()
                raise

        others = [_threads(self._cores - 1).submit(run, index) for index in range(1, len(shares))]
        try:
            first = run(0)
        finally:
            wait(others)
        return [first, *(other.result() for other in others)]

    @cached_property
    def _trace(self) -> Callable[..., Any]:
        with on_one_thread():
            return self._function.get_concrete_function()

    def _total(self, index: tf.Tensor, *tensors: tf.Tensor) -> list[tf.Tensor]:
        """The sums of the tensors over all shares. Their gradients are sums over all shares too."""

        def add(index: int, *arrays: np.ndarray) -> Sequence[np.ndarray]:
            return self._rendezvous.add(index, *arrays)

        def meet(*parts: tf.Tensor) -> list[tf.Tensor]:
            # The op is stateful, so TensorFlow keeps all meetings in the order in which they were traced.
            totals = tf.numpy_function(add, [index, *parts], [part.dtype for part in parts])
            totals = tf.nest.flatten(totals)
            return [tf.ensure_shape(total, part.shape) for total, part in zip(totals, parts, strict=True)]

        return custom_gradient(lambda *parts: (meet(*parts), meet))(*tensors)


class _Rendezvous:
    """Where the shares of one batch add up arrays. The order of adding is fixed, so that results can be reproduced."""

    def __init__(self, count: int) -> None:
        self._parts: list[Sequence[np.ndarray]] = [()] * count
        self._totals: list[np.ndarray] = []
        self._barrier = Barrier(count, self._add_parts)

    def add(self, index: int, *arrays: np.ndarray) -> Sequence[np.ndarray]:
        self._parts[index] = arrays
        try:
            self._barrier.wait()
        except BrokenBarrierError:  # Another share has failed, and its error is the one to report.
            return arrays
        return [total.copy() for total in self._totals]  # TensorFlow may overwrite what it is given.

    def abort(self) -> None:
        self._barrier.abort()

    def _add_parts(self) -> None:
        with np.errstate(all="ignore"):
            self._totals = [np.asarray(reduce(np.add, parts)) for parts in zip(*self._parts, strict=True)]


def split(lengths: np.ndarray, count: int) -> list[np.ndarray]:
    """The rows of at most `count` shares. Each has similar lengths, and the largest is as small as can be."""
    rows = np.argsort(-lengths, kind="stable").astype(np.int32)
    costs = np.maximum(lengths[rows], 1).tolist()

    def starts(frames: int) -> list[int]:
        found = [0]
        while (start := found[-1] + frames // costs[found[-1]]) < len(rows):
            found.append(start)
        return found

    limits = range(costs[0], costs[0] * len(rows) + 1)
    least = limits[bisect_left(limits, True, key=lambda frames: len(starts(frames)) <= count)]
    return np.split(rows, starts(least)[1:])


def joined(shares: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The whole batch's array, padded with zeros, from the rows and the array of each share."""
    inner = np.max([part.shape for _, part in shares], axis=0)[1:]
    whole = np.zeros((sum(len(rows) for rows, _ in shares), *inner), shares[0][1].dtype)
    for rows, part in shares:
        whole[_window(rows, part.shape[1:])] = part
    return whole


def _lengths(feed: Feed) -> np.ndarray:
    """Each sequence's length in the largest input that has lengths, which stands for its cost."""
    values, *lengths = max(feed.values(), key=lambda arrays: (len(arrays) > 1, np.size(arrays[0])))
    return np.asarray(lengths[0]) if lengths else np.ones(len(values), np.int32)


def _part(feed: Feed, rows: np.ndarray) -> Feed:
    part = {}
    for key, (values, *by_axis) in feed.items():
        lengths = [np.asarray(each)[rows] for each in by_axis]
        part[key] = np.asarray(values)[_window(rows, [each.max() for each in lengths])], *lengths
    return part


def _window(rows: np.ndarray, sizes: Sequence[int]) -> tuple:
    return rows, *map(slice, sizes)


@cache
def _threads(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, "share")
