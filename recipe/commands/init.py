"""Make a setup folder, with settings and example experiments."""

import argparse
import shlex
from pathlib import Path

from recipe.base.errors import BoulderError
from recipe.base.files import writing

_CHECKOUT = Path(__file__).resolve().parents[2]
_IN_WHEEL = Path(__file__).with_name("template")  # where the build puts the checkout's config/ and settings.py
_GITIGNORE = "__pycache__/\n/alias/\n/log/\n/output/\n/work/\n"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="made if it is missing; no file in it is replaced")


def main(arguments: argparse.Namespace) -> None:
    source = _IN_WHEEL if _IN_WHEEL.is_dir() else _CHECKOUT
    templates = [source / "settings.py", *sorted((source / "config").rglob("*.py"))]
    files = {arguments.folder / file.relative_to(source): file.read_bytes() for file in templates}
    for file, content in files.items():
        if file.is_symlink() or (file.exists() and not (file.is_file() and file.read_bytes() == content)):
            raise BoulderError(f"{file} exists already, and is left as it is. Choose another folder.")
    if not (arguments.folder / ".gitignore").exists():
        files[arguments.folder / ".gitignore"] = _GITIGNORE.encode()
    for file, content in files.items():
        with writing(file):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
    with writing(arguments.folder / "recipe"):
        (arguments.folder / "recipe" / "mine").mkdir(parents=True, exist_ok=True)
    print("Experiments are in config/, and jobs of your own go into recipe/mine/. To run the main experiment:")
    print(f"    cd {shlex.quote(str(arguments.folder))} && sis manager config/asr.py")
