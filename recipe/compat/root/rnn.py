"""Runs a config's task as `boulder run` does. A training also saves its checkpoints in RETURNN's format."""

import argparse
from functools import partial

from recipe.compat.configs import load_config, parse_overrides
from recipe.compat.root import AS_OLD_CONFIG, run_tool
from recipe.returnn.run.main import run


def main(arguments: argparse.Namespace) -> None:
    overrides = AS_OLD_CONFIG | {"save_returnn_checkpoints": True} | parse_overrides(arguments.overrides)
    run(arguments.config, partial(load_config, overrides=overrides))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*", metavar="++KEY VALUE", help="takes the place of the config's value")
    run_tool(parser, main)
