"""`Net`, which records calls as a net dict, and its inputs."""

from __future__ import annotations

import traceback
from collections.abc import Mapping, Sequence
from copy import deepcopy
from types import TracebackType
from typing import Any, Self

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim
from recipe.returnn.netdict.extern_data import Dtype, input_types
from recipe.returnn.network import Network
from recipe.returnn.nn.errors import locate, nn_error, require
from recipe.returnn.nn.module import Module, members
from recipe.returnn.nn.recording import Record, Recorder, active, recorder
from recipe.returnn.nn.tensor import Tensor, tensor_of


class Net:
    """Records the calls in its `with` block as a net dict. It shares nothing with any other `Net`.

    Args:
        model: The module from which attribute paths give the names of parameters and layers.
        search: Whether `choice` searches, and a loop over a target runs until its `end`.
        modules: Further modules by the prefix of their names, such as a language model.

    Example:
        >>> with nn.Net(model) as net:
        ...     model(audio).mark_as_loss("ctc", loss="ctc", target=labels)
        >>> config = ReturnnConfig({**net.config, "learning_rate": 1e-3})
    """

    def __init__(
        self, model: Module | None = None, *, search: bool = False, modules: Mapping[str, Module] | None = None
    ) -> None:
        roots = {**({} if model is None else {"": model}), **(modules or {})}
        self._roots = {prefix: require(module, Module, "a model") for prefix, module in roots.items()}
        self._members: dict[int, tuple[str, object]] = {}  # holding each object keeps its id its own
        self._recorder = Recorder(self._path_of, search)
        self._state = "new"
        self.search = search

    def __enter__(self) -> Self:
        if self._state != "new":
            raise nn_error("a Net records once. Make a new one.")
        self._state, self._token = "open", active.set(self._recorder)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        active.reset(self._token)
        if isinstance(error, NetworkError):  # such as one from dim arithmetic
            locate(error, traceback.extract_tb(trace))
        if error is None:
            for finish in self._recorder.on_finish:
                finish()
            self._state = "complete"

    @property
    def net_dict(self) -> dict[str, Any]:
        """The layers that the losses and outputs need."""
        if self._state != "complete":
            raise nn_error("the net dict is there once the `with` block has ended")
        if not self._recorder.marked:
            raise nn_error("nothing is marked as a loss or an output")
        return self._recorder.net_dict()

    @property
    def extern_data(self) -> dict[str, dict[str, Any]]:
        """The descriptions of the inputs, by their names."""
        entries = self._recorder.extern_data.items()
        return {key: {k: v if k == "vocab" else deepcopy(v) for k, v in entry.items()} for key, entry in entries}

    @property
    def config(self) -> dict[str, Any]:
        """The keys `network` and `extern_data` of a config."""
        return {"network": self.net_dict, "extern_data": self.extern_data}

    def network(self, **options: Any) -> Network:
        """The compiled network. The options are those of `Network`."""
        return Network(self.net_dict, self.extern_data, **{"search": self.search, **options})

    def _path_of(self, member: object) -> str | None:
        if id(member) not in self._members:  # it may have been assigned since the last look
            self._members = {id(item): (path, item) for path, item in members(self._roots)} | self._members
        return self._members[id(member)][0] if id(member) in self._members else None


def is_searching() -> bool:
    """Whether the net being recorded was made with `search=True`."""
    return recorder().search


def get_extern_data(
    name: str,
    dims: Sequence[Dim],
    *,
    sparse_dim: Dim | None = None,
    dtype: Dtype | None = None,
    available_for_inference: bool | None = None,
    vocab: Mapping[str, Any] | None = None,
) -> Tensor:
    """An input of the network, which a dataset provides.

    Args:
        name: Its key in the dataset, such as "data" or "classes".
        dims: The batch dim, at most one dynamic dim, and any static dims.
        sparse_dim: For labels, the dim of their classes.
        dtype: By default "int32" for labels, and otherwise "float32".
        available_for_inference: Whether a search has it. By default all inputs but "classes" do.
        vocab: The options of a vocabulary, by which a search writes labels as text.
    """
    given = {"sparse_dim": sparse_dim, "dtype": dtype, "available_for_inference": available_for_inference}
    entry: dict[str, Any] = {"dim_tags": list(dims) if isinstance(dims, list | tuple) else dims}
    entry |= {key: value for key, value in (given | {"vocab": vocab}).items() if value is not None}
    return add_input(name, entry)


def add_input(name: str, entry: dict[str, Any]) -> Tensor:
    """The input with this entry of `extern_data`."""
    current = recorder()
    if name not in current.inputs:
        try:
            output = current.checker.input(name, input_types({name: entry})[name])
        except NetworkError as error:
            raise locate(error) from None
        current.extern_data[name] = entry
        current.inputs[name] = current.noted(Record(f"data:{name}", current.root, output))
    elif entry != current.extern_data[name]:
        raise nn_error(f"the input {name!r} was described differently before")
    return tensor_of(current.inputs[name])
