"""A job's id stands for its inputs as they were when the config loaded. Its workers check that they still are."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from recipe.base.errors import DataError, first_few
from recipe.base.files import read_bytes, write_bytes
from recipe.workflow import Job, Task, tk
from recipe.workflow.graph import folder_of, inputs_of
from recipe.workflow.inputs.content import Content

TAINTED_MARKER = "input_changed"  # in the folder of a job that may have read other content than its id stands for
_ADDITIONS = "inputs_added"  # for each task that has begun, the files that came into input folders while it ran
_MOST_FILES_FOR_EVERY_WORKER = 10_000


def verify_before(job: Job, task: Task, task_id: int) -> None:
    """Added files count only when the task first starts, less those that the job's earlier tasks have left."""
    if (folder_of(job) / TAINTED_MARKER).exists():
        raise DataError("an input changed while this job ran, so it needs a fresh folder. Run the manager with -co.")
    contents, additions = _contents(job, task, task_id), _additions_file(job, task)
    has_folders = any(content.is_whole_folder for content in contents)
    changed = _changes(contents, Content.changed_files)
    if has_folders and not (changed or additions.exists()):
        lists = folder_of(job).glob(f"{_ADDITIONS}.*")
        own = {name for file in lists for name in os.fsdecode(read_bytes(file)).split("\0")}
        changed = [name for name in _changes(contents, Content.new_files) if name not in own]
    if changed:
        raise DataError(
            f"an input has changed since the config was loaded: {first_few(changed, 3)}. Run the manager again."
        )
    if has_folders and not additions.exists():
        write_bytes(additions, b"", shared=True)


def verify_after(job: Job, task: Task, task_id: int) -> None:
    """Files that were added are only listed, since a task may leave an index beside what it reads."""
    contents = _contents(job, task, task_id)
    if changed := _changes(contents, Content.changed_files):
        with suppress(OSError):
            (folder_of(job) / TAINTED_MARKER).touch()
        raise DataError(
            f"an input changed while this job ran: {first_few(changed, 3)}. Run the manager again."
            " If the job itself writes there, leave that file out with input_path(..., files=...)."
        )
    if added := _changes(contents, Content.new_files):
        write_bytes(_additions_file(job, task), os.fsencode("\0".join(added)), shared=True)


def _contents(job: Job, task: Task, task_id: int) -> list[Content]:
    # Two paths to one folder are equal even if they count different files, so each argument is searched by itself.
    paths = [*inputs_of(job), *(path for value in job._sis_kwargs.values() for path in tk.extract_paths(value))]
    contents = dict.fromkeys(filter(None, map(Content.of, paths)))
    # Hundreds of workers that each ask for every file of a corpus would swamp a network file system.
    ids = task.task_ids()
    checks_all = task_id in (ids[0], ids[-1])
    return [content for content in contents if checks_all or len(content.names()) <= _MOST_FILES_FOR_EVERY_WORKER]


def _changes(contents: list[Content], find: Callable[[Content], list[str]]) -> list[str]:
    try:
        return [name for content in contents for name in find(content)]
    except DataError as error:
        return [str(error)]


def _additions_file(job: Job, task: Task) -> Path:
    return folder_of(job) / f"{_ADDITIONS}.{task.name()}"
