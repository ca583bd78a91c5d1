"""Type annotations as parts of a snapshot. The options of users' layers, losses and datasets are checked by them."""

import dataclasses
import enum
import types
import typing
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from recipe.returnn.identity.nodes import Call, Import
from recipe.returnn.identity.user_code.libraries import import_path, is_boulders, is_library_function

ANY = Import("typing", "Any")
SUBSCRIPT = Import("operator", "getitem")
_KEPT_MODULES = ("builtins", "typing", "collections", "pathlib", "os")


def evaluated(annotation: Any, scope: Mapping[str, Any]) -> Any:
    """The annotation with its strings evaluated. One that names what only a type checker imports stays as it is."""
    holder = types.SimpleNamespace(__annotations__={"": annotation})
    try:
        return typing.get_type_hints(holder, dict(scope), include_extras=True)[""]
    except Exception:
        return annotation


def names_graph_type(annotation: Any) -> bool:
    """Whether the annotation has the `Layer` or `Tensor` of `recipe.returnn.extend` in it."""
    if isinstance(annotation, type):
        return annotation.__module__.startswith(("recipe.returnn.graph.", "recipe.returnn.netdict."))
    return any(map(names_graph_type, get_args(annotation)))


def portable(annotation: Any, *, with_users_code: bool) -> Any:
    """A value that a snapshot can hold, and that is the same in every version of Python and of the libraries.

    Types that no option can have become `Any`. So do the user's dataclasses and enums, unless `with_users_code`.
    """

    def convert(hint: Any) -> Any:
        origin, arguments = get_origin(hint), get_args(hint)
        if hint is None or hint is types.NoneType:
            return None
        if hint is ... or isinstance(hint, str):
            return hint
        if isinstance(hint, typing.ForwardRef):
            return hint.__forward_arg__
        if origin is Annotated:
            if name := _library_alias(hint):
                return name
            base = convert(arguments[0])
            return _subscript("Annotated", base, *arguments[1:]) if with_users_code else base
        if origin is Literal:
            is_plain = all(item is None or type(item) in (str, int, bool) for item in arguments)
            return _subscript("Literal", *arguments) if is_plain or with_users_code else ANY
        if origin in (Union, types.UnionType):
            return _subscript("Union", *map(convert, arguments))
        if origin is not None:
            generic = convert(origin)
            has_types = arguments and not any(isinstance(item, list) for item in arguments)  # unlike a Callable
            is_container = isinstance(generic, Import) and generic.module.startswith(("builtins", "collections"))
            return Call(SUBSCRIPT, (generic, tuple(map(convert, arguments)))) if has_types and is_container else generic
        if not isinstance(hint, type):
            return ANY
        if path := import_path(hint):
            return Import(*path) if path[0].partition(".")[0] in _KEPT_MODULES or is_boulders(hint) else ANY
        return hint if with_users_code and (dataclasses.is_dataclass(hint) or issubclass(hint, enum.Enum)) else ANY

    return convert(annotation)


def _subscript(special_form: str, *arguments: Any) -> Call:
    return Call(SUBSCRIPT, (Import("typing", special_form), arguments))


def _library_alias(hint: Any) -> Import | None:
    """Finds an alias such as `Count` in the module that defines the lambda of its rule."""
    parts = (part for item in hint.__metadata__ for part in getattr(item, "__dict__", {}).values())
    for part in parts:
        if isinstance(part, types.FunctionType) and is_library_function(part):
            for name, value in part.__globals__.items():
                if value is hint:
                    return Import(part.__globals__["__name__"], name)
    return None
