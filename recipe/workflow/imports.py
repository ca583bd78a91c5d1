"""The setup's own config/ and recipe/ come before installed ones, under both managers."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec

from recipe.workflow import gs


def put_setup_first() -> None:
    sys.path.insert(0, gs.BASE_DIR)  # enough for `recipe`, a namespace package
    own = os.path.join(gs.BASE_DIR, "config")
    found = PathFinder.find_spec("config")
    others = list(found.submodule_search_locations or ()) if found else []
    # Python prefers any package with an __init__.py to a folder without one, whatever the order of sys.path.
    if os.path.isdir(own) and own not in others and not os.path.exists(f"{own}.py"):
        spec = ModuleSpec("config", loader=None, is_package=True)
        spec.submodule_search_locations = [own, *others]
        sys.modules["config"] = module_from_spec(spec)
