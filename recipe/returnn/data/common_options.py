"""The options that every dataset class has."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np

from recipe.base.options import Count, Natural, Rule, option_types
from recipe.returnn.data.chunking import ChunkingOption, ContextWindow, MinChunkSize, cut
from recipe.returnn.data.dataset import Dataset
from recipe.returnn.data.meta import Subset
from recipe.returnn.data.ordering import Method, MethodByEpoch, Ordering
from recipe.returnn.data.tags import TagIndex, listed_positions, read_lengths

Files = Annotated[list[str], Rule("a list of at least one file", bool)]

# For an option that tells RETURNN how to cache or what to expect. It changes no sequence, and the log lists it.
Hint = Annotated[Any, Rule("a hint", lambda _: True)]


@dataclass(frozen=True, kw_only=True)
class DatasetOptions(ABC):
    """A dataset's checked dict. Each dataset class has a subclass, which adds its own options and `_open`."""

    seq_ordering: Method | MethodByEpoch | None = None
    partition_epoch: Count | None = None
    repeat_epoch: Count | None = None
    fixed_random_seed: Natural | None = None
    random_seed_offset: Natural | None = None
    seq_list_filter_file: str | None = None
    unique_seq_tags: bool = False
    seq_order_seq_lens_file: str | None = None
    chunking: ChunkingOption = None
    min_chunk_size: MinChunkSize | None = None
    context_window: ContextWindow | None = None
    # RETURNN's configs often spell out that these are off.
    window: Literal[1] | None = None
    shuffle_frames_of_nseqs: Literal[0] | None = None
    chunking_variance: Annotated[float, Rule("0", lambda variance: variance == 0)] | None = None
    name: Hint = None
    estimated_num_seqs: Hint = None
    use_cache_manager: Hint = None

    def open(self) -> Dataset:
        """Opens the dataset, with whole sequences."""
        with ExitStack() as stack:
            dataset = self._select(stack.enter_context(self._open()))
            stack.pop_all()
        return dataset

    def open_chunks(self, keys: Collection[str]) -> Dataset:
        """Opens the dataset as a network gets it: with `chunking` applied to `keys`, and with `context_window`."""
        with ExitStack() as stack:
            whole = stack.enter_context(self.open())
            chunks = cut(
                whole, keys, chunking=self.chunking, min_size=self.min_chunk_size, context_window=self.context_window
            )
            stack.pop_all()
        return chunks

    def _select(self, dataset: Dataset) -> Dataset:
        if self.seq_list_filter_file is not None:
            dataset = Subset(dataset, listed_positions(dataset.tags, self.seq_list_filter_file))
        if self.unique_seq_tags:
            dataset = Subset(dataset, np.delete(np.arange(len(dataset)), TagIndex(dataset.tags).repeats()))
        if self.seq_order_seq_lens_file is not None:
            lengths = read_lengths(self.seq_order_seq_lens_file, dataset.tags)
            dataset = Subset(dataset, np.arange(len(dataset)), sort_lengths=lengths)
        return dataset

    @abstractmethod
    def _open(self) -> Dataset:
        """Opens all sequences. The options of this base class are applied afterwards."""

    def ordering(self, default: str = "default") -> Ordering:
        """The dataset's order, with the method `default` unless it has a `seq_ordering`."""
        return Ordering(**{"seq_ordering": default, **self.given_ordering()})

    def given_ordering(self) -> dict[str, Any]:
        """The arguments of `Ordering` that the dict sets."""
        values = {option.name: getattr(self, option.name) for option in dataclasses.fields(Ordering)}
        return {name: value for name, value in values.items() if value is not None}

    def hints(self) -> Iterator[str]:
        """The names of the options that were given and have no effect."""
        for name, kind in option_types(type(self)).items():
            if kind == Hint and getattr(self, name) is not None:
                yield name
