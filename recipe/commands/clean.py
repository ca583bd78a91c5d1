"""List the work folders that no config uses, and remove them on request."""

import argparse
from contextlib import nullcontext


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "configs",
        metavar="CONFIG",
        nargs="*",
        help="keep only what these use; by default all under config/ count, and all that have run here",
    )
    parser.add_argument("--remove", action="store_true", help="remove the folders, for good")


def main(arguments: argparse.Namespace) -> None:
    from rich.filesize import decimal

    from recipe.workflow.bookkeeping.lock import manager_lock
    from recipe.workflow.inspection.folders import work_folder
    from recipe.workflow.inspection.unused import remove, size_of, unused_folders

    work_folder()  # before the lock makes one
    with manager_lock() if arguments.remove else nullcontext():
        sizes = {folder: size_of(folder) for folder in unused_folders(arguments.configs)}
        for folder in sorted(sizes, key=sizes.__getitem__):
            print(f"{decimal(sizes[folder]):>11}  {folder}")
        total = f"{len(sizes)} folder(s) of {decimal(sum(sizes.values()))}"
        if not sizes:
            print("Every job folder is in use.")
        elif arguments.remove:
            remove(sizes)
            print(f"Removed {total}.")
        else:
            print(f"No config uses these {total}. Add --remove to remove them.")
