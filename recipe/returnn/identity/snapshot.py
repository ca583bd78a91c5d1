"""Snapshots: copies of a config's values that can be hashed, written as Python and pickled.

A snapshot holds plain values, dims, NumPy arrays and the classes of `nodes.py`. Any other value is refused by name.
"""

import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import PurePath
from types import FunctionType
from typing import Any

import numpy as np

from recipe.returnn.dims import Dim
from recipe.returnn.identity.nodes import (
    Call,
    Class,
    CodeWrapper,
    Definition,
    External,
    Function,
    Import,
    UnsupportedValue,
    is_layer,
    is_net_dict,
)
from recipe.returnn.identity.syntax import UnsupportedCode
from recipe.returnn.identity.user_code.introspection import (
    class_parts,
    function_parts,
    has_hidden_inputs,
    instance_parts,
    library_object,
)
from recipe.returnn.identity.user_code.libraries import is_library_function

# Released `job.save` files look for the nodes in this module.
__all__ = ["Call", "CodeWrapper", "External", "Function", "Import", "UnsupportedValue", "is_layer", "snapshot"]

MAX_DEPTH = 180  # Python's parser stops at 200 brackets
_SCALARS = {type(None), bool, int, float, complex, str, bytes, Dim, CodeWrapper, Import, External}

Foreign = tuple[type, Callable[[Any], Any]]


def snapshot(value: Any, name: str, *, foreign: Foreign | None = None, within_process: bool = False) -> Any:
    """An independent copy of a value. A snapshot of a snapshot has the same canonical form.

    Args:
        value: What to copy.
        name: What errors call the value, as in `config['network']['mix']`.
        foreign: A further type to accept, and a function that gives what takes the place of each such object.
        within_process: The copy is only for comparing with others of this process. Then `recipe.models` counts by
            name, which is quicker, and libraries' lambdas and inner functions count by their code. Whatever else
            code could tell apart counts too, such as a list from a tuple, or the order of any dict.
    """
    return _Snapshot(name, foreign, within_process).take(value)


def _is_shipped_model(value: type | FunctionType) -> bool:
    module = sys.modules.get(value.__module__)
    return value.__module__.startswith("recipe.models.") and getattr(module, value.__qualname__, None) is value


class _Snapshot:
    def __init__(self, name: str, foreign: Foreign | None, within_process: bool) -> None:
        self.foreign, self.within_process = foreign, within_process
        self.name = name
        self.path: list[Any] = []
        # By the id of the original, which is held too so that its id stays its own.
        self.definitions: dict[tuple[int, bool], tuple[Any, Definition]] = {}
        self.is_in_code = False  # whether the user's code will see the value, and not only the engine
        self.is_in_object = False  # whether it is an attribute of a class or an instance

    def error(self, cause: str, path: list[Any] | None = None) -> UnsupportedValue:
        steps = (f"[{key!r}]" for key in (self.path if path is None else path))
        return UnsupportedValue(f"{self.name}{''.join(steps)} {cause}")

    @contextmanager
    def in_code(self, *, is_object: bool | None = None) -> Iterator[None]:
        before = self.is_in_code, self.is_in_object
        self.is_in_code, self.is_in_object = True, self.is_in_object if is_object is None else is_object
        yield
        self.is_in_code, self.is_in_object = before

    def at(self, key: Any, value: Any) -> Any:
        if type(value) in _SCALARS:
            return value
        self.path.append(key)
        if len(self.path) > MAX_DEPTH:
            raise self.error(f"contains itself, or is nested more than {MAX_DEPTH} deep.", self.path[:3])
        value = self.take(value)
        self.path.pop()
        return value

    def take(self, value: Any) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return value
        if self.foreign and isinstance(value, self.foreign[0]):
            return self.foreign[1](value)
        if kind is list and self.within_process:
            return Call(Import("builtins", "list"), (self.take(tuple(value)),))
        if kind in (list, tuple, set, frozenset):
            return kind([self.at(index, item) for index, item in enumerate(value)])
        if kind in (dict, OrderedDict) or (isinstance(value, Mapping) and not self.is_in_code):
            items = {}
            for key, item in value.items():  # Most keys and items are scalars, which need no call.
                new_key = key if type(key) is str else self.take(key)
                items[new_key] = item if type(item) in _SCALARS else self.at(key, item)
            # In a snapshot, an OrderedDict is one whose order counts: a function might loop over it.
            # Released ids leave out the order of a net dict that a function names.
            order_counts = self.is_in_object or (self.is_in_code and not is_layer(items) and not is_net_dict(items))
            return OrderedDict(items) if order_counts or self.within_process else items
        if isinstance(value, np.ndarray | np.generic):
            return self.take_numpy(value)
        if isinstance(value, PurePath) and not self.is_in_code:
            return str(value)
        if isinstance(value, External):
            return External(value.identity)
        if isinstance(value, Call):
            with self.in_code():
                return Call(self.take(value.maker), self.take(value.args), self.take_named(value.keywords))
        if self.within_process and isinstance(value, type | FunctionType) and _is_shipped_model(value):
            return Import(value.__module__, value.__qualname__)
        is_definition = isinstance(value, Definition) or (kind is FunctionType and not is_library_function(value))
        if not is_definition and (known := library_object(value)):
            return self.take(known)
        return self.take_definition(value)

    def take_numpy(self, value: np.ndarray | np.generic) -> Any:
        kind, size = value.dtype.kind, value.dtype.itemsize
        if kind not in "biufU" or (kind == "f" and size > 8) or isinstance(value, np.ma.MaskedArray):
            raise self.error(f"is a NumPy {type(value).__name__} of {value.dtype}, which can't be hashed or written.")
        return value.item() if isinstance(value, np.generic) else np.array(value, value.dtype.newbyteorder("<"))

    def take_named(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Named values, whose order doesn't count unless they come in an OrderedDict."""
        if isinstance(values, OrderedDict) or self.within_process:
            return OrderedDict((name, self.at(name, value)) for name, value in values.items())
        return {name: self.at(name, values[name]) for name in sorted(values)}

    def take_definition(self, value: Any) -> Definition:
        declares_options = type(value) is FunctionType and self.path[-1:] in (["class"], ["loss"])
        key = id(value), declares_options and not self.is_in_code
        if key in self.definitions:
            return self.definitions[key][1]
        taken = replace(value) if isinstance(value, Definition) else self.parts_of(value, declares_options=key[1])
        self.definitions[key] = value, taken  # before its parts, which may lead back to it
        with self.in_code(is_object=not isinstance(taken, Function)):
            if isinstance(taken, Function):
                taken.defaults, taken.references = self.take_named(taken.defaults), self.take_named(taken.references)
                taken.annotations = taken.annotations and self.take_named(taken.annotations)
            elif isinstance(taken, Class):
                taken.bases = self.at("__bases__", taken.bases)
                taken.attributes, taken.keywords = self.take_named(taken.attributes), self.take_named(taken.keywords)
            else:
                is_unordered = taken.is_value and type(taken.state) is dict
                taken.call = self.at(taken.class_name, taken.call)
                taken.state = self.take_named(taken.state) if is_unordered else self.take(taken.state)
        return taken

    def parts_of(self, value: Any, *, declares_options: bool) -> Definition:
        what = f"of type {type(value).__name__}"
        try:
            if isinstance(value, FunctionType):
                what = f"the function {value.__name__}"
                if self.within_process and has_hidden_inputs(value):
                    raise UnsupportedCode("may read values that it doesn't name.")
                if self.within_process or not is_library_function(value):
                    return function_parts(value, declares_options=declares_options)
                raise UnsupportedCode(f"was made by {value.__globals__['__name__']} and can't be hashed or written.")
            if isinstance(value, type):
                what = f"the class {value.__name__}"
                return class_parts(value)
            if instance := instance_parts(value):
                return instance
            raise UnsupportedCode(
                "can't be hashed or written. Use plain values, dims, NumPy arrays, or your own functions and classes."
            )
        except UnsupportedCode as error:
            raise self.error(f"is {what}, which {error}") from None
