"""Which manager serves: the real Sisyphus where it is importable, unless SIS_MANAGER says otherwise."""

import os
from functools import cache
from importlib.util import find_spec

# Imported before settings.py puts the setup on sys.path, where a user's recipe/base/ would take its place.
import recipe.base.errors  # noqa: F401


@cache
def chosen_manager() -> str:
    # This runs while `sis` is still being imported, where only SystemExit ends without a traceback.
    wanted = os.environ.get("SIS_MANAGER", "")
    if wanted not in ("", "embedded", "sisyphus"):
        raise SystemExit(f"Error: SIS_MANAGER is {wanted!r}, but must be 'embedded' or 'sisyphus'")
    if wanted != "embedded" and _sisyphus_is_importable():
        return "sisyphus"
    if wanted == "sisyphus":
        raise SystemExit(
            "Error: SIS_MANAGER is 'sisyphus', but Sisyphus cannot be imported. "
            "Put a checkout of https://github.com/rwth-i6/sisyphus on PYTHONPATH."
        )
    return "embedded"


def _sisyphus_is_importable() -> bool:
    """An unrelated package on PyPI has the same name, so look for one of Sisyphus's own modules."""
    spec = find_spec("sisyphus")
    folders = spec.submodule_search_locations if spec else None
    return any(os.path.isfile(os.path.join(folder, "job_path.py")) for folder in folders or ())
