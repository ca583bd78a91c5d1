"""The `sis` command: hands over to the real Sisyphus, or runs the embedded manager."""

import io
import sys

from recipe.base.command_line import run_command
from recipe.workflow import gs
from recipe.workflow.bookkeeping.lock import manager_lock
from recipe.workflow.bookkeeping.runs import record_runs
from recipe.workflow.choice import chosen_manager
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
    with manager_lock():
        # A config is a dotted name or a file, which no option's value is but that of --fs.
        record_runs(word for word in sys.argv[1:] if "." in word and not word.startswith(("-", "/", ".")))
        sisyphus()
