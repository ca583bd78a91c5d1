"""Datasets that are views of other datasets."""

from collections.abc import Mapping, Sequence

import numpy as np

from recipe.base.errors import DataError, near_match
from recipe.returnn.data.dataset import Dataset, Draw
from recipe.returnn.data.tags import TagIndex, selected


class MetaDataset(Dataset):
    """Joins datasets by sequence tag.

    Args:
        datasets: The open datasets by name. They are closed with this one.
        data_map: For each data key, the name of a dataset and the key in it.
        control: The dataset whose tags this one has, and by whose lengths it is ordered.
        tags: For each dataset, the tags that the sequences have in it. By default all have those of `control`.
    """

    def __init__(
        self,
        datasets: Mapping[str, Dataset],
        data_map: Mapping[str, Sequence[str]],
        *,
        control: str,
        tags: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self._datasets, self._data_map, self._control = datasets, data_map, control
        tags = tags or dict.fromkeys(datasets, datasets[control].tags)
        self.tags = tags[control]
        self._indices = {name: _find_tags(name, dataset, tags[name]) for name, dataset in datasets.items()}
        streams = {}
        for key, (name, inner_key) in data_map.items():
            inner = datasets[name].streams
            if inner_key not in inner:
                raise DataError(
                    f"data_map[{key!r}]: the dataset {name!r} has no data key {inner_key!r}."
                    f"{near_match(inner_key, inner)} It has {', '.join(inner)}."
                )
            streams[key] = inner[inner_key].select(self._indices[name])
        self.streams = streams

    @property
    def sort_lengths(self) -> np.ndarray:
        return self._datasets[self._control].sort_lengths[self._indices[self._control]]

    def filter_epoch(self, order: np.ndarray, epoch: int) -> np.ndarray:
        return self._datasets[self._control].filter_epoch(self._indices[self._control][order], epoch)

    def read(self, index: int, key: str) -> np.ndarray:
        name, inner_key = self._data_map[key]
        return self._datasets[name].read(int(self._indices[name][index]), inner_key)

    def read_augmented(self, index: int, key: str, draw: Draw) -> np.ndarray:
        name, inner_key = self._data_map[key]
        return self._datasets[name].read_augmented(int(self._indices[name][index]), inner_key, draw)

    def close(self) -> None:
        for dataset in self._datasets.values():
            dataset.close()


def _find_tags(name: str, dataset: Dataset, tags: Sequence[str]) -> np.ndarray:
    """The index in `dataset` of each of `tags`."""
    if dataset.tags is tags or dataset.tags == tags:
        return np.arange(len(dataset))
    index = TagIndex(dataset.tags)
    if len(repeats := index.repeats()):
        raise DataError(f"the dataset {name!r} has the sequence {dataset.tags[repeats[0]]!r} more than once")
    positions = index.find(tags)
    if len(missing := np.flatnonzero(positions < 0)):
        raise DataError(
            f"the dataset {name!r} lacks {len(missing)} of the {len(tags)} sequences, such as {tags[missing[0]]!r}"
        )
    return positions


class Subset(Dataset):
    """The sequences at `indices`, in that order."""

    def __init__(self, dataset: Dataset, indices: np.ndarray, *, sort_lengths: np.ndarray | None = None) -> None:
        self._dataset, self._indices, self._sort_lengths = dataset, indices, sort_lengths
        self.tags, self.seq_ordering = selected(dataset.tags, indices), dataset.seq_ordering
        self.streams = {key: stream.select(indices) for key, stream in dataset.streams.items()}

    @property
    def sort_lengths(self) -> np.ndarray:
        return self._dataset.sort_lengths[self._indices] if self._sort_lengths is None else self._sort_lengths

    def filter_epoch(self, order: np.ndarray, epoch: int) -> np.ndarray:
        return self._dataset.filter_epoch(self._indices[order], epoch)

    def read(self, index: int, key: str) -> np.ndarray:
        return self._dataset.read(int(self._indices[index]), key)

    def read_augmented(self, index: int, key: str, draw: Draw) -> np.ndarray:
        return self._dataset.read_augmented(int(self._indices[index]), key, draw)

    def close(self) -> None:
        self._dataset.close()


def repeated_tag(dataset: Dataset) -> str | None:
    """The first tag that the dataset has more than once, or None."""
    repeats = TagIndex(dataset.tags).repeats()
    return dataset.tags[repeats[0]] if len(repeats) else None
