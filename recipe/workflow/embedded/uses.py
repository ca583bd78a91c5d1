"""Writes down what configs use, and runs nothing. `boulder clean` starts this in a process of its own."""

import json
import sys
from pathlib import Path

from recipe.base.errors import BoulderError
from recipe.workflow.embedded.job import Job, all_jobs
from recipe.workflow.embedded.loader import NoSuchConfig, load_config, prepare_imports
from recipe.workflow.embedded.toolkit import targets


def used_paths(config: str) -> set[str]:
    """The folders of all jobs made so far, and the paths that they and the outputs read."""
    targets.outputs.clear()  # two configs may use one name
    load_config(config)
    while _grow():
        pass
    targets.callbacks.clear()
    paths = [*targets.outputs.values(), *(path for job in all_jobs() for path in job._sis_inputs)]
    return {*map(Job._sis_path, all_jobs()), *(path.get_path() for path in paths if not path.creator)}


def _grow() -> bool:
    """Adds the jobs that depend on values, as far as those are known."""
    known = len(all_jobs())
    for job in all_jobs():
        if type(job).update is not Job.update and all(path.available() for path in job._sis_inputs):
            job.update()
    for index, (needed, callback) in enumerate(targets.callbacks):
        if all(path.available() for path in needed):
            del targets.callbacks[index]
            callback()
            return True
    return len(all_jobs()) > known


def main(answer: str, *configs: str) -> None:
    prepare_imports()
    paths: set[str] = set()
    absent = []
    for config in configs:
        try:
            paths |= used_paths(config)
        except NoSuchConfig:
            absent.append(config)
        except BoulderError as error:
            sys.exit(f"{config}: {error}")
    Path(answer).write_text(json.dumps({"paths": sorted(paths), "absent": absent}))


if __name__ == "__main__":
    main(*sys.argv[1:])
