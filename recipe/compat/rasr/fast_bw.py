"""`fast_bw` without RASR: a config whose network has `sprint_opts` gets the automata as a further data key."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from recipe.base.errors import ConfigError
from recipe.base.options import parse_options
from recipe.compat.columns import Column, ColumnDataset
from recipe.compat.rasr.datasets import Arguments
from recipe.compat.rasr.settings import Settings, command_line
from recipe.returnn.data.common_options import DatasetOptions, Hint
from recipe.returnn.data.dataset import ComputedLengths, Dataset, Stream
from recipe.returnn.data.options import parse_dataset
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.ops.automata import FIELDS
from recipe.returnn.layers.losses.automata import SPRINT_AUTOMATA

if TYPE_CHECKING:
    from recipe.compat.rasr.automata import SprintAutomata

_INPUT = {"dim_tags": [batch_dim, Dim(None, "arcs"), Dim(len(FIELDS), "arc")], "available_for_inference": False}
_CUTTING = ("chunking", "min_chunk_size", "context_window")


@dataclass(frozen=True, kw_only=True)
class SprintOptions:
    """The dict `sprint_opts`. All but the first key say how to start RASR."""

    sprintConfigStr: Arguments
    sprintExecPath: Hint = None
    sprintControlConfig: Hint = None
    minPythonControlVersion: Hint = None
    numInstances: Hint = None
    usePythonSegmentOrder: Hint = None


@dataclass(frozen=True, kw_only=True)
class SprintAutomataOptions(DatasetOptions):
    """Another dataset with each sequence's automaton as a further key. RASR's files are read only if that key is."""

    dataset: dict[str, Any]
    sprintConfigStr: Arguments

    def __post_init__(self) -> None:
        if self.chunking not in (None, 0, "", "0", "0:0"):
            raise ConfigError("fast_bw aligns whole sequences, so it can't have chunking")
        _ = self._inner  # parsed on first use

    @cached_property
    def _inner(self) -> DatasetOptions:
        return parse_dataset(self.dataset)

    def given_ordering(self) -> dict[str, Any]:
        return self._inner.given_ordering()

    def hints(self) -> Iterator[str]:
        return self._inner.hints()

    def _open(self) -> Dataset:
        @cache
        def automata() -> SprintAutomata:
            from recipe.compat.rasr.automata import SprintAutomata

            return SprintAutomata(Settings(command_line(self.sprintConfigStr)))

        def read(index: int) -> np.ndarray:
            return automata().arcs(inner.tags[index])

        with ExitStack() as files:
            inner = files.enter_context(self._inner.open())
            columns = {key: _column(inner, key) for key in inner.streams}
            lengths = ComputedLengths.measured(len(inner), lambda index: len(read(index)))
            columns[SPRINT_AUTOMATA] = Column(Stream(lengths), read)
            dataset = ColumnDataset(
                inner.tags, columns, files, sort_lengths=inner.sort_lengths, epoch_filter=inner.filter_epoch
            )
        dataset.seq_ordering = inner.seq_ordering
        return dataset


def with_sprint_automata(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """A config's keys, with the input and the data key that the `sprint_opts` in its network call for."""
    network, inputs = values.get("network"), values.get("extern_data")
    if not (isinstance(network, Mapping) and isinstance(inputs, Mapping)):
        return values
    arguments = [parse_options(SprintOptions, each, "sprint_opts").sprintConfigStr for each in _sprint_opts(network)]
    if not arguments:
        return values
    if any(each != arguments[0] for each in arguments):
        raise ConfigError("all sprint_opts in a network must have the same sprintConfigStr")
    wrapped = partial(_with_automata, arguments[0])
    changes: dict[str, Any] = {"extern_data": {**inputs, SPRINT_AUTOMATA: _INPUT}}
    changes |= {key: wrapped(values[key]) for key in ("train", "dev", "eval", "forward_data") if key in values}
    if isinstance(others := values.get("eval_datasets"), Mapping):
        changes["eval_datasets"] = {name: wrapped(each) for name, each in others.items()}
    # One number limits all data keys, but must not count the arcs, which RETURNN never sees as data.
    for key in ("batch_size", "max_seq_length", "min_seq_length"):
        if isinstance(limit := values.get(key), int | float) and limit > 0 and "data" in inputs:
            changes[key] = {"data": limit}
    return {**values, **changes}


def _sprint_opts(layers: Mapping[Any, Any]) -> Iterator[Mapping[str, Any]]:
    for options in layers.values():
        if isinstance(options, dict):
            for kind, owner in (("class", options), ("loss", options.get("loss_opts"))):
                is_fast_bw = isinstance(name := options.get(kind), str) and name == "fast_bw"
                if is_fast_bw and isinstance(owner, Mapping) and isinstance(owner.get("sprint_opts"), Mapping):
                    yield owner["sprint_opts"]
            yield from _sprint_opts(options)


def _with_automata(arguments: Any, dataset: Any) -> Any:
    if not isinstance(dataset, Mapping):
        return dataset
    cutting = {key: dataset[key] for key in _CUTTING if key in dataset}
    return {"class": "SprintAutomataDataset", "dataset": dataset, "sprintConfigStr": arguments, **cutting}


def _column(dataset: Dataset, key: str) -> Column:
    return Column(
        dataset.streams[key],
        lambda index: dataset.read(index, key),
        lambda index, draw: dataset.read_augmented(index, key, draw),
    )
