"""The setup's own config/ and recipe/ come before installed ones, under both managers."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path

from recipe.base.errors import ConfigError
from recipe.workflow import gs

_OURS = Path(__file__).resolve().parents[1]


def put_setup_first() -> None:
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
    taken = sorted({entry.stem for entry in _OURS.iterdir() if _has_code(entry)})
    for name in taken:
        for own in (folder / name, folder / f"{name}.py"):
            if _has_code(own) and not own.resolve().is_relative_to(_OURS):
                raise ConfigError(_collision_message(own, taken))


def _has_code(path: Path) -> bool:
    return any(path.rglob("*.py")) if path.is_dir() else path.suffix == ".py" and path.exists()


def _collision_message(own: Path, taken: list[str]) -> str:
    # A job's id leaves out the leading "recipe." of its module, so a package keeps its ids beside recipe/.
    beside = os.path.relpath(own.parents[1] / own.name)
    return (
        f"{os.path.relpath(own)} collides with Boulder's own recipe.{own.stem}. Move it out of recipe/, to {beside},"
        f" and import it as {own.stem}: its jobs then keep their folders under work/{own.stem}/. Or move it into"
        f" recipe/mine/, and its jobs run again. The names taken in recipe/ are {', '.join(taken)}."
    )
