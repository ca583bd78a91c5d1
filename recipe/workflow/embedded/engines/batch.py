"""The batch script of a task, and what its log says afterwards about time and memory limits."""

import glob
import math
import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recipe.base.files import write_bytes
from recipe.workflow.embedded import settings as gs
from recipe.workflow.embedded.folders import Run
from recipe.workflow.scheduling import slurm
from recipe.workflow.scheduling.machine import task_environment
from recipe.workflow.scheduling.requirements import in_numbers, warning_seconds
from recipe.workflow.scheduling.sbatch_options import megabytes, merged, srun_options

# The log is the record, since Slurm forgets a job within minutes and not every cluster has an accounting database.
_SCRIPT = """\
#!/bin/bash
echo "Granted {time} hours and {mem} GB"
{srun} --output={log}"$SLURM_ARRAY_TASK_ID" {worker} "$SLURM_ARRAY_TASK_ID"
status=$?
{afterwards}echo "Ended with status $status after $SECONDS s"
exit $status
"""
# The first node marks the task as finished, which holds only if the others end well too.
_AFTER_SEVERAL_NODES = '[ $status = 0 ] || rm -f {finished}"$SLURM_ARRAY_TASK_ID"\n'
_GRANTED = re.compile(r"^Granted ([\d.e+-]+) hours and ([\d.e+-]+) GB", re.MULTILINE)
_ENDED = re.compile(r"^Ended with status (\d+) after (\d+) s", re.MULTILINE)
_OUT_OF_MEMORY = re.compile("oom.kill|Out Of Memory|Exceeded (job|step) memory limit")
_KILLED_BY_SLURM = re.compile("CANCELLED|Terminating|step aborted")
_SIGNAL_EARLINESS_SECONDS = 60  # as sbatch's manual allows for --signal
_KILLED = 137


@dataclass(frozen=True)
class Attempt:
    granted: dict[str, float]  # time and mem
    limit: str | None  # "time" or "mem", if it hit that limit
    status: int | None


def name(run: Run) -> str:
    return slurm.job_name(run.job.job_id(), run.task.name())


def sbatch_command(runs: list[Run]) -> list[str]:
    """Writes the script for runs that differ only in their ids, and gives the command that submits them."""
    run, rqmt = runs[0], runs[0].rqmt
    nodes = rqmt.get("multi_node_slots") or 1
    script = Path(run.job._sis_file(f"engine/{run.task.name()}.sh"))
    write_bytes(script, os.fsencode(_script(run, nodes)))
    gpus = ":".join(filter(None, ["gpu", rqmt["gpu_name"], str(rqmt["gpu"])]))
    own = [
        f"--cpus-per-task={rqmt['cpu']}",
        f"--mem={megabytes(rqmt['mem'])}",
        f"--time={math.ceil(round(rqmt['time'] * 60, 6))}",
        f"--ntasks={nodes}",
        f"--nodes={nodes}",
        *([f"--gres={gpus}"] if rqmt["gpu"] else []),
    ]
    return [
        "sbatch",
        *merged(own, rqmt),
        # Last, since the manager relies on them.
        "--parsable",
        "--export=ALL",
        f"--job-name={name(run)}",
        f"--array={','.join(str(each.task_id) for each in runs)}",
        f"--chdir={gs.BASE_DIR}",
        f"--output={slurm.pattern(str(script.parent))}/%x.%A.%a.batch",
        str(script),
    ]


def log_of(run: Run, slurm_id: str) -> Path:
    return Path(run.job._sis_file(f"engine/{name(run)}.{slurm_id}.{run.task_id}.batch"))


def read_attempt(log: Path) -> Attempt | None:
    text = ""
    with suppress(OSError):
        text = log.read_text(errors="replace")
    if not (granted := _GRANTED.search(text)):
        return None
    time, mem = map(float, granted.groups())
    status, seconds = map(int, ended.groups()) if (ended := _ENDED.search(text)) else (None, 0)
    warned = status and seconds >= time * 3600 - warning_seconds(time) - _SIGNAL_EARLINESS_SECONDS
    limit = None
    if _OUT_OF_MEMORY.search(text):
        limit = "mem"
    elif "DUE TO TIME LIMIT" in text or (warned and status != 1):
        limit = "time"
    elif status == _KILLED and not _KILLED_BY_SLURM.search(text):  # so by the kernel, for want of memory
        limit = "mem"
    return Attempt({"time": time, "mem": mem}, limit, status)


def raised_rqmt(run: Run) -> dict[str, Any]:
    """The task's requirements, with twice as much of what its earlier attempts ran out of, up to a bound."""
    asked = in_numbers(run.task.rqmt())
    raised = dict(asked)
    logs = glob.glob(glob.escape(str(log_of(run, "\0"))).replace("\0", "*")) if run.has("log") else []
    for attempt in filter(None, map(read_attempt, map(Path, logs))):
        for key, granted in attempt.granted.items() if attempt.limit else ():
            needed = granted * 2 if key == attempt.limit else granted
            raised[key] = max(raised[key], min(needed, asked[key] * 2**gs.MAX_SUBMIT_RETRIES))
    return raised


def _script(run: Run, nodes: int) -> str:
    srun = ["srun", *srun_options(run.rqmt), "--open-mode=append"]
    variables = [f"{variable}={value}" for variable, value in task_environment(run.rqmt["cpu"]).items()]
    log, finished = (run.job._sis_file(f"{kind}.{run.task.name()}.") for kind in ("log", "finished"))
    return _SCRIPT.format(
        time=run.rqmt["time"],
        mem=run.rqmt["mem"],
        srun=shlex.join([*srun, "--label"] if nodes > 1 else srun),
        log=shlex.quote(slurm.pattern(log)),
        worker=shlex.join(["env", *variables, *run.command()]),
        afterwards=_AFTER_SEVERAL_NODES.format(finished=shlex.quote(finished)) if nodes > 1 else "",
    )
