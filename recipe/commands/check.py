"""Check a config and show its layers, without opening its data."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a Python file in RETURNN's style")
    parser.add_argument("overrides", nargs="*", metavar="++KEY VALUE", help="overrides a key of the config")


def main(arguments: argparse.Namespace) -> None:
    from recipe.compat.configs import load_config, parse_overrides
    from recipe.returnn.run.main.overview import overview

    print("\n".join(overview(load_config(arguments.config, parse_overrides(arguments.overrides)))))
