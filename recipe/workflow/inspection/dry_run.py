"""Loading configs in a process of their own, to ask what they need. No job runs and nothing is recorded.

A config can change the state of the modules that it imports, so configs that ran apart must be loaded apart.
"""

import json
import os
import pkgutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recipe.base.command_line import run_command
from recipe.base.errors import BoulderError, ConfigError
from recipe.workflow import Job, all_jobs, graph, tk
from recipe.workflow.bookkeeping.choices import watching
from recipe.workflow.choice import chosen_manager
from recipe.workflow.imports import put_setup_first


@dataclass(frozen=True)
class Answer:
    value: Any  # what the question returned, through JSON
    absent: dict[str, str]  # the error for each config that doesn't exist
    printed: str  # by the configs


def ask(
    question: Callable[[], object],
    configs: Sequence[str],
    environment: Mapping[str, str] = os.environ,
    *,
    with_callbacks: bool = False,
) -> Answer:
    """Calls `question`, a module-level function, in a process that has loaded the configs.

    The embedded manager's classes serve where they can, since they give the real one's ids and write no markers.
    """
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "answer")
        request = [str(file), f"{question.__module__}:{question.__name__}", list(configs), with_callbacks]
        # -P keeps the setup off sys.path until it has been checked for packages that would hide Boulder's.
        command = [sys.executable, "-P", "-m", __name__, json.dumps(request)]
        variables = {**environment, "SIS_SAVE_DIGESTS": "False"}
        if with_callbacks:  # The reports that they write must not replace those under output/.
            variables["SIS_OUTPUT_DIR"] = os.path.join(scratch, "output")
        errors = []
        for manager in dict.fromkeys(["embedded", chosen_manager()]):
            variables["SIS_MANAGER"] = manager
            done = subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, capture_output=True)
            printed = (done.stdout + done.stderr).decode(errors="replace")
            reply = json.loads(file.read_text()) if file.exists() else {}
            if "value" in reply:
                return Answer(reply["value"], reply["absent"], printed)
            errors.append(reply.get("error") or done.stderr.decode(errors="replace").strip())
            file.unlink(missing_ok=True)
    raise ConfigError(errors[0] or f"{' '.join(configs)} ended the process while it was loaded")


def _answer(file: str, question: str, configs: list[str], with_callbacks: bool) -> None:
    try:
        with watching():
            absent = _load_embedded(configs, with_callbacks) if chosen_manager() == "embedded" else _load_real(configs)
        reply = {"value": pkgutil.resolve_name(question)(), "absent": absent}
    except BoulderError as error:
        reply = {"error": str(error)}
    Path(file).write_text(json.dumps(reply))


def _load_real(configs: list[str]) -> dict[str, str]:
    from sisyphus.loader import config_manager

    put_setup_first()
    config_manager.load_configs(configs)
    return {}


def _load_embedded(configs: list[str], with_callbacks: bool) -> dict[str, str]:
    from recipe.workflow.embedded.loader import NoSuchConfig, default_config, load_config, prepare_imports

    prepare_imports()
    absent = {}
    for config in configs or [default_config()]:
        try:
            load_config(config)
        except NoSuchConfig as error:
            absent[config] = str(error)
    while _update_jobs() or (with_callbacks and _call_next_callback()):
        pass
    return absent


def _update_jobs() -> bool:
    """Lets jobs ask for further inputs, as far as values are known. Says whether that has made new jobs."""
    jobs = all_jobs()
    for job in jobs:
        if type(job).update is not Job.update and all(map(_is_there, graph.inputs_of(job))):
            job.update()
    return len(all_jobs()) > len(jobs)


def _call_next_callback() -> bool:
    for index, (needed, callback) in enumerate(tk.targets.callbacks):
        if all(map(_is_there, needed)):
            del tk.targets.callbacks[index]
            callback()
            return True
    return False


def _is_there(path: tk.AbstractPath) -> bool:
    return path.available() and os.path.exists(path.get_path())


if __name__ == "__main__":
    sys.exit(run_command(lambda: _answer(*json.loads(sys.argv[1]))))
