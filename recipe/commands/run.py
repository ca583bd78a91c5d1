"""Train, evaluate, forward or search, as a config's task says."""

import argparse
from functools import partial

from recipe.commands.check import add_arguments as add_config_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument(
        "--profile", action="store_true", help="show the time by layer for a few batches, in place of the task"
    )


def main(arguments: argparse.Namespace) -> None:
    from recipe.compat.configs import load_config, parse_overrides
    from recipe.returnn.run.main import run

    load = partial(load_config, overrides=parse_overrides(arguments.overrides))
    run(arguments.config, load, profile=arguments.profile)
