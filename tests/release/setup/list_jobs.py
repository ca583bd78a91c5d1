"""Loads the config that is named, and lists its jobs, aliases and outputs in listing.txt. --attributes adds each `out_*`."""

import gc
import importlib
import os
import sys
from collections.abc import Mapping

from recipe.workflow import Job, tk

lines = set()
register_output = tk.register_output


def list_output(name, path, *args, **kwargs):
    lines.add(f"output {name} -> {os.path.relpath(path.get_path(), 'work')}")
    return register_output(name, path, *args, **kwargs)


def list_attribute(job, name, value):
    if isinstance(value, Mapping):
        for key, item in value.items():
            list_attribute(job, f"{name}[{key!r}]", item)
    elif hasattr(value, "get_path"):
        file = os.path.relpath(value.get_path(), f"work/{job.job_id()}")
        lines.add(f"attribute {type(job).__name__}.{name} -> {file}")


tk.register_output = list_output
config = importlib.import_module(f"config.{sys.argv[1]}")
assert config.__file__.startswith(os.getcwd()), config.__file__
config.py()
for job in [each for each in gc.get_objects() if issubclass(type(each), Job)]:
    lines.add(f"job {job.job_id()}")
    lines.update(f"alias {alias} -> {job.job_id()}" for alias in job.get_aliases() or ())
    if "--attributes" in sys.argv:
        for name in dir(job):
            if name.startswith("out_"):
                list_attribute(job, name, getattr(job, name))
with open("listing.txt", "w", encoding="utf-8") as file:
    file.writelines(f"{line}\n" for line in sorted(lines))
