"""Which code is a library's, and so is hashed by its name, and which is the user's, and so is hashed by its syntax."""

import sys
import sysconfig
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType

from recipe.base.former_names import released_name
from recipe.base.stand_ins import stands_in_for

_LIBRARY_PACKAGES = tuple(
    f"recipe.{name}." for name in ("asr", "base", "commands", "compat", "returnn", "speech", "tasks", "workflow")
)
# Released job ids hold the functions of these packages by their syntax, as they do those of recipe.models.
_FUNCTIONS_BY_SYNTAX = ("recipe.tasks.", "recipe.asr.released.")


@cache
def is_library(module: str) -> bool | None:
    """Whether a module is a part of Boulder, of Python or of an installed package. None if there is no such module."""
    top = module.partition(".")[0]
    if stands_in_for(module):
        return True
    if top in ("", "recipe", "config", "__main__"):  # the same answer from a checkout and from a wheel
        return f"{module}.".startswith(_LIBRARY_PACKAGES) and not f"{module}.".startswith(_FUNCTIONS_BY_SYNTAX)
    try:
        spec = find_spec(top)
    except ValueError:  # loaded by hand from a file
        return False
    if spec is None:
        return None
    if spec.origin in ("built-in", "frozen"):
        return True
    place = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    installed = not {"site-packages", "dist-packages"}.isdisjoint(place.parts)
    return installed or place.is_relative_to(sysconfig.get_path("stdlib")) or _has_install_record(top, place)


def _has_install_record(package: str, place: Path) -> bool:
    """For `pip install --target`, as on clusters that set PYTHONPATH."""
    folder = place.parent.parent if place.name == "__init__.py" else place.parent
    lines = (line for record in folder.glob("*.dist-info/RECORD") for line in record.read_bytes().splitlines())
    return any(line.startswith((f"{package}/".encode(), f"{package}.".encode())) for line in lines)


def is_boulders(kind: type) -> bool:
    """Whether the class is one of Boulder's, outside `recipe.models`."""
    return f"{kind.__module__}.".startswith(_LIBRARY_PACKAGES)


def is_library_function(function: FunctionType) -> bool:
    """Goes by where the code was written, since `functools.wraps` gives a wrapper the module of what it wraps."""
    module = function.__globals__.get("__name__")
    return "__spec__" in function.__globals__ and isinstance(module, str) and bool(is_library(module))


def import_path(value: object) -> tuple[str, str] | None:
    """The module and name of a library's function or class. The shortest module wins, since private ones move."""
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if not (isinstance(module, str) and isinstance(name, str)):
        return None
    if not (is_library(module) or (isinstance(value, type) and is_boulders(value))):
        return None
    if (released := released_name(module)) != module:
        import_module(released)
    parts = released.split(".")
    public = [parts[0].lstrip("_")] if parts[0].lstrip("_") in sys.stdlib_module_names else []
    for candidate in [*public, *(".".join(parts[:length]) for length in range(1, len(parts) + 1)), module]:
        if getattr(sys.modules.get(candidate), name, None) is value:
            return candidate, name
    return None
