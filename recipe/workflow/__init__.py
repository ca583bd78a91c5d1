"""Sisyphus's job API. Jobs import it from here, and so run under the real Sisyphus and the embedded manager alike.

embedded/      the manager that serves where Sisyphus is not installed
inputs/        files that count in job ids by their content
scheduling/    requirements, this machine and Slurm
bookkeeping/   locks, log headers, progress, and the records of runs and outputs
inspection/    `boulder plan`, `status` and `logs`
cleaning/      `boulder clean`
"""

from typing import TYPE_CHECKING

from recipe.workflow.choice import chosen_manager

if TYPE_CHECKING or chosen_manager() == "embedded":
    from recipe.workflow.embedded import settings as gs
    from recipe.workflow.embedded import toolkit as tk
    from recipe.workflow.embedded.delayed import DelayedBase
    from recipe.workflow.embedded.hashing import sis_hash_helper
    from recipe.workflow.embedded.job import Job
    from recipe.workflow.embedded.job import all_jobs as all_jobs
    from recipe.workflow.embedded.task import Task
else:
    from sisyphus import Job, Task, gs, tk
    from sisyphus.delayed_ops import DelayedBase
    from sisyphus.hash import sis_hash_helper
    from sisyphus.job import created_jobs

    def all_jobs() -> list[Job]:
        return list(created_jobs.values())


from recipe.workflow.graph import inputs_of
from recipe.workflow.inputs.content import input_path
from recipe.workflow.inputs.digests import file_digests
from recipe.workflow.scheduling.requirements import default_device, on_cluster

__all__ = [
    "DelayedBase",
    "Job",
    "Task",
    "default_device",
    "file_digests",
    "gs",
    "input_path",
    "inputs_of",
    "on_cluster",
    "sis_hash_helper",
    "tk",
]
