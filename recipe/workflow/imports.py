"""The setup's own config/ and recipe/ beside Boulder's, under both managers."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path

from recipe.base.errors import ConfigError
from recipe.workflow import gs

_OURS = Path(__file__).resolve().parents[1]
_STANDARD_LIBRARY = os.path.join(os.path.dirname(os.__file__), "")
# Boulder's packages and modules in recipe/. A checkout may hold packages of the user's beside them.
OUR_NAMES = (
    *("asr", "base", "cli", "commands", "compat", "corpora", "models"),
    *("returnn", "scoring", "speech", "tasks", "transcription", "workflow"),
)


def put_setup_first() -> None:
    """Makes the setup's packages come before installed ones."""
    for root in dict.fromkeys(map(os.path.abspath, [gs.BASE_DIR, *sys.path])):
        refuse_collisions(Path(root, "recipe"))
    sys.path.insert(0, gs.BASE_DIR)  # enough for `recipe`, a namespace package
    own = os.path.join(gs.BASE_DIR, "config")
    found = PathFinder.find_spec("config")
    others = list(found.submodule_search_locations or ()) if found else []
    # Python prefers any package with an __init__.py to a folder without one, whatever the order of sys.path.
    if os.path.isdir(own) and own not in others and not os.path.exists(f"{own}.py"):
        spec = ModuleSpec("config", loader=None, is_package=True)
        spec.submodule_search_locations = [own, *others]
        sys.modules["config"] = module_from_spec(spec)


def refuse_collisions(folder: Path) -> None:
    """Refuses a user's recipe/ that has a name which Boulder's has too, since one of the two would hide the other."""
    if not os.path.isdir(folder) or os.path.isfile(folder / "workflow" / "choice.py"):  # the latter is a Boulder
        return
    if (folder / "__init__.py").exists():
        raise ConfigError(
            f"{os.path.relpath(folder / '__init__.py')} keeps this recipe/ from merging with Boulder's. Delete the"
            " file, and move any code of it into a module such as recipe/mine/common.py."
        )
    for name in OUR_NAMES:
        for own in (folder / name, folder / f"{name}.py"):
            if _has_code(own) and not own.resolve().is_relative_to(_OURS):
                raise ConfigError(_collision_message(own))


def _has_code(path: Path) -> bool:
    return any(path.rglob("*.py")) if path.is_dir() else path.suffix == ".py" and path.exists()


def _collision_message(own: Path) -> str:
    # A job's id leaves out the leading "recipe." of its module, so a package keeps its ids beside recipe/.
    beside = os.path.relpath(own.parents[1] / own.name)
    return (
        f"{os.path.relpath(own)} collides with Boulder's own recipe.{own.stem}. Move it out of recipe/, to {beside},"
        f" and import it as {own.stem}: its jobs then keep their folders under work/{own.stem}/. Or move it into"
        f" recipe/mine/, and its jobs run again. The names taken in recipe/ are {', '.join(OUR_NAMES)}."
    )


def is_ours(module: str) -> bool:
    """Whether the module of that name is Boulder's or Sisyphus's."""
    package, _, inner = module.partition(".")
    return package == "sisyphus" or (package == "recipe" and inner.partition(".")[0] in OUR_NAMES)


def is_users(module: str, file: str) -> bool:
    """Whether a module is the user's own, and neither ours nor an installed library's."""
    return not (is_ours(module) or "-packages/" in file or file.startswith((_STANDARD_LIBRARY, "<frozen ")))


def users_sources() -> list[str]:
    """The user's own Python files that have been imported, and the settings. Those in the setup have relative names."""
    files = os.environ.get("SIS_GLOBAL_SETTINGS_FILE", "settings.py").split(":")
    for name, module in list(sys.modules.items()):
        file = str(getattr(module, "__dict__", {}).get("__file__"))
        if file.endswith(".py") and is_users(name, file):
            files.append(file)
    paths = (Path(gs.BASE_DIR, file) for file in files)
    return sorted({str(path.relative_to(gs.BASE_DIR) if path.is_relative_to(gs.BASE_DIR) else path) for path in paths})
