"""Print a job's logs."""

import argparse
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="a job's folder, alias, id or part of an id")
    parser.add_argument("-f", "--follow", action="store_true", help="go on printing until the job ends")


def main(arguments: argparse.Namespace) -> None:
    from recipe.workflow.inspection.folders import find_job
    from recipe.workflow.inspection.logs import print_logs

    print_logs(find_job(arguments.name), sys.stdout.buffer, follow=arguments.follow)
