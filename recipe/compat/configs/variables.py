"""TensorFlow's variables and scopes, as the `custom` functions of `reuse_params` use them.

Here they only name parameters, so a network that shares weights this way is checked without loading TensorFlow.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from recipe.base.errors import ConfigError
from recipe.returnn.netdict.sharing import Variable, get_variable

Real = Callable[[], Any]  # loads TensorFlow's own function

_scope: ContextVar[str | None] = ContextVar("variable_scope", default=None)  # None unless an absolute one is open


@contextmanager
def reuse_name_scope(name: str, absolute: bool | None = None, **_: Any) -> Iterator[str | None]:
    """Within the block, `tf.get_variable` looks under `name`, which is in the open scope unless `absolute`."""
    outer = "" if absolute else _scope.get()
    token = _scope.set(None if outer is None else outer + f"{name.strip('/')}/".lstrip("/"))
    try:
        yield _scope.get()
    finally:
        _scope.reset(token)


def _variable_scope(real: Real, name: str, *args: Any, **kwargs: Any) -> AbstractContextManager[Any]:
    return real()(name, *args, **kwargs) if _scope.get() is None else reuse_name_scope(name)


def _get_variable(real: Real, name: str, shape: Sequence[int] | None = None, *args: Any, **kwargs: Any) -> Variable:
    if (scope := _scope.get()) is None:
        raise ConfigError(
            "tf.get_variable can only name a layer's parameter, within reuse_name_scope(..., absolute=True)."
            " For a new parameter, use a 'variable' layer."
        )
    return get_variable(scope + name, shape)


def _transpose(real: Real, a: Any, perm: Any = None, *args: Any, **kwargs: Any) -> Any:
    return a.transposed(perm) if isinstance(a, Variable) else real()(a, perm, *args, **kwargs)


FOR_PARAMETERS: dict[str, Callable[..., Any]] = {
    "get_variable": _get_variable,
    "transpose": _transpose,
    "variable_scope": _variable_scope,
}
