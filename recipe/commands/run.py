"""Train, evaluate, forward or search, as a config's task says."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a Python file in RETURNN's style")


def main(arguments: argparse.Namespace) -> None:
    from recipe.returnn.run import run

    run(arguments.config)
