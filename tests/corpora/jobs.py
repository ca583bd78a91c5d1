"""Running a job's tasks without a manager."""

from pathlib import Path

from recipe.workflow import tk


def run(job):
    for value in vars(job).values():
        if isinstance(value, tk.Path | tk.Variable) and value.creator is job:
            Path(value.get_path()).parent.mkdir(parents=True, exist_ok=True)
    for task in job.tasks():
        for arguments in task._args:
            getattr(job, task._start)(*(arguments if isinstance(arguments, list | tuple) else [arguments]))
    return job
