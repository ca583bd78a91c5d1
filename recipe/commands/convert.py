"""Convert a checkpoint to RETURNN's TensorFlow format, or from it."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="a checkpoint of either format")
    parser.add_argument("target", help="a name that ends in .h5 for Boulder's format, or else RETURNN's prefix")


def main(arguments: argparse.Namespace) -> None:
    from recipe.compat.tf_checkpoints import convert_checkpoint
    from recipe.returnn.run.runtime import prepare_environment

    prepare_environment()
    print(f"Wrote {convert_checkpoint(arguments.source, arguments.target)}")
