"""`boulder plan`: the jobs of a config, and what a manager would do with each."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from recipe.base.errors import ConfigError
from recipe.workflow import Job, tk
from recipe.workflow.bookkeeping.outputs import check_finished_jobs
from recipe.workflow.graph import folder_of, inputs_of, is_finished, jobs_behind, wanted
from recipe.workflow.inspection.dry_run import ask
from recipe.workflow.inspection.states import States
from recipe.workflow.inspection.status import table

_NOT_TO_RUN = ("finished", "skipped", "damaged", "hold")


class PlannedJob(TypedDict):
    id: str
    aliases: list[str]
    state: str


@dataclass(frozen=True)
class Plan:
    jobs: list[PlannedJob]  # each after those that it needs
    notes: list[str]  # what the config printed, and what is wrong with finished jobs or with inputs

    def lines(self) -> list[str]:
        counts = Counter(job["state"] for job in self.jobs)
        to_run = sum(count for state, count in counts.items() if state not in _NOT_TO_RUN)
        total = ", ".join(f"{count} {state}" for state, count in counts.items())
        rows = [(job["state"], job["id"], ", ".join(job["aliases"])) for job in self.jobs]
        return [*table(rows), f"{to_run} of {len(rows)} job(s) would run" + (f": {total}" if total else "")]


def plan_of(configs: Sequence[str]) -> Plan:
    answer = ask(_plan_of_loaded_configs, configs)
    if answer.absent:
        raise ConfigError(next(iter(answer.absent.values())))
    return Plan(answer.value["jobs"], [*answer.printed.splitlines(), *answer.value["notes"]])


def _plan_of_loaded_configs() -> dict[str, Any]:
    paths = wanted().paths
    findings = check_finished_jobs(paths, write_inventories=False)
    damaged = {path.creator for path in findings.lost}
    to_run = set(jobs_behind(paths, stop_at=is_finished))
    states = States()

    def is_ready(path: tk.AbstractPath) -> bool:
        if path.creator and is_finished(path.creator):
            return path not in findings.lost
        return os.path.exists(path.get_path()) and path.available()

    def state_of(job: Job) -> str:
        if job not in to_run:
            return "damaged" if job in damaged else "finished" if is_finished(job) else "skipped"
        state = states.of(folder_of(job)).name if folder_of(job).is_dir() else None
        if state in (None, "stopped") and not all(map(is_ready, inputs_of(job))):
            return "waiting"
        return "hold" if getattr(job, "_sis_held", False) else state or "runnable"

    jobs = [
        PlannedJob(id=job.job_id(), aliases=sorted(job.get_aliases() or ()), state=state_of(job))
        for job in jobs_behind(paths)
    ]
    files = sorted({path.get_path() for job in to_run for path in inputs_of(job) if not path.creator})
    missing = [f"the input {file} does not exist" for file in files if not os.path.exists(file)]
    return {"jobs": jobs, "notes": [*findings.notes, *findings.lost.values(), *missing]}
