"""What the loaded configs need of work folders, this setup's and others'."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import ModuleType

from recipe.workflow import Job, all_jobs, graph, gs, tk
from recipe.workflow.bookkeeping import choices
from recipe.workflow.bookkeeping.lock import LOCK_NAME
from recipe.workflow.inputs.content import Content

_ABSOLUTE_PATH = re.compile(r"""(?:^|[\s"'=:,])(/[^\s"',\0]+)""")


def present_needs() -> dict[Path, set[str]]:
    """For each work folder, the job ids and the paths within it that are needed. This setup's is always among them."""
    own = real_work_folder()
    needs = defaultdict(set, {own: {job.job_id() for job in all_jobs()}})
    work_folder_at = cache(lambda folder: folder == own or os.path.exists(folder / LOCK_NAME))
    for path in map(Path, map(os.path.realpath, set(_read_paths()))):
        for work in filter(work_folder_at, path.parents):
            needs[work].add(str(path.relative_to(work)))
    return needs


def present_links() -> set[str]:
    aliases = (f"alias/{alias}" for job in all_jobs() for alias in job.get_aliases() or ())
    return {*aliases, *(f"output/{name}" for name in graph.wanted().outputs)}


def real_work_folder() -> Path:
    return Path(gs.BASE_DIR, gs.WORK_DIR).resolve()


def _read_paths() -> Iterator[str]:
    """All that may lie in a job's folder without being the output of a loaded job."""
    jobs = all_jobs()
    paths = [*graph.wanted().paths, *(path for job in jobs for path in graph.inputs_of(job))]
    yield from (path.get_path() for path in paths if not path.creator)
    for content in set(filter(None, map(Content.of, paths))):
        yield from (name.rpartition("/")[0] for name in content.names() if name[:1] == "/")  # a manifest's audio
    yield from (name for name in choices.noted if name[0] == "/")
    folders = (os.path.join(gs.BASE_DIR, gs.WORK_DIR, job.job_id()) for job in jobs)
    yield from filter(os.path.islink, folders)  # imported from another setup
    # A checkpoint to load is often given as text, and not as a tk.Path.
    for text in set(_texts_with_a_slash(job._sis_kwargs for job in jobs)):
        yield from _ABSOLUTE_PATH.findall(text)
        if text[0] == "/" and "\0" not in text:  # It may have spaces.
            yield text


def _texts_with_a_slash(values: Iterable[object]) -> Iterator[str]:
    pending, seen = list(values), set()
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            if "/" in value:
                yield value
        elif isinstance(value, int | float | None | Job | tk.AbstractPath | ModuleType | type) or id(value) in seen:
            continue
        elif isinstance(value, os.PathLike):
            yield str(value)
        else:
            seen.add(id(value))
            if isinstance(value, list | tuple | set | frozenset):
                pending += value
            else:
                pending += (value if isinstance(value, dict) else getattr(value, "__dict__", {})).values()
