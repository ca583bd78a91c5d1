"""The `boulder` command."""

import argparse
import io
import signal
import sys
from collections.abc import Sequence

from recipe.returnn.errors import BoulderError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="boulder", description="Speech and sequence experiments.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    run = commands.add_parser("run", help="train, evaluate, forward or search, as a config's task says")
    run.add_argument("config", help="a Python file in RETURNN's style")
    run.set_defaults(command=_run)
    diff = commands.add_parser("diff", help="say why two jobs have different ids")
    diff.add_argument("first", metavar="JOB_A", help="a job's folder, alias, id or part of an id; or a config file")
    diff.add_argument("second", metavar="JOB_B", help="another of the same")
    diff.set_defaults(command=_diff)
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A tag must not end a training whose locale is ASCII.
    try:
        arguments.command(arguments)
    except BoulderError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0


def _run(arguments: argparse.Namespace) -> None:
    from recipe.returnn.run import run  # Here, so that each command loads only what it uses.

    run(arguments.config)


def _diff(arguments: argparse.Namespace) -> None:
    from recipe.inspection.diff import explain

    print("\n".join(explain(arguments.first, arguments.second)))


if __name__ == "__main__":
    sys.exit(main())
