"""Show each job's state, folder and progress."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("part", metavar="TEXT", nargs="?", default="", help="only jobs with this in an alias or id")


def main(arguments: argparse.Namespace) -> None:
    from recipe.workflow.inspection.status import status_lines

    print("\n".join(status_lines(arguments.part)))
