"""Takes live functions, classes and instances apart, one level deep. The parts still hold live values."""

import abc
import collections
import contextlib
import dataclasses
import enum
import functools
import inspect
import logging
import os
import re
import sys
import typing
from pathlib import PurePath
from types import FunctionType, GenericAlias, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from recipe.returnn.identity.nodes import Call, Class, Function, Import, Instance, walk
from recipe.returnn.identity.syntax import UnsupportedCode, function_code
from recipe.returnn.identity.user_code.annotations import ANY, evaluated, names_graph_type, portable
from recipe.returnn.identity.user_code.libraries import import_path, is_boulders, is_library, is_library_function

# What Python, `abc`, `typing`, `dataclasses` and `copyreg` put into a class, in any of the versions that we support.
_GENERATED = """
    __abstractmethods__ __annotations__ __callable_proto_members_only__ __dataclass_fields__ __dataclass_params__
    __dict__ __doc__ __final__ __firstlineno__ __module__ __non_callable_proto_members__ __orig_bases__ __parameters__
    __protocol_attrs__ __qualname__ __slotnames__ __static_attributes__ __type_params__ __weakref__ _abc_impl
    _is_protocol _is_runtime_protocol
"""
_GENERATED_NAMES = frozenset(_GENERATED.split())
_GENERATING_MODULES = ("dataclasses", "typing")
_DATACLASS_DEFAULTS = {"init": True, "repr": True, "eq": True, "order": False, "unsafe_hash": False, "frozen": False}
_FIELD_DEFAULTS = {"init": True, "repr": True, "hash": None, "compare": True, "kw_only": False}
_HEAP_TYPE = 1 << 9  # the flag of a class that was made while the program ran


def refuse_own_imports(modules: tuple[str, ...]) -> None:
    """Raises if one of the modules that some code imports is the user's, since its edits would not be hashed."""
    for module in modules:
        if is_library(module) is False:
            raise UnsupportedCode(
                f"imports your module {module!r}, whose edits would not change the hash. "
                "Import it at the top of the experiment's file, and name its functions."
            )


# Functions


def function_parts(function: FunctionType, *, declares_options: bool) -> Function:
    """The function's code and the values that it names. `declares_options`: it is a layer class or a loss."""
    code, compiled = function_code(function), function.__code__
    refuse_own_imports(code.imports)
    scope = {name: function.__globals__[name] for name in code.outer_names if name in function.__globals__}
    for name, cell in zip(compiled.co_freevars, function.__closure__ or (), strict=True):
        try:
            scope[name] = cell.cell_contents
        except ValueError:
            raise UnsupportedCode(f"names {name!r} before it has a value.") from None
    references = {
        name: _used_part(scope[name], {path[1:] for path in code.attribute_paths if path[0] == name})
        for name in code.outer_names
        if name in scope and scope[name] is not function
    }
    positional = reversed(compiled.co_varnames[: compiled.co_argcount])
    defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
    own_names = tuple(name for name in code.outer_names if scope.get(name) is function)
    annotations, declares_options = _option_annotations(function, declares_options)
    defaults |= function.__kwdefaults__ or {}
    return Function(code, defaults, references, own_names, function.__name__, annotations, declares_options)


def has_hidden_inputs(function: FunctionType) -> bool:
    """Whether the function has attributes of its own, or looks up globals by a computed name."""
    has_attributes = any(not name.startswith("__") for name in vars(function))
    code = function_code(function)
    looks_up = {"eval", "exec", "globals"}.intersection(code.outer_names)
    return has_attributes or bool(looks_up) or any(path[:2] == ("sys", "modules") for path in code.attribute_paths)


def _used_part(value: Any, paths: set[tuple[str, ...]]) -> Any:
    """Of a module of the user's, only the attributes that the function names count."""
    if not isinstance(value, ModuleType | SimpleNamespace):
        return value
    used = {path[0] for path in paths if path and hasattr(value, path[0])}
    parts = {name: _used_part(getattr(value, name), {p[1:] for p in paths if p[:1] == (name,)}) for name in used}
    if isinstance(value, ModuleType) and is_library(value.__name__):
        inner = (part for name, part in parts.items() if isinstance(part, Import))
        below = {m for part in inner for m in (part.module, *part.submodules) if m.startswith(f"{value.__name__}.")}
        return Import(value.__name__, submodules=tuple(sorted(below)))
    return value if () in paths else Call(Import("types", "SimpleNamespace"), (), parts)


def _option_annotations(function: FunctionType, declares_options: bool) -> tuple[dict[str, Any] | None, bool]:
    """The annotations to keep, and whether they count for the hash.

    Any function that `get_network` names might become a layer class, so any may need its annotations in the worker.
    """
    given = {name: hint for name, hint in function.__annotations__.items() if name != "return"}
    hints = {name: evaluated(hint, function.__globals__) for name, hint in given.items()}
    declares_options = declares_options or any(map(names_graph_type, hints.values()))
    is_method = "." in function.__code__.co_qualname.rpartition("<locals>.")[2]
    if is_method and not declares_options and function.__name__ != "__init__":  # which has a dataset's options
        return None, False
    first = function.__code__.co_varnames[: min(1, function.__code__.co_argcount)]  # the layer, which is no option
    kept = {name: portable(hint, with_users_code=declares_options) for name, hint in hints.items() if name not in first}
    return kept or None, declares_options and bool(kept)


# Classes


def class_parts(kind: type) -> Class:
    """The class's bases and attributes, without those that Python generates."""
    if not kind.__flags__ & _HEAP_TYPE or is_boulders(kind):
        raise UnsupportedCode("can't be imported by its name.")
    if not import_path(type(kind)) and type(kind).__module__ != "typing":
        raise UnsupportedCode(f"has the metaclass {type(kind).__name__}. Use a class decorator instead.")
    if "__init_subclass__" in vars(kind):
        raise UnsupportedCode("defines __init_subclass__. Use a class decorator instead.")
    attributes = {name: _unwrapped(value) for name, value in vars(kind).items() if not _is_generated(kind, name, value)}
    bases: list[Any] = [base for base in kind.__bases__ if base not in (object, typing.Generic)]
    keywords: dict[str, Any] = {}
    if typing.Generic in kind.__bases__:  # Python takes that base only with type variables, which have no effect.
        attributes["__class_getitem__"] = classmethod(GenericAlias)
    if type(kind) not in (type, *map(type, kind.__bases__)):
        keywords["metaclass"] = type(kind)
    if issubclass(kind, enum.Enum):
        attributes = _enum_attributes(kind, attributes)
    elif "_fields" in attributes and tuple in bases:
        fields, defaults = attributes["_fields"], list(attributes["_field_defaults"].values())
        bases = [Call(collections.namedtuple, (kind.__name__, fields), {"defaults": defaults})]
        generated = vars(collections.namedtuple("Sample", fields))
        attributes = {name: item for name, item in attributes.items() if name not in generated or _is_users(item)}
    elif "__dataclass_fields__" in vars(kind):
        keywords["dataclass"] = _dataclass_options(kind, attributes)
    elif typing.is_typeddict(kind):
        return Class(kind.__name__, (dict,))
    return Class(kind.__name__, tuple(bases), attributes, keywords)


def _is_generated(kind: type, name: str, value: Any) -> bool:
    if name in _GENERATED_NAMES or isinstance(value, MemberDescriptorType):
        return True
    if name == "__init__" and any(value is vars(base).get(name) for base in kind.__mro__[1:]):
        return True  # A Protocol copies it there when the first instance is made.
    function = inspect.unwrap(value) if isinstance(value, FunctionType) else getattr(value, "__func__", None)
    if not isinstance(function, FunctionType):
        return False
    is_compiled_by_dataclass = function.__code__.co_filename == "<string>" and "__dataclass_fields__" in vars(kind)
    return is_compiled_by_dataclass or function.__globals__.get("__name__") in _GENERATING_MODULES


def _unwrapped(value: Any) -> Any:
    """`nn.Module` wraps the methods of its subclasses, and will do so again when the class is rebuilt."""
    while isinstance(value, FunctionType) and value.__globals__.get("__name__") == "recipe.returnn.nn.module":
        if not hasattr(value, "__wrapped__"):
            break
        value = value.__wrapped__
    return value


def _is_users(attribute: Any) -> bool:
    """Whether a class attribute is a method or property that the user wrote."""
    inner = (getattr(attribute, name, None) for name in ("__func__", "fget", "func"))
    functions = [each for each in (attribute, *inner) if isinstance(each, FunctionType)]
    return any(not is_library_function(each) and each.__code__.co_filename != "<string>" for each in functions)


def _enum_attributes(kind: type[enum.Enum], attributes: dict[str, Any]) -> dict[str, Any]:
    methods = {name: value for name, value in sorted(attributes.items()) if _is_users(value)}
    if "_new_member_" in methods:
        raise UnsupportedCode("is an Enum that defines __new__. Define __init__ instead.")
    return collections.OrderedDict(methods | {name: member.value for name, member in kind.__members__.items()})


def _dataclass_options(kind: Any, attributes: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `@dataclass`. Puts the fields into `attributes`, as a class body would declare them."""
    parameters = {name: getattr(kind.__dataclass_params__, name) for name in _DATACLASS_DEFAULTS}
    options = {name: value for name, value in parameters.items() if value != _DATACLASS_DEFAULTS[name]}
    if attributes.pop("__slots__", None) is not None:
        options["slots"] = True
    attributes.pop("__match_args__", None)
    if attributes.get("__hash__", True) is None:
        del attributes["__hash__"]
    annotations = attributes["__annotations__"] = collections.OrderedDict()
    real_fields = {field.name for field in dataclasses.fields(kind)}
    for name, annotation in vars(kind).get("__annotations__", {}).items():
        field = kind.__dataclass_fields__.get(name)
        if field is None or field.kw_only is dataclasses.MISSING:  # KW_ONLY and ClassVar
            continue
        hint = portable(evaluated(annotation, _scope_of(kind)), with_users_code=True)
        if any(part is kind for part in walk(hint)) or isinstance(hint, str):
            hint = ANY  # It names the class itself, or what can't be found.
        annotations[name] = hint if name in real_fields else dataclasses.InitVar
        given = {key: value for key in _FIELD_DEFAULTS if (value := getattr(field, key)) != _FIELD_DEFAULTS[key]}
        for key in ("default", "default_factory"):
            if getattr(field, key) is not dataclasses.MISSING:
                given[key] = getattr(field, key)
        if field.metadata:
            given["metadata"] = dict(field.metadata)
        attributes[name] = given["default"] if given.keys() == {"default"} else Call(dataclasses.field, (), given)
    return options


def _scope_of(kind: type) -> dict[str, Any]:
    """The globals where the class was defined. A config file that was run by its path is not in `sys.modules`."""
    if module := sys.modules.get(kind.__module__):
        return vars(module)
    return next(
        (item.__globals__ for item in vars(kind).values() if type(item) is FunctionType and _is_users(item)), {}
    )


# Other objects


def library_object(value: Any) -> Call | Import | None:
    """How to make an object of one of the standard library's classes that we know, or None."""
    kind = type(value)
    if kind is functools.partial:
        return Call(Import("functools", "partial"), (value.func, *value.args), value.keywords)
    if kind in (range, slice):
        return Call(kind, (value.start, value.stop, value.step))
    if isinstance(value, ModuleType) and is_library(value.__name__):
        return Import(value.__name__)
    if path := import_path(value):
        return Import(*path)
    if value is os.environ:
        return Import("os", "environ")
    if value is ...:
        return Import("builtins", "Ellipsis")
    if isinstance(value, enum.Enum):
        return Call(kind, (value.value,))
    if isinstance(value, PurePath):
        return Call(kind, (str(value),))
    if kind is re.Pattern:
        return Call(re.compile, (value.pattern, value.flags))
    if isinstance(value, logging.Logger):
        return Call(logging.getLogger, () if value is logging.root else (value.name,))
    if kind is MethodType and getattr(value.__self__, value.__name__, None) == value:
        return Call(getattr, (value.__self__, value.__name__))
    return _decorated(value)


def _decorated(value: Any) -> Call | None:
    kind = type(value)
    if kind in (staticmethod, classmethod):
        return Call(kind, (value.__func__,))
    if kind in (property, abc.abstractproperty):
        return Call(property, (value.fget, value.fset, value.fdel))
    if kind is functools.cached_property:
        return Call(kind, (value.func,))
    if kind is functools._lru_cache_wrapper:
        return Call(Call(functools.lru_cache, (), value.cache_parameters()), (value.__wrapped__,))
    if kind is FunctionType and value.__code__ is contextlib.contextmanager(iter).__code__:
        return Call(contextlib.contextmanager, (value.__wrapped__,))
    return None


def instance_parts(value: Any) -> Instance | None:
    """For an instance of the user's class or of Boulder's. Other libraries' states may change with their versions."""
    kind = type(value)
    is_known = is_boulders(kind) or (kind.__flags__ & _HEAP_TYPE and not is_library(kind.__module__))
    if not is_known or hasattr(kind, "_sis_path"):  # A job is no value; its outputs are.
        return None
    try:
        reduced: list[Any] = [*value.__reduce_ex__(4), None]
    except Exception as error:
        raise UnsupportedCode(f"can't be copied: {error}.") from None
    maker, arguments, state, *items = reduced
    if any(item is not None for item in items):
        raise UnsupportedCode("is a kind of list or dict. Keep its items in an attribute instead.")
    if type(state) is dict:  # The id must not depend on which cached properties have been read.
        cached = {name for name in state if isinstance(getattr(kind, name, None), functools.cached_property)}
        state = {name: item for name, item in state.items() if name not in cached} or None
    is_frozen = dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen  # type: ignore[attr-defined]
    return Instance(kind.__name__, is_frozen or isinstance(value, tuple), Call(maker, arguments), state)
