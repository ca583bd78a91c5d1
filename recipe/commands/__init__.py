"""The `boulder` command.

Each subcommand is a module with `add_arguments(parser)` and `main(arguments)`. `main` imports what it needs, so that
the others start quickly.
"""

import argparse
import importlib
import pkgutil
from collections.abc import Sequence

from recipe.base.command_line import run_command


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    return run_command(lambda: arguments.command(arguments))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="boulder", description="Speech and sequence experiments.")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in (module.name for module in pkgutil.iter_modules(__path__) if module.name != "__main__"):
        module = importlib.import_module(f"{__name__}.{name}")
        subparser = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(subparser)
        subparser.set_defaults(command=module.main)
    return parser
