"""The lines of names.txt. Run as a script, it prints that file with the present arguments of each name.

A line is a module, or an indented `NAME` or `NAME.ATTRIBUTE` that is imported from the module above it. Where the
arguments are pinned, they follow in brackets. A default that is no literal is written `...`.
"""

import ast
import inspect
import sys
from functools import reduce
from inspect import Parameter, Signature
from pathlib import Path

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def read_names(path):
    """For each module, its names, each with its released signature or None."""
    modules = {}
    for line in Path(path).read_text(encoding="utf-8").splitlines():
        if line.startswith("recipe."):
            names = modules.setdefault(line, {})
        elif line.startswith(" "):
            name, bracket, arguments = line.strip().partition("(")
            names[name] = inspect.signature(eval(f"lambda {arguments[:-1]}: None")) if bracket else None
    return modules


def resolve(module, name):
    first, *attributes = name.split(".")
    imported = {}
    exec(f"from {module} import {first}", imported)
    return reduce(getattr, attributes, imported[first])


def signature_of(value):
    """Without annotations and `self`. That of a job's class is its metaclass's, so this asks `__init__`."""
    has_init = inspect.isclass(value) and inspect.isfunction(value.__init__)
    parameters = list(inspect.signature(value.__init__ if has_init else value).parameters.values())
    if parameters and parameters[0].name == "self":
        del parameters[0]
    return Signature([each.replace(annotation=each.empty, default=_literal(each.default)) for each in parameters])


def _literal(value):
    try:
        return value if value is Parameter.empty else ast.literal_eval(repr(value))
    except (ValueError, SyntaxError):
        return ...


def breaks(released, present):
    """The ways in which a call that suited `released` fails with `present`, or means something else."""
    kinds = {each.kind for each in present.parameters.values()}
    positions = [each.name for each in present.parameters.values() if each.kind in _POSITIONAL]
    passes_options_on = any(each.kind is Parameter.VAR_KEYWORD for each in released.parameters.values())
    for index, old in enumerate(released.parameters.values()):
        new = present.parameters.get(old.name)
        if old.kind is Parameter.VAR_POSITIONAL and old.kind not in kinds:
            yield f"*{old.name} is gone"
        if old.kind in _VARIADIC:
            continue
        is_collected = index >= len(positions) and Parameter.VAR_POSITIONAL in kinds
        if old.kind in _POSITIONAL and positions[index : index + 1] != [old.name] and not is_collected:
            yield f"{old.name} is no longer argument {index + 1}"
        if new is None:
            if Parameter.VAR_KEYWORD not in kinds:
                yield f"{old.name} is gone"
        elif new.kind is Parameter.POSITIONAL_ONLY and old.kind is not new.kind:
            yield f"{old.name} can't be given by name"
        elif old.default is not old.empty and not _same_default(old.default, new.default):
            yield f"the default of {old.name} is no longer {old.default!r}"
    for new in present.parameters.values():
        is_required = new.default is new.empty and new.kind not in _VARIADIC
        # One of the former **options may be spelt out, such as `num_epochs`.
        if is_required and new.name not in released.parameters and not passes_options_on:
            yield f"{new.name} is new and required"


def _same_default(old, new):
    if old is ...:
        return new is not Parameter.empty
    return list(old) == list(new) if isinstance(old, tuple | list) and isinstance(new, tuple | list) else old == new


if __name__ == "__main__":
    for module, names in read_names(sys.argv[1]).items():
        print(module)
        for name, released in names.items():
            value = resolve(module, name)
            print(f"    {name}{'' if released is None else signature_of(value)}".replace("=Ellipsis", "=..."))
