"""A config's dataset as the batches that its network takes."""

import logging
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self, TypeVar

import numpy as np

from recipe.base.errors import DataError, first_few, near_match
from recipe.returnn.data.batching import Batch, InputFormat, collate, plan_batches, prefetched, within_lengths
from recipe.returnn.data.buckets import Buckets, Capacity, capacity_for
from recipe.returnn.graph.types import TensorType
from recipe.returnn.run.config.options import CompilingOptions, Config, DataOptions, TrainOptions
from recipe.returnn.run.runtime import reporting_out_of_memory

log = logging.getLogger(__name__)
T = TypeVar("T")


class Loader:
    """Opens one of a config's datasets, plans its batches and reads them. A plan lists the indices of each batch.

    Args:
        config: The config.
        name: The dataset's name in `config.datasets`.
        keys: The data keys to read.
    """

    def __init__(self, config: Config[DataOptions], name: str, keys: Sequence[str]) -> None:
        self.name, self._epoch = name, 1
        self._buckets: Buckets | None = None
        self._pass_starts = [0]  # with `train_steps_per_epoch`, the step at which each pass over the data begins
        self.share_left_out = 0.0  # of the last planned epoch's sequences, for their lengths
        self._options = options = config.options
        self._ordering = config.datasets[name].ordering(options.batching if name == "train" else "sorted")
        self._formats = {key: _input_format(key, config.network.inputs[key]) for key in keys}
        try:
            self.dataset = config.datasets[name].open_chunks([key for key in keys if self._formats[key].has_time])
        except DataError as error:
            raise DataError(f"{name}: {error}") from None
        if not len(self.dataset) and options.task in ("train", "eval"):
            raise DataError(f"{name}: the dataset is empty")
        for key in keys:
            self._require_key(key, "the network")
        if len(self.dataset):
            self.collate(np.arange(1))  # A dev set of the wrong dim shows now, and not after the first epoch.
        log.info("%s: %d sequences", name, len(self.dataset))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.dataset.close()

    def epoch_plan(self, epoch: int) -> list[np.ndarray]:
        """The batches of an epoch. Later reads get that epoch's augmentation. Length limits apply only to `train`."""
        options, self._epoch = self._options, epoch
        if not isinstance(options, TrainOptions):
            return self._pass_plan(epoch)
        if self.name == "train" and (steps := options.train_steps_per_epoch):
            return self._steps_plan((epoch - 1) * steps, epoch * steps)
        plan = self._pass_plan(epoch)
        if self.name != "train" and (steps := options.eval_steps_per_epoch) and steps < len(plan):
            return [plan[(2 * step + 1) * len(plan) // (2 * steps)] for step in range(steps)]
        return plan

    def _steps_plan(self, first: int, end: int) -> list[np.ndarray]:
        """The batches from `first` to before `end`, counted through one pass over the data after another."""
        starts, plan = self._pass_starts, []
        number = bisect_right(starts, first)
        while starts[number - 1] < end:
            batches, start = self._pass_plan(number), starts[number - 1]
            starts[number : number + 1] = [start + len(batches)]
            plan += batches[max(first - start, 0) : end - start]
            number += 1
        return plan

    def _pass_plan(self, epoch: int) -> list[np.ndarray]:
        options = self._options
        order = self.dataset.epoch_order(self._ordering, epoch=epoch, seed=options.random_seed)
        if self.name == "train":
            kept = self._within_limits(order)
            if len(kept) < len(order):
                log.info(
                    "Epoch %d: %d of %d sequences are too long or short", epoch, len(order) - len(kept), len(order)
                )
            self.share_left_out, order = 1 - len(kept) / max(len(order), 1), kept
        if not len(order):
            raise DataError(f"{self.name}: epoch {epoch} has no sequence. See partition_epoch and max_seq_length.")
        return self.plan(order)

    def plan(self, order: np.ndarray, batch_size: int | None = None) -> list[np.ndarray]:
        max_seqs = self._options.max_seqs
        frames = self._by_key(batch_size or self._options.batch_size, "batch_size")
        max_seqs = None if max_seqs == -1 else max_seqs
        if not (isinstance(self._options, CompilingOptions) and self._options.batch_buckets and len(order)):
            return plan_batches(self.dataset, order, frames=frames, max_seqs=max_seqs)
        if self._buckets is None:
            self._buckets = self._make_buckets(self._options.batch_buckets, frames, max_seqs)
        return self._buckets.gathered(order) if self.name == "train" else self._buckets.in_order(order)

    def capacity(self, batch: Mapping[str, Sequence[Any]], replicas: int = 1) -> Capacity:
        """The shape that a compiled step pads a batch or a feed to. With `replicas`, that is one replica's share."""
        shapes = {key: tuple(batch[key][0].shape[: 1 + wanted.has_time]) for key, wanted in self._formats.items()}
        return capacity_for(shapes, self._buckets.buckets if self._buckets else (), replicas)

    def batches(self, plan: Sequence[np.ndarray], convert: Callable[[Batch], T]) -> Iterator[tuple[np.ndarray, T]]:
        """The indices of each batch and `convert(batch)`, prepared in the background."""
        return self.prepared(plan, lambda indices: convert(self.collate(indices)))

    def prepared(self, plan: Sequence[np.ndarray], read: Callable[[np.ndarray], T]) -> Iterator[tuple[np.ndarray, T]]:
        """The indices of each batch and `read(indices)`. Several batches are read at once, ahead of their use."""

        def prepare(indices: np.ndarray) -> T:
            with self.computing(indices):
                return read(indices)

        return prefetched(prepare, plan)

    def describe(self, indices: np.ndarray, limit: int = 20) -> str:
        """The tags of some sequences, for a message."""
        return first_few([repr(self.dataset.tags[index]) for index in indices], limit)

    def collate(self, indices: np.ndarray) -> Batch:
        with self.computing(indices):
            try:
                return collate(self.dataset, indices, self._formats, draw=(self._options.random_seed, self._epoch))
            except DataError as error:
                raise DataError(f"{self.name}: {error}") from None

    def computing(self, indices: np.ndarray, place: str = "", key: str = "batch_size") -> AbstractContextManager[None]:
        """Turns running out of memory in the block into an error that names the batch and the `key` to lower."""

        def message(of_gpu: bool) -> str:
            longest = int(self.dataset.sort_lengths[indices].max())
            if len(indices) > 1:
                batch = f"{len(indices)} sequences of up to {longest} frames"
                advice = f"Lower {key} to below {len(indices) * longest}, or set max_seqs."
                if of_gpu and self.name == "train":
                    advice += " accum_grad_multiple_step or more GPUs keep an update as large as it was."
            else:
                batch = f"one sequence of {longest} frames"
                remedy = "Leave it out with max_seq_length" if self.name == "train" else "Cut it into shorter ones"
                more = "a larger GPU" if of_gpu else "more memory"
                advice = f"A lower {key} can't help. {remedy}, or ask for {more}."
            if of_gpu:
                advice += " Check with nvidia-smi that no other process uses the GPU."
            memory, tags = "GPU memory" if of_gpu else "memory", self.describe(indices, 3)
            return f"{place or self.name}: out of {memory} in a batch of {batch} ({tags}). {advice}"

        return reporting_out_of_memory(message)

    def _within_limits(self, order: np.ndarray) -> np.ndarray:
        longest = self._options.max_seq_length
        if isinstance(longest, float) and longest < 0:  # RETURNN's way to limit the target alone.
            longest = {"classes": -longest}
        return within_lengths(
            self.dataset,
            order,
            shortest=self._by_key(self._options.min_seq_length, "min_seq_length"),
            longest=self._by_key(longest, "max_seq_length"),
        )

    def _make_buckets(self, count: int, frames: Mapping[str, float], max_seqs: int | None) -> Buckets:
        """The buckets come from the whole dataset, so that all epochs have the same."""
        dataset, among = self.dataset, np.arange(len(self.dataset))
        among = self._within_limits(among) if self.name == "train" else among
        lengths = {key: dataset.streams[key].lengths[:] for key in {*self._formats, *frames}}
        buckets = Buckets(dataset.sort_lengths, lengths, among, count=count, frames=frames, max_seqs=max_seqs)
        log.info("%s: %d buckets, in which %.1f %% is padding", self.name, len(buckets.buckets), 100 * buckets.padding)
        return buckets

    def _by_key(self, limit: float | Mapping[str, float] | None, option: str) -> Mapping[str, float]:
        if not isinstance(limit, Mapping):
            return dict.fromkeys(self._formats, limit) if limit else {}
        # Test data may well lack the target that a limit for training names.
        for key in limit.keys() - self._options.extern_data.keys() if self.name != "train" else limit:
            self._require_key(key, option)
        return {key: value for key, value in limit.items() if key in self.dataset.streams}

    def _require_key(self, key: str, user: str) -> None:
        keys = self.dataset.streams
        if key not in keys:
            raise DataError(
                f"{self.name}: {user} needs the data key {key!r}, but the dataset has only {', '.join(keys)}."
                + near_match(key, keys)
            )


def _input_format(key: str, wanted: TensorType) -> InputFormat:
    if len(wanted.dynamic_dims) > 1:
        raise DataError(f"extern_data[{key!r}] has several dynamic dims, but a dataset's values have one at most")
    return InputFormat(
        shape=tuple(dim.size for dim in wanted.static_dims if dim.size is not None),
        dtype=wanted.dtype,
        has_time=wanted.time is not None,
        num_labels=None if wanted.sparse_dim is None else wanted.sparse_dim.size,
    )
