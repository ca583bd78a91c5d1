"""The options that every dataset class has."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from recipe.base.options import Count, Natural, Rule, option_types
from recipe.returnn.data.chunking import ChunkingOption, ContextWindow, MinChunkSize, cut
from recipe.returnn.data.dataset import Dataset
from recipe.returnn.data.meta import Subset
from recipe.returnn.data.ordering import Method, Ordering
from recipe.returnn.data.tags import TagIndex, listed_positions, read_lengths

Files = Annotated[list[str], Rule("a list of at least one file", bool)]

# For an option that tells RETURNN how to cache or what to expect. It changes no sequence, and the log lists it.
Hint = Annotated[Any, Rule("a hint", lambda _: True)]


@dataclass(frozen=True, kw_only=True)
class DatasetOptions(ABC):
    seq_ordering: Method | None = None
    partition_epoch: Count | None = None
    fixed_random_seed: Natural | None = None
    random_seed_offset: Natural | None = None
    seq_list_filter_file: str | None = None
    unique_seq_tags: bool = False
    seq_order_seq_lens_file: str | None = None
    chunking: ChunkingOption = None
    min_chunk_size: MinChunkSize | None = None
    context_window: ContextWindow | None = None
    name: Hint = None
    estimated_num_seqs: Hint = None
    use_cache_manager: Hint = None

    def open(self) -> Dataset:
        """The whole sequences."""
        with ExitStack() as stack:
            dataset = self._select(stack.enter_context(self._open()))
            stack.pop_all()
        return dataset

    def open_chunks(self, keys: Collection[str]) -> Dataset:
        """What a network gets: with `chunking`, chunks of the data keys `keys`, and with `context_window`, context."""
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
    def _open(self) -> Dataset: ...

    def ordering(self, default: str = "default") -> Ordering:
        return Ordering(**{"seq_ordering": default, **self.given_ordering()})

    def given_ordering(self) -> dict[str, Any]:
        values = {option.name: getattr(self, option.name) for option in dataclasses.fields(Ordering)}
        return {name: value for name, value in values.items() if value is not None}

    def hints(self) -> Iterator[str]:
        """The names of the options that were given and have no effect."""
        for name, kind in option_types(type(self)).items():
            if kind == Hint and getattr(self, name) is not None:
                yield name
