"""The graph of jobs that the loaded configs have made, under either manager."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from recipe.workflow import Job, gs, tk
from recipe.workflow.choice import chosen_manager

FINISHED_MARKERS = ("finished", "finished.tar.gz")


@dataclass(frozen=True)
class Wanted:
    """What the loaded configs ask for."""

    outputs: dict[str, tk.AbstractPath]  # by their names below output/
    paths: list[tk.AbstractPath]  # the outputs, and what callbacks and reports wait for


def wanted() -> Wanted:
    if chosen_manager() == "embedded":
        outputs = dict(tk.targets.outputs)
        return Wanted(outputs, [*outputs.values(), *(path for needed, _ in tk.targets.callbacks for path in needed)])
    targets = vars(tk)["sis_graph"].targets
    links = (target for target in targets if hasattr(target, "_sis_path"))
    outputs = {os.path.join(gs.ALIAS_AND_OUTPUT_SUBDIR, link.name): link._sis_path for link in links}
    return Wanted(outputs, [path for target in targets for path in target.required_full_list])


def inputs_of(job: Job) -> list[tk.AbstractPath]:
    """The paths and variables that a job waits for before it starts.

    Args:
        job: Any job. Its inputs are the paths among its arguments and attributes, and those of `add_input`.
    """
    return list(job._sis_inputs)


def folder_of(job: Job) -> Path:
    return Path(gs.BASE_DIR, gs.WORK_DIR, job.job_id())


def is_finished(job: Job) -> bool:
    """Only reads the job's markers. Sisyphus's own test may also write one."""
    return any(os.path.exists(folder_of(job) / marker) for marker in FINISHED_MARKERS)


def jobs_behind(paths: Iterable[tk.AbstractPath], stop_at: Callable[[Job], bool] = lambda job: False) -> Iterator[Job]:
    """The jobs that `paths` come from, each after those that it needs. Chains can be too long for recursion."""
    seen: set[Job] = set()
    stack: list[tuple[Job | None, Iterator[tk.AbstractPath]]] = [(None, iter(paths))]
    while stack:
        job, inputs = stack[-1]
        if (path := next(inputs, None)) is None:
            stack.pop()
            if job:
                yield job
        elif path.creator and path.creator not in seen:
            seen.add(path.creator)
            if not stop_at(path.creator):
                stack.append((path.creator, iter(path.creator._sis_inputs)))
