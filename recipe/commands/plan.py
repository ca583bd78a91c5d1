"""List a config's jobs, with what is finished and what a manager would run. Nothing is run."""

import argparse
import json
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("configs", metavar="CONFIG", nargs="+", help="as for `sis manager`, such as config/asr.py")
    parser.add_argument("--json", action="store_true", help='print a list of {"id", "aliases", "state"}')


def main(arguments: argparse.Namespace) -> None:
    from recipe.workflow.inspection.plan import plan_of

    plan = plan_of(arguments.configs)
    for note in plan.notes:
        print(note, file=sys.stderr)
    print(json.dumps(plan.jobs, indent=1) if arguments.json else "\n".join(plan.lines()))
