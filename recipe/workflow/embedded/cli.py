"""The embedded manager's command line."""

import argparse
import os
import shlex

from recipe.base.command_line import run_command
from recipe.workflow.embedded.loader import default_config, load_configs, prepare_imports


def main() -> int:
    options = _parser().parse_args()

    def command() -> int:
        prepare_imports()
        return options.action(options)

    return run_command(command)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sis",
        description="Runs the jobs of an experiment. The console and further options need the real Sisyphus.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    manager = commands.add_parser("manager", aliases=["m"], help="run all jobs that the configs' outputs need")
    manager.set_defaults(action=_manage)
    manager.add_argument("configs", nargs="*", metavar="CONFIG", help="such as config/asr.py, or 'config.asr.main(3)'")
    manager.add_argument("-r", action="store_true", help="start without asking, as this manager always does")
    failed = manager.add_mutually_exclusive_group()
    failed.add_argument("-co", dest="clear_failed", action="store_true", help="start failed jobs in a fresh folder")
    failed.add_argument("-io", dest="leave_failed", action="store_true", help="do not retry failed jobs")
    manager.add_argument(
        "-cio",
        dest="clear_interrupted",
        action="store_true",
        help="start interrupted jobs that cannot resume in a fresh folder, even if earlier tasks have finished",
    )

    worker = commands.add_parser("worker", help="run one task of a job in this process")
    worker.set_defaults(action=_work)
    worker.add_argument("folder", metavar="JOB_FOLDER")
    worker.add_argument("task", metavar="TASK")
    worker.add_argument("task_id", metavar="ID", type=int, nargs="?", default=1)
    return parser


# Each command imports its own part, since a worker starts once for every task.


def _work(options: argparse.Namespace) -> int:
    from recipe.workflow.embedded.worker import work

    return work(options.folder, options.task, options.task_id)


def _manage(options: argparse.Namespace) -> int:
    from recipe.workflow.bookkeeping.choices import watching
    from recipe.workflow.bookkeeping.lock import manager_lock
    from recipe.workflow.bookkeeping.runs import recording
    from recipe.workflow.embedded.display import open_display, outcome
    from recipe.workflow.embedded.engines import Engines
    from recipe.workflow.embedded.manager import Manager, RetryPolicy

    policy = RetryPolicy(options.clear_failed, options.leave_failed, options.clear_interrupted)
    with manager_lock():
        configs = options.configs or [default_config()]
        with watching():
            load_configs(configs)
        with recording(configs) as record, open_display() as display:
            manager = Manager(Engines(display), display, policy)
            manager.run()
    return outcome.report(manager, _command_to_repeat(options.configs, record.variables))


def _command_to_repeat(configs: list[str], variables: dict[str, str]) -> str:
    """The manager's command with the variables that chose the experiment, which may have been set for it alone."""
    launcher = os.environ.get("BOULDER_LAUNCHER", "sis")
    launchers_own = os.path.join(os.path.dirname(os.path.realpath(launcher)), "settings.py")
    words = [f"{name}={shlex.quote(value)}" for name, value in variables.items() if value != launchers_own]
    return " ".join([*words, shlex.join([launcher, "manager", *configs])])
