"""Print the folder to give i6_core's jobs as returnn_root."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command takes none."""


def main(arguments: argparse.Namespace) -> None:
    from recipe.compat.root import FOLDER

    print(FOLDER)
