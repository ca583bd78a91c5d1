"""Datasets of the user's own. Job ids name `MapDataset` by this module, so it must stay here."""

import dataclasses
import inspect
import threading
import traceback
import typing
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from recipe.base.errors import BoulderError, ConfigError, DataError, near_match
from recipe.base.files import reason
from recipe.base.options import option_types, parse_options
from recipe.returnn.data.common_options import DatasetOptions, Hint
from recipe.returnn.data.dataset import ComputedLengths, Dataset, Draw, Stream, random_generator
from recipe.returnn.data.tags import PackedStrings
from recipe.returnn.data.vocabulary import load_vocabulary

Arrays = dict[str, np.ndarray]


class MapDataset(ABC):
    """The base class for a dataset of your own: sequences by index, like PyTorch's map-style datasets.

    Give the subclass as the "class" of a dataset's dict. The arguments of its `__init__` are its options, which are
    checked against their annotations when the config loads. The class is instantiated only in the job. Boulder adds
    the options of every dataset, such as `seq_ordering`, `partition_epoch` and `chunking`.

    `__len__` and `__getitem__` are required. No two methods are called at the same time.

    Attributes:
        vocabularies: By data key, a vocabulary's options, such as `{"classes": {"vocab_file": path}}`. Such a key's
            values may be text, and a search writes its hypotheses with that vocabulary.

    Example:
        class NpzFolder(MapDataset):
            def __init__(self, path: str):
                self.files = sorted(Path(path).glob("*.npz"))

            def __len__(self):
                return len(self.files)

            def __getitem__(self, index):
                return dict(np.load(self.files[index]))

        train = {"class": NpzFolder, "path": input_path("corpus/train"), "seq_ordering": "laplace:.100"}
    """

    vocabularies: Mapping[str, Mapping[str, Any]] = MappingProxyType({})

    @abstractmethod
    def __len__(self) -> int:
        """The number of sequences."""

    @abstractmethod
    def __getitem__(self, index: int) -> Mapping[str, ArrayLike | str]:
        """One sequence: for each data key an array with time first, a single number, or text.

        All sequences have the same keys, and an index always gives the same values. Randomness belongs in `augment`.
        """

    def tag(self, index: int) -> str:
        """The sequence's name in errors and results, by which a MetaDataset joins it to other datasets."""
        return f"seq-{index}"

    def length(self, index: int, key: str) -> int | None:
        """The sequence's number of frames, if that is known without reading it.

        Batches are planned from lengths. Where this gives None, each sequence is read once before the first epoch.
        """
        return None

    def augment(self, sequence: dict[str, np.ndarray], random: np.random.Generator) -> Mapping[str, ArrayLike]:
        """Changes a sequence at random as it goes into a batch, in any task. Add an option that turns this on.

        Args:
            sequence: A copy of the sequence, with text already encoded.
            random: Seeded by `random_seed`, the epoch and the tag, so a resumed training sees the same data.
        """
        return sequence

    def close(self) -> None:  # noqa: B027
        """Releases what the dataset has opened."""


@dataclass(frozen=True, kw_only=True)
class MapOptions(DatasetOptions):
    """The options of every dataset, with a user's class and the checked arguments for it."""

    user_class: type[MapDataset]
    arguments: Mapping[str, Any]

    def _open(self) -> Dataset:
        with _user_code(self.user_class):
            source = self.user_class(**self.arguments)
        with ExitStack() as stack:
            stack.callback(source.close)
            dataset = _OpenMapDataset(source)
            stack.pop_all()
        return dataset


def parse_map_dataset(options: Mapping[str, Any], where: str) -> MapOptions:
    """Checks a dataset's dict whose "class" is a Python class."""
    given = dict(options)
    user_class = given.pop("class")
    where = f"{where} ({user_class.__name__})"
    if not issubclass(user_class, MapDataset):
        raise ConfigError(f"{where}: a dataset class must be a subclass of recipe.returnn.extend.MapDataset")
    if inspect.isabstract(user_class):
        raise ConfigError(f"{where}: the class must define {' and '.join(sorted(user_class.__abstractmethods__))}")
    common = option_types(DatasetOptions)
    own = _declared_options(user_class, [name for name in given if name not in common])
    if taken := [name for name in own if common.get(name, Hint) != Hint]:
        raise ConfigError(f"{where}: {taken[0]!r} is an option of every dataset. Give the argument another name.")
    # One dataclass declares both kinds of option, so that a typo gets its near match from either.
    fields = [(name, kind, None) for name, kind in common.items() if name not in own] + list(own.values())
    parsed: object = parse_options(dataclasses.make_dataclass("Options", fields, kw_only=True), given, where)
    return MapOptions(
        user_class=user_class,
        arguments={name: getattr(parsed, name) for name in given if name in own},
        **{name: getattr(parsed, name) for name in given if name not in own},
    )


def _declared_options(user_class: type[MapDataset], given: list[str]) -> dict[str, Any]:
    """The arguments of the class as fields for `make_dataclass`, by name. `**kwargs` takes all that are `given`."""
    try:
        annotations = typing.get_type_hints(user_class.__init__, include_extras=True)
    except NameError:  # A type that is imported only for type checkers.
        annotations = {}
    fields: dict[str, Any] = {}
    for name, argument in inspect.signature(user_class).parameters.items():
        kind = annotations.get(name, Any)
        if argument.kind is argument.VAR_KEYWORD:
            fields |= {other: (other, kind) for other in given if other not in fields and other.isidentifier()}
        elif argument.default is not argument.empty:
            fields[name] = (name, kind | None if argument.default is None else kind, None)
        elif argument.kind is not argument.VAR_POSITIONAL:
            fields[name] = (name, kind)
    return fields


@contextmanager
def _user_code(user_class: type, sequence: str | int | None = None) -> Iterator[None]:
    """Turns any exception into an error that names the class, the sequence and the line in the user's code."""
    where = user_class.__name__ if sequence is None else f"{user_class.__name__}, sequence {sequence!r}"
    try:
        yield
    except BoulderError as error:
        raise DataError(f"{where}: {error}") from None
    except Exception as error:
        # The traceback begins in this file, and goes on through the user's into the libraries that it calls.
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
        own = [frame for frame in frames if frame.filename == frames[0].filename]
        line = f"\n  in {own[-1].name} ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        cause = error if isinstance(error, OSError) else reason(error)  # With the name of the file that is missing.
        raise DataError(f"{where}: {type(error).__name__}: {cause}{line}") from error


class _OpenMapDataset(Dataset):
    """Gives a `MapDataset` the engine's interface, and checks what it returns."""

    def __init__(self, source: MapDataset) -> None:
        self._source, self._lock = source, threading.RLock()
        self._last = threading.local()
        self._lengths: dict[str, np.ndarray] = {}  # -1 where a length isn't known yet
        with _user_code(type(source)):
            size = len(source)
            if not size:
                raise DataError("it has no sequences")
            self._vocabularies = {key: load_vocabulary(options) for key, options in source.vocabularies.items()}
        self.tags = PackedStrings(map(self._tag, range(size)))
        with self._calling(0):
            keys = self._arrays(source[0]).keys()
            for key in self._vocabularies.keys() - keys:
                raise DataError(f"it has no data key {key!r}, which `vocabularies` names.{near_match(key, keys)}")
        self._lengths = {key: np.full(size, -1, np.int64) for key in keys}
        self.streams = {
            key: Stream(ComputedLengths.measured(size, partial(self._length, key=key)), self._vocabularies.get(key))
            for key in keys
        }

    def read(self, index: int, key: str) -> np.ndarray:
        return self._sequence(index, None)[key]

    def read_augmented(self, index: int, key: str, draw: Draw) -> np.ndarray:
        return self._sequence(index, None if type(self._source).augment is MapDataset.augment else draw)[key]

    def close(self) -> None:
        with self._lock, _user_code(type(self._source)):
            self._source.close()

    @contextmanager
    def _calling(self, index: int) -> Iterator[None]:
        with self._lock, _user_code(type(self._source), self.tags[index]):
            yield

    def _tag(self, index: int) -> str:
        with _user_code(type(self._source), index):
            if not isinstance(tag := self._source.tag(index), str):
                raise DataError(f"`tag` must return a string, not {tag!r:.60}")
        return tag

    def _length(self, index: int, key: str) -> int:
        if self._lengths[key][index] < 0:
            with self._calling(index):
                length = self._source.length(index, key)
                if length is not None and not (isinstance(length, int | np.integer) and length >= 0):
                    raise DataError(f"`length` must return a number of frames or None, not {length!r:.60}")
            self._lengths[key][index] = len(self.read(index, key)) if length is None else length
        return int(self._lengths[key][index])

    def _sequence(self, index: int, draw: Draw | None) -> Arrays:
        """A batch asks for the keys of a sequence one after the other, so each thread keeps its last sequence."""
        if getattr(self._last, "key", None) != (index, draw):
            with self._calling(index):
                arrays = self._arrays(self._source[index])
                self._note_lengths(index, arrays)
                if draw is not None:
                    arrays = self._arrays(self._source.augment(arrays, random_generator(draw, self.tags[index])))
            self._last.key, self._last.arrays = (index, draw), arrays
        return self._last.arrays

    def _note_lengths(self, index: int, arrays: Arrays) -> None:
        for key, values in arrays.items():
            if (planned := self._lengths[key][index]) not in (-1, len(values)):
                raise DataError(f"{key!r} has {len(values)} frames, but {planned} by `length` or when it was last read")
            self._lengths[key][index] = len(values)

    def _arrays(self, sequence: object) -> Arrays:
        if not isinstance(sequence, Mapping) or not sequence or not all(isinstance(key, str) for key in sequence):
            raise DataError(f"a sequence must be a dict from data key to array, not {sequence!r:.60}")
        if self._lengths and self._lengths.keys() != set(sequence):
            raise DataError(f"it has the data keys {list(sequence)}, but the first sequence has {list(self._lengths)}")
        return {key: self._array(key, values) for key, values in sequence.items()}

    def _array(self, key: str, values: Any) -> np.ndarray:
        """Always a copy, since the class may reuse its buffer and `augment` may write to it."""
        if isinstance(values, str):
            if key not in self._vocabularies:
                raise DataError(f"{key!r} is text, so the class needs a vocabulary for it in `vocabularies`")
            return np.array(self._vocabularies[key].encode(values), np.int32)
        array = np.array(values, ndmin=1)
        if array.dtype.kind not in "biuf":
            raise DataError(f"{key!r} must hold numbers, not {values!r:.60}")
        return array
