"""From a dataset's dict to its checked options. Checking opens no file."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from recipe.base.errors import ConfigError, near_match
from recipe.base.options import Rule, parse_class
from recipe.returnn.data.common_options import DatasetOptions, Files, Hint
from recipe.returnn.data.dataset import Dataset
from recipe.returnn.data.map_dataset import parse_map_dataset
from recipe.returnn.data.meta import MetaDataset
from recipe.returnn.data.ordering import Ordering
from recipe.returnn.data.tags import read_tag_lists
from recipe.returnn.data.text.options import LmOptions, TranslationOptions

KeyOfDataset = Annotated[list[str], Rule("a pair of a dataset and one of its data keys", lambda pair: len(pair) == 2)]


@dataclass(frozen=True, kw_only=True)
class HDFOptions(DatasetOptions):
    """The options of HDFDataset."""

    files: Files
    cache_byte_size: Hint = None

    def _open(self) -> Dataset:
        from recipe.returnn.data.hdf import HDFDataset  # Here, so that checking a config doesn't load h5py.

        return HDFDataset(self.files)


@dataclass(frozen=True, kw_only=True)
class MetaOptions(DatasetOptions):
    """The options of MetaDataset. Its "parts" are those of `datasets` that it reads."""

    datasets: dict[str, dict[str, Any]]
    data_map: dict[str, KeyOfDataset]
    seq_order_control_dataset: str | None = None
    seq_list_file: str | dict[str, str] | None = None
    data_dims: Hint = None
    data_dtypes: Hint = None
    seq_lens_file: Hint = None

    def __post_init__(self) -> None:
        if self.seq_order_control_dataset is None and "data" not in self.data_map:
            raise ConfigError("give seq_order_control_dataset, or the key 'data' in data_map")
        parts = self._parts
        if isinstance(self.seq_list_file, dict) and (unlisted := parts.keys() - self.seq_list_file.keys()):
            raise ConfigError(f"seq_list_file has no file for the dataset {min(unlisted)!r}")
        # Only the MetaDataset orders and partitions. A part that partitioned again would skip most of the data.
        given = self.given_ordering()
        for name, part in parts.items():
            for option, value in part.given_ordering().items():
                if value not in (given.get(option), getattr(Ordering(), option)):
                    raise ConfigError(
                        f"datasets[{name!r}] has {option} {value!r}, but the MetaDataset's is {given.get(option)!r}."
                        " Set it once: on the MetaDataset, or on its seq_order_control_dataset."
                    )

    @property
    def _control(self) -> str:
        return self.seq_order_control_dataset or self.data_map["data"][0]

    @cached_property
    def _parts(self) -> dict[str, DatasetOptions]:
        names = dict.fromkeys([self._control, *(name for name, _ in self.data_map.values())])
        for name in names:
            if name not in self.datasets:
                raise ConfigError(f"{name!r} is not one of its datasets.{near_match(name, self.datasets)}")
        return {name: parse_dataset(self.datasets[name], f"datasets[{name!r}]") for name in names}

    def given_ordering(self) -> dict[str, Any]:
        inherited = self._parts[self._control].given_ordering() if self.seq_order_control_dataset else {}
        return inherited | super().given_ordering()

    def hints(self) -> Iterator[str]:
        yield from super().hints()
        for part in self._parts.values():
            yield from part.hints()
            yield from (f"{name} of a part" for name in ("chunking", "context_window") if getattr(part, name))

    def _open(self) -> Dataset:
        with ExitStack() as stack:
            datasets = {name: stack.enter_context(part.open()) for name, part in self._parts.items()}
            tags = None if self.seq_list_file is None else read_tag_lists(self.seq_list_file, list(datasets))
            dataset = MetaDataset(datasets, self.data_map, control=self._control, tags=tags)
            if self.seq_order_control_dataset and self.seq_ordering is None:
                dataset.seq_ordering = datasets[self._control].seq_ordering
            stack.pop_all()
        return dataset


# recipe.compat adds the classes that read RASR's files and audio archives.
DATASET_CLASSES: dict[str, type[DatasetOptions]] = {
    "HDFDataset": HDFOptions,
    "MetaDataset": MetaOptions,
    "TranslationDataset": TranslationOptions,
    "LmDataset": LmOptions,
}


def parse_dataset(options: Mapping[str, Any], where: str = "dataset") -> DatasetOptions:
    """Checks a dataset's dict without opening a file. `.open()` on the result gives the dataset.

    Args:
        options: The dict. Its "class" is the name of one of `DATASET_CLASSES`, or a subclass of `MapDataset` or of
            `DatasetOptions`.
        where: The dict's place in the config, with which errors begin.
    """
    if isinstance(kind := options.get("class"), type):
        if issubclass(kind, DatasetOptions):
            return parse_class({kind.__name__: kind}, {**options, "class": kind.__name__}, where)
        return parse_map_dataset(options, where)
    return parse_class(DATASET_CLASSES, options, where)
