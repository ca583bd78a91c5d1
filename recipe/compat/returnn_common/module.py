"""`Module` and its containers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, Generic, Self, TypeVar

from recipe.compat.returnn_common.tensor import LayerState
from recipe.returnn import nn
from recipe.returnn.nn.errors import nn_error
from recipe.returnn.nn.module import members

M = TypeVar("M")


class Module(nn.Module):
    """Holds parameters and other modules as attributes."""

    def _default_states(self, batch_dims: Sequence[nn.Dim]) -> LayerState:
        states = {name: child.default_initial_state(batch_dims=batch_dims) for name, child in _children_of(self)}
        return LayerState({name: state for name, state in states.items() if state})

    def default_initial_state(self, *, batch_dims: Sequence[nn.Dim]) -> LayerState | None:
        """The states of its submodules by their names, or None if none has a state."""
        return self._default_states(batch_dims) or None

    def named_modules(self, *, recurse: bool = True, include_self: bool = True) -> Iterator[tuple[str, Any]]:
        found = members({"": self}) if recurse else [("", self), *_children_of(self)]
        return ((path, item) for path, item in found if isinstance(item, nn.Module) and (path or include_self))

    def modules(self, *, recurse: bool = True, include_self: bool = True) -> Iterator[Any]:
        return (module for _, module in self.named_modules(recurse=recurse, include_self=include_self))

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return iter(_children_of(self))

    def children(self) -> Iterator[Module]:
        return (child for _, child in _children_of(self))

    def named_parameters(self, *, recurse: bool = True) -> Iterator[tuple[str, nn.Parameter]]:  # type: ignore[override]
        """With their attribute paths, such as `encoder.bias`."""
        found = members({"": self}) if recurse else vars(self).items()
        return iter([(path, item) for path, item in found if isinstance(item, nn.Parameter)])

    def parameters(self, *, recurse: bool = True) -> Iterator[nn.Parameter]:  # type: ignore[override]
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    @property
    def has_parameters(self) -> bool:
        return bool(dict(self.named_parameters()))

    def get_deep(self, target: str) -> Any:
        """What an attribute path such as `encoder.bias` leads to."""
        return reduce(getattr, target.split("."), self) if target else self

    def set_deep(self, target: str, value: Any) -> None:
        owner, _, name = target.rpartition(".")
        setattr(self.get_deep(owner), name, value)

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Calls `fn` on each module within it, and last on itself."""
        for _, child in _children_of(self):
            child.apply(fn)
        fn(self)
        return self


def _children_of(module: Module) -> list[tuple[str, Module]]:
    return [(name, item) for name, item in vars(module).items() if isinstance(item, Module)]


class Functional(Module):
    """A function as a module."""

    def __init__(self, func: Callable[..., Any]) -> None:
        if not callable(func):
            raise nn_error(f"needs a module or a function, not a {type(func).__name__}")
        self.func = func

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.func(*arguments, **keywords)


class _Container(Module, Generic[M]):
    """Its items are attributes, named by their index or by their key in a dict."""

    _kind: type

    def __init__(self, *items: Any) -> None:
        given = items[0] if len(items) == 1 and isinstance(items[0], Iterable) else items
        for key, item in given.items() if isinstance(given, Mapping | _Container) else enumerate(given):
            self._put(str(key), item)

    def _put(self, key: str, item: Any) -> None:
        setattr(self, key, item)

    def items(self) -> list[tuple[str, M]]:
        return [(key, item) for key, item in vars(self).items() if isinstance(item, self._kind)]  # type: ignore[misc]

    def append(self, item: M, /) -> Self:
        self._put(str(len(self)), item)
        return self

    def extend(self, items: Iterable[M], /) -> Self:
        for item in items:
            self.append(item)
        return self

    def __len__(self) -> int:
        return len(self.items())

    def __iter__(self) -> Iterator[M]:
        return (item for _, item in self.items())

    def __getitem__(self, index: int | slice) -> Any:
        return type(self)(dict(self.items()[index])) if isinstance(index, slice) else self.items()[index][1]

    def __setitem__(self, index: int, item: M) -> None:
        self._put(self.items()[index][0], item)


class ModuleList(_Container[M]):
    """Modules or functions, given one by one, or as one iterable or dict."""

    _kind = nn.Module

    def _put(self, key: str, item: Any) -> None:
        setattr(self, key, item if isinstance(item, nn.Module) else Functional(item))


class ParameterList(_Container[nn.Parameter]):
    """Parameters, given one by one or as one iterable."""

    _kind = nn.Parameter


class Sequential(ModuleList[Any]):
    """Applies its modules in turn. Each gets the keyword arguments, and leaves its result in `collected_outputs`."""

    def __call__(self, inp: Any, *, collected_outputs: dict[str, Any] | None = None, **keywords: Any) -> Any:
        outputs = {} if collected_outputs is None else collected_outputs
        for key, module in self.items():
            inp = outputs[key] = module(inp, **keywords)
        return inp


def sequential(source: nn.Tensor, *modules: Callable[..., Any]) -> Any:
    return Sequential(*modules)(source)
