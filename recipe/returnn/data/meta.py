"""Datasets that are views of other datasets."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from recipe.returnn.data.dataset import Dataset, Stream
from recipe.returnn.data.files import DataError, FilePath, read_text
from recipe.returnn.data.literals import parse_literal
from recipe.returnn.errors import near_match


class MetaDataset(Dataset):
    """Joins datasets by sequence tag. `data_map` says, for each data key, which dataset and key it comes from."""

    def __init__(
        self,
        datasets: Mapping[str, Dataset],
        data_map: Mapping[str, Sequence[str]],
        *,
        control: str,
        tags: Sequence[str] | None = None,
    ) -> None:
        self._datasets, self._data_map, self._control = datasets, data_map, control
        self.tags = datasets[control].tags if tags is None else tags
        self._indices = {name: self._find_tags(name, dataset) for name, dataset in datasets.items()}
        streams = {}
        for key, (name, inner_key) in data_map.items():
            inner = datasets[name].streams
            if inner_key not in inner:
                raise DataError(
                    f"data_map[{key!r}]: the dataset {name!r} has no data key {inner_key!r}."
                    f"{near_match(inner_key, inner)} It has {', '.join(inner)}."
                )
            streams[key] = Stream(inner[inner_key].lengths[self._indices[name]], inner[inner_key].vocabulary)
        self.streams = streams

    def _find_tags(self, name: str, dataset: Dataset) -> np.ndarray:
        if dataset.tags == self.tags:
            return np.arange(len(dataset))
        positions = {tag: index for index, tag in enumerate(dataset.tags)}
        if len(positions) < len(dataset):
            raise DataError(f"the dataset {name!r} has the sequence {repeated_tag(dataset)!r} more than once")
        if missing := [tag for tag in self.tags if tag not in positions]:
            raise DataError(
                f"the dataset {name!r} lacks {len(missing)} of the {len(self.tags)} sequences, such as {missing[0]!r}"
            )
        return np.array([positions[tag] for tag in self.tags], np.int64)

    @property
    def sort_lengths(self) -> np.ndarray:
        return self._datasets[self._control].sort_lengths[self._indices[self._control]]

    def read(self, index: int, key: str) -> np.ndarray:
        name, inner_key = self._data_map[key]
        return self._datasets[name].read(int(self._indices[name][index]), inner_key)

    def close(self) -> None:
        for dataset in self._datasets.values():
            dataset.close()


class Subset(Dataset):
    """The sequences whose tag is among `tags` (all, for None), and with `unique` only the first of each tag."""

    def __init__(self, dataset: Dataset, tags: Collection[str] | None, *, unique: bool = False) -> None:
        wanted = set(dataset.tags if tags is None else tags)
        indices = []
        for index, tag in enumerate(dataset.tags):
            if tag in wanted:
                indices.append(index)
                if unique:
                    wanted.remove(tag)
        self._dataset, self._indices = dataset, np.array(indices, np.int64)
        self.tags = [dataset.tags[index] for index in indices]
        self.streams = {
            key: Stream(stream.lengths[self._indices], stream.vocabulary) for key, stream in dataset.streams.items()
        }

    @property
    def sort_lengths(self) -> np.ndarray:
        return self._dataset.sort_lengths[self._indices]

    def read(self, index: int, key: str) -> np.ndarray:
        return self._dataset.read(int(self._indices[index]), key)

    def close(self) -> None:
        self._dataset.close()


def repeated_tag(dataset: Dataset) -> str | None:
    return next((tag for tag, count in Counter(dataset.tags).items() if count > 1), None)


def read_tags(path: FilePath) -> list[str]:
    """Sequence tags, one a line or as a Python list."""
    text = read_text(path)
    if not text.lstrip().startswith("["):
        return [line.strip() for line in text.split("\n") if line.strip()]
    tags = parse_literal(text, path)
    if not isinstance(tags, list) or not all(isinstance(tag, str) for tag in tags):
        raise DataError(f"{path}: expected a list of sequence tags")
    return tags
