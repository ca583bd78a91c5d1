"""`Module`, and the attribute paths that name layers and parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import wraps
from types import FunctionType
from typing import Any, Generic, TypeVar

from recipe.returnn.nn.errors import nn_error
from recipe.returnn.nn.recording import Call, active
from recipe.returnn.nn.tensor import Parameter, PerturbedWeight, Tensor

M = TypeVar("M")


class Module:
    """Holds parameters and other modules as attributes, also in lists, tuples and dicts.

    The layers that `__call__` and its public methods make are named after its attribute path.
    """

    __call__: Callable[..., Any]

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        for name, method in list(vars(cls).items()):
            if isinstance(method, FunctionType) and (name == "__call__" or not name.startswith("_")):
                setattr(cls, name, _naming_layers(method))

    def named_parameters(self) -> dict[str, Parameter]:
        """The parameters by their names in checkpoints. A tied one has the first path that was assigned."""
        return {path: item for path, item in members({"": self}) if isinstance(item, Parameter)}

    def parameters(self) -> list[Parameter]:
        """The parameters of this module and of all within it, each once."""
        return list(self.named_parameters().values())

    def _children(self) -> Mapping[Any, Any]:
        return vars(self)


def _naming_layers(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(self: Module, *arguments: Any, **keywords: Any) -> Any:
        current = active.get()
        if current is None or (path := current.path_of(self)) is None:
            return method(self, *arguments, **keywords)
        caller = current.calls[-1]
        is_super_call = len(current.calls) > 1 and (caller.path, caller.method) == (path, method.__name__)
        current.calls.append(caller if is_super_call else Call(path, method.__name__))
        try:
            return method(self, *arguments, **keywords)
        finally:
            current.calls.pop()

    return call


def members(roots: Mapping[str, Module]) -> Iterator[tuple[str, Module | Parameter]]:
    """Each module and parameter once, with its attribute path."""
    seen: set[int] = set()
    paths: set[str] = set()
    pending: list[tuple[str, Any]] = list(roots.items())[::-1]
    while pending:
        path, item = pending.pop()
        while isinstance(item, PerturbedWeight):
            item = item.original
        if id(item) in seen or not isinstance(item, Module | Parameter | list | tuple | dict):
            continue
        seen.add(id(item))
        if isinstance(item, Module | Parameter):
            if path in paths or "/" in path or ":" in path:
                raise nn_error(f"the attribute path {path!r} is taken, or has a '/' or ':' in it")
            paths.add(path)
            yield path, item
        if not isinstance(item, Parameter):
            children = item._children() if isinstance(item, Module) else item
            pairs = children.items() if isinstance(children, Mapping) else enumerate(children)
            pending += reversed([(f"{path}.{key}" if path else str(key), child) for key, child in pairs])


class ModuleList(Module, Generic[M]):
    """A list of modules, whose parameters are named by their index. A plain list serves as well.

    Args:
        modules: The first items.
    """

    def __init__(self, modules: Iterable[M] = ()) -> None:
        self._modules = list(modules)

    def append(self, module: M) -> None:
        self._modules.append(module)

    def __getitem__(self, index: int) -> M:
        return self._modules[index]

    def __iter__(self) -> Iterator[M]:
        return iter(self._modules)

    def __len__(self) -> int:
        return len(self._modules)

    def _children(self) -> Mapping[Any, Any]:
        return {**dict(enumerate(self._modules)), **vars(self)}


class Sequential(ModuleList[Callable[..., Tensor]]):
    """Applies modules or functions in turn. Each gets the keyword arguments of the call.

    Args:
        *modules: The modules or functions, in the order in which they are applied.

    Example:
        >>> mlp = nn.Sequential(nn.Linear(features, hidden), nn.relu, nn.Linear(hidden, labels))
    """

    def __init__(self, *modules: Callable[..., Tensor]) -> None:
        if stray := [module for module in modules if not callable(module)]:
            raise nn_error(f"Sequential takes each module as an argument of its own, not a {type(stray[0]).__name__}")
        super().__init__(modules)

    def __call__(self, x: Tensor, **keywords: Any) -> Tensor:
        for module in self:
            x = module(x, **keywords)
        return x
