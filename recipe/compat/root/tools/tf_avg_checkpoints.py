"""Averages the parameters of checkpoints, and writes the result in RETURNN's format."""

import argparse
import os

from recipe.compat.root import run_tool
from recipe.compat.tf_checkpoints import write_variables
from recipe.returnn.checkpoints.checkpoint import average_checkpoints


def main(arguments: argparse.Namespace) -> None:
    prefixes = [arguments.prefix + name.strip() for name in arguments.checkpoints.split(",") if name.strip()]
    # An epoch may exist in both formats, and these spell some parameters differently.
    paths = [f"{prefix}.index" if os.path.exists(f"{prefix}.index") else prefix for prefix in prefixes]
    index = write_variables(arguments.output_path, average_checkpoints(paths).params)
    print(f"Wrote {index}: the average of {len(paths)} checkpoints")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoints", required=True, help="their names, joined by commas")
    parser.add_argument("--prefix", default="", help="goes before each name, such as models/epoch.")
    parser.add_argument("--output_path", required=True, help="the result, without .index")
    run_tool(parser, main)
