"""The embedded manager under Sisyphus's module names, as far as i6_core and i6_experiments.common import them."""

import os
import sys
from types import ModuleType
from typing import NoReturn

from recipe.base.errors import BoulderError
from recipe.workflow.embedded import delayed, hashing, job, paths, task
from recipe.workflow.embedded import settings as gs
from recipe.workflow.embedded import toolkit as tk


def offer_sisyphus() -> None:
    """Makes `import sisyphus` and its submodules give the embedded manager."""
    submodules = {
        "delayed_ops": delayed,
        "global_settings": gs,
        "hash": hashing,
        "http_server": _module("sisyphus.http_server", object_to_html=_object_to_html),
        "job": job,
        "job_path": paths,
        "task": task,
        "toolkit": tk,
        "tools": _module(
            "sisyphus.tools", extract_paths=paths.extract_paths, sis_hash=hashing.short_hash, try_get=delayed.try_get
        ),
    }
    names = {"Job": job.Job, "Task": task.Task, "Path": paths.Path, "tk": tk, "gs": gs, "setup_path": tk.setup_path}
    # No such folder exists, so no other submodule is found. i6_experiments writes its parent into configs' sys.path.
    folder = os.path.join(gs.BASE_DIR, "<embedded manager>")
    sys.modules["sisyphus"] = _module("sisyphus", **names, **submodules, __all__=list(names), __path__=[folder])
    sys.modules.update({f"sisyphus.{name}": module for name, module in submodules.items()})


def _module(name: str, /, **contents: object) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(contents)
    return module


def _object_to_html(value: object) -> NoReturn:
    raise BoulderError("object_to_html is a part of the web interface, which needs the real Sisyphus")
