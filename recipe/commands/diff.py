"""Say why two jobs have different ids."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="JOB_A", help="a job's folder, alias, id or part of an id; or a config file")
    parser.add_argument("second", metavar="JOB_B", help="another of the same")


def main(arguments: argparse.Namespace) -> None:
    from recipe.inspection.diff import explain

    print("\n".join(explain(arguments.first, arguments.second)))
