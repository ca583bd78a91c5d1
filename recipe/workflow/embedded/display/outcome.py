"""What the manager says when it ends: the results, or what went wrong and how to go on."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from recipe.base.errors import BoulderError, first_few
from recipe.workflow.embedded import settings as gs
from recipe.workflow.embedded.manager import Manager
from recipe.workflow.embedded.paths import AbstractPath, Variable
from recipe.workflow.embedded.toolkit import targets

_MOST_LISTED = 20
_MOST_LOGS = 3
_LOG_TAIL_BYTES = 8000


def report(manager: Manager, command: str) -> int:
    """Prints the results and the errors, and returns the exit status. `command` runs the manager again."""
    if manager.stopped_by is not None:
        print(f"\nStopped. To go on from here, run: {command}", file=sys.stderr)
        return 128 + manager.stopped_by
    lost = _shortened([f"Error: {message}" for message in manager.lost.values()])
    problems = [*lost, *_failures(manager)] or _obstacles(manager)
    if not (problems or manager.finished or manager.notes):
        print("All jobs are finished already.")
    _print_results(manager)
    if not problems:
        return 0
    sys.stdout.flush()
    if manager.waiting:
        problems.append(f"{len(manager.waiting)} job(s) could not start.")
    print("", *problems, f"To retry, run: {command}", sep="\n", file=sys.stderr)
    return 1


def _print_results(manager: Manager) -> None:
    ready = {Path(gs.OUTPUT_DIR, name): path for name, path in targets.outputs.items()}
    ready = {link: path for link, path in ready.items() if link.exists() and path not in manager.lost}
    if ready:
        print("", *_shortened([f"{link}{_value(path)}" for link, path in ready.items()]), sep="\n")
    for link in ready:
        if f".{link.name}".endswith(".summary.txt"):
            print(f"\n{link.read_text(encoding='utf-8', errors='replace').rstrip()}")


def _value(path: AbstractPath) -> str:
    if isinstance(path, Variable) and not path.pickle:
        with suppress(BoulderError):
            if len(text := repr(path.get())) <= 80:
                return f" = {text}"
    return ""


def _failures(manager: Manager) -> list[str]:
    lines = []
    for index, (job, failure) in enumerate(manager.failures.items()):
        lines.append(f"Error: {job.job_id()}: {failure.cause}")
        if failure.log and failure.log.exists() and index < _MOST_LOGS:
            lines += [f"The end of {os.path.relpath(failure.log)}:", *(f"    {line}" for line in _tail(failure.log))]
    return lines


def _tail(log: Path) -> list[str]:
    with log.open("rb") as stream:
        stream.seek(max(0, log.stat().st_size - _LOG_TAIL_BYTES))
        return stream.read().decode(errors="replace").splitlines()[-gs.PRINT_ERROR_LINES :]


def _obstacles(manager: Manager) -> list[str]:
    """With nothing running and nothing failed, what is still missing will never come."""
    wanted = [
        *(path for job in manager.waiting for path in job._sis_inputs),
        *(path for paths, _ in targets.callbacks for path in paths),
        *targets.outputs.values(),
    ]
    missing = [
        f"Error: {path.get_path()} " + ("was not made by its job" if path.creator else "does not exist")
        for path in dict.fromkeys(wanted)
        if path.creator not in manager.waiting and not (path.available() and os.path.exists(path.get_path()))
    ]
    held = [job for job in manager.waiting if all(path.available() for path in job._sis_inputs)]
    return _shortened(missing + [f"Error: {job.job_id()} is on hold" for job in held])


def _shortened(lines: list[str]) -> list[str]:
    return [first_few(lines, _MOST_LISTED, "\n")] if lines else []
