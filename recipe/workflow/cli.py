"""The `sis` command: hands over to the real Sisyphus, or runs the embedded manager."""

import io
import logging
import sys
from contextlib import ExitStack

from recipe.base.command_line import run_command
from recipe.base.errors import BoulderError
from recipe.base.garbage_collection import make_full_collections_rare
from recipe.workflow import Job, gs
from recipe.workflow.bookkeeping.lock import manager_lock
from recipe.workflow.choice import chosen_manager
from recipe.workflow.graph import wanted
from recipe.workflow.imports import put_setup_first


def main() -> int:
    if chosen_manager() == "embedded":
        from recipe.workflow.embedded.cli import main as embedded

        return embedded()
    if status := run_command(_hand_over):
        return status
    # Sisyphus's worker ends with 0 whatever happened, but Slurm stops a task's other nodes only after a failure.
    marker = getattr(getattr(gs, "active_engine", None), "finished_marker", None)
    return int(marker is not None and not marker.exists())


def _hand_over() -> None:
    from sisyphus.__main__ import main as sisyphus

    put_setup_first()
    command = next((word for word in sys.argv[1:] if word in ("manager", "m", "console", "c", "worker")), None)
    if command not in ("manager", "m"):
        sisyphus()
        return
    if not {"-i", "--interactive", "--ui"} & set(sys.argv):
        after_command = sys.argv.index(command) + 1
        sys.argv[after_command:after_command] = ["-r", "-cio"] if "-co" in sys.argv else ["-r", "-cio", "-io"]
        # No flag settles the question that comes when all is finished; "u" refreshes the links.
        sys.stdin = io.StringIO("u\n")
    with manager_lock(), ExitStack() as stack:
        errors = _add_bookkeeping(stack)
        sisyphus()
    if errors:
        raise BoulderError("\n".join(errors))


def _add_bookkeeping(stack: ExitStack) -> list[str]:
    """Has the real Sisyphus keep the embedded manager's records. It has no hook after loading, so we wrap that call.

    Sisyphus swallows whatever is raised in it. So errors go into the list that this returns, and then stop it.
    """
    from sisyphus.loader import config_manager

    from recipe.workflow.bookkeeping.choices import watching
    from recipe.workflow.bookkeeping.outputs import check_finished_jobs, write_inventory
    from recipe.workflow.bookkeeping.runs import recording

    load_configs, users_hook = config_manager.load_configs, gs.on_job_finished

    errors: list[str] = []

    def load_and_check(configs: list[str] | None = None) -> None:
        make_full_collections_rare()
        with watching():
            load_configs(configs)
        try:
            stack.enter_context(recording(configs or []))
        except BoulderError as error:
            errors.append(str(error))
        findings = check_finished_jobs(wanted().paths)
        for note in findings.notes:
            logging.warning(note)
        errors.extend(findings.lost.values())  # Sisyphus can't hold back only the jobs that need these paths.
        if errors:
            raise SystemExit

    def on_job_finished(job: Job) -> None:
        users_hook(job)
        write_inventory(job)

    config_manager.load_configs, gs.on_job_finished = load_and_check, on_job_finished
    return errors
