"""An old config's TensorFlow code, as functions that the engine can call and hash."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, Self

from recipe.base.errors import NetworkError
from recipe.compat.configs import tf_util
from recipe.compat.configs.injected import InjectedConfig
from recipe.compat.configs.tf1 import seeded
from recipe.returnn.dims import batch_dim
from recipe.returnn.graph.types import TensorType
from recipe.returnn.identity.canonical import canonical_form, digest
from recipe.returnn.identity.snapshot import External, UnsupportedValue, snapshot
from recipe.returnn.identity.syntax import UnsupportedCode, function_code
from recipe.returnn.layers.classes.evaluation import Code, TypedCode
from recipe.returnn.layers.eval_code.source_data import SourceData
from recipe.returnn.layers.eval_code.tracing import parse_expression
from recipe.returnn.netdict.extern_data import Description
from recipe.returnn.run.config.load import line_in


class OldCode(External, TypedCode):
    """The `eval` of a layer, with its `eval_locals`, and its `out_type` if that is a function."""

    def __init__(
        self, code: Code, names: Mapping[str, Any], out_type: Callable[..., Any] | None, config: InjectedConfig
    ) -> None:
        super().__init__(
            digest([_identity(part) for part in (code, out_type, *sorted(names.items(), key=lambda item: item[0]))])
        )
        self._code, self._names, self._out_type, self._config = code, names, out_type, config

    def __call__(this, *, source: Callable[..., Any], self: Any) -> Any:
        self.network.get_config = lambda: this._config
        names = {"source": source, "self": self, **this._names}
        try:
            with seeded(self.random_seed):
                return (
                    eval(this._code.strip(), this._globals() | names)
                    if isinstance(this._code, str)
                    else this._code(**names)
                )
        except Exception as error:
            if line := line_in(file := this._config.typed_dict["__file__"], error):
                error.add_note(f"in {file}, line {line}")
            raise

    def result_type(self, layer: str, sources: Sequence[TensorType]) -> TensorType | None:
        if isinstance(self._code, str):
            parse_expression(self._code, self._globals() | dict(self._names), len(sources))
        if self._out_type is None:
            return None
        # Here a dim stands for its lengths, so that the result's `size_placeholder` names dims.
        layers = [SimpleNamespace(output=SourceData(None, x, _without_beam(x), lambda dim: dim)) for x in sources]
        try:
            options = self._out_type(sources=layers, name=layer)
            if isinstance(options, SourceData):
                return options.type
            sizes = (options := dict(options)).pop("size_placeholder", None) or {}
        except Exception as error:
            raise NetworkError(f"its out_type function failed with {type(error).__name__}: {error}") from None
        description = Description.parse(options, "out_type")
        shared = {axis + 1: dim for axis, dim in sizes.items()} | dict(description.same_dim_tags_as or {})
        result = replace(description, same_dim_tags_as=shared).type(layer, is_layout=True)
        if unknown := set(result.dynamic_dims).difference(shared.values(), description.dim_tags or ()):
            raise NetworkError(f"its out_type function gives {result}, but no size_placeholder for {unknown.pop()}")
        return result

    def _globals(self) -> dict[str, Any]:
        return {"__builtins__": self._config.typed_dict["__builtins__"], "tf": tf_util.tf, **tf_util.FUNCTIONS}

    def __deepcopy__(self, memo: object) -> Self:
        return self


def with_old_network(function: Callable[..., Any], config: InjectedConfig) -> Callable[..., Any]:
    """For `dynamic_learning_rate`, which looks things up through its argument `network`."""

    def call(*, global_train_step: int, **arguments: Any) -> Any:
        network = SimpleNamespace(get_config=lambda: config, global_train_step=global_train_step)
        return function(global_train_step=global_train_step, **arguments | {"network": network})

    return call


def _without_beam(x: TensorType) -> list[Any]:
    return [dim for dim in x.dims if dim == batch_dim or dim not in x.batch_dims]


def _identity(value: Any) -> Any:
    """Old code may name anything. What can't be hashed by value counts by its own text and what it encloses."""
    with suppress(UnsupportedValue):
        return canonical_form({"": snapshot(value, "eval")})
    with suppress(UnsupportedCode, ValueError):
        if inspect.isfunction(value):
            enclosed = (cell.cell_contents for cell in value.__closure__ or ())
            return [function_code(value).digest, *map(repr, (value.__defaults__, value.__kwdefaults__, *enclosed))]
    return repr(value)
