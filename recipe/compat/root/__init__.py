"""The folder that `boulder root` prints. It has the scripts that i6_core's jobs look for in a checkout of RETURNN.

They run on Boulder's Python. This module holds what they share.
"""

import argparse
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NoReturn

from recipe.base.command_line import run_command
from recipe.base.errors import BoulderError, ConfigError
from recipe.base.files import read_text
from recipe.compat.configs.load import run_source
from recipe.returnn.data.common_options import DatasetOptions
from recipe.returnn.data.options import parse_dataset
from recipe.returnn.run.runtime import prepare_environment

FOLDER = Path(__file__).resolve().parent
# A config that reaches these scripts was written for RETURNN, whether or not it shows that by an old key.
AS_OLD_CONFIG = {"use_tensorflow": True}


def run_tool(parser: argparse.ArgumentParser, main: Callable[[argparse.Namespace], None]) -> NoReturn:
    """Calls `main` with the command line's arguments, and exits. An argument that `parser` lacks is refused by name."""

    def command() -> None:
        parser.allow_abbrev = False
        arguments, unknown = parser.parse_known_args()
        if unknown:
            names = [word.partition("=")[0] for word in unknown if word.startswith("--")] or unknown
            raise BoulderError(f"Boulder's {parser.prog} does not support {', '.join(names)}")
        prepare_environment()
        main(arguments)

    sys.exit(run_command(command))


def config_dataset(path: str, key: str = "train") -> DatasetOptions:
    """The dataset that a config file has under `key`. The file needs no network."""
    dataset = run_source(read_text(path), os.path.abspath(path), path, AS_OLD_CONFIG).get(key)
    if not isinstance(dataset, Mapping):
        raise ConfigError(f"{path}: it needs a dataset as its key {key}")
    return parse_dataset(dataset, f"{path}: {key}")
