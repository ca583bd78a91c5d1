"""A job's id stands for its inputs as they were when the config loaded. Its workers check that they still are."""

from contextlib import suppress

from recipe.base.errors import DataError
from recipe.workflow import Job, Task, tk
from recipe.workflow.graph import folder_of, inputs_of
from recipe.workflow.inputs.content import Content

TAINTED_MARKER = "input_changed"  # in the folder of a job that may have read other content than its id stands for
_MOST_FILES_FOR_EVERY_WORKER = 10_000


def verify_before(job: Job, task: Task, task_id: int) -> None:
    if (folder_of(job) / TAINTED_MARKER).exists():
        raise DataError("an input changed while this job ran, so it needs a fresh folder. Run the manager with -co.")
    if change := _first_change(job, task, task_id, count_new_files=True):
        raise DataError(f"an input has changed since the config was loaded: {change}. Run the manager again.")


def verify_after(job: Job, task: Task, task_id: int) -> None:
    """Files that were added don't count here, since a task may leave an index beside what it reads."""
    if change := _first_change(job, task, task_id, count_new_files=False):
        with suppress(OSError):
            (folder_of(job) / TAINTED_MARKER).touch()
        raise DataError(f"an input changed while this job ran: {change}. Run the manager again.")


def _first_change(job: Job, task: Task, task_id: int, *, count_new_files: bool) -> str:
    # Two paths to one folder are equal even if they count different files, so each argument is searched by itself.
    paths = [*inputs_of(job), *(path for value in job._sis_kwargs.values() for path in tk.extract_paths(value))]
    ids = task.task_ids()
    for content in dict.fromkeys(filter(None, map(Content.of, paths))):
        # Hundreds of workers that each ask for every file of a corpus would swamp a network file system.
        if task_id not in (ids[0], ids[-1]) and len(content.names()) > _MOST_FILES_FOR_EVERY_WORKER:
            continue
        try:
            if change := content.changes(count_new_files=count_new_files):
                return change
        except DataError as error:
            return str(error)
    return ""
