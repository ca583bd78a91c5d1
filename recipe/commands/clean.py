"""List the job folders that nothing needs, and move them to a trash folder on request."""

import argparse
from contextlib import nullcontext

from recipe.base.errors import BoulderError, first_few


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "configs",
        metavar="CONFIG",
        nargs="*",
        help="of this setup's jobs, keep only what these use; by default all configs and all recorded runs count",
    )
    parser.add_argument("--remove", action="store_true", help="move the folders to work/.trash")
    parser.add_argument("--restore", action="store_true", help="put back all that is in the trash")
    parser.add_argument("--empty-trash", action="store_true", help="delete the trash for good; with --remove, all")


def main(arguments: argparse.Namespace) -> None:
    from recipe.workflow.bookkeeping.lock import manager_lock
    from recipe.workflow.inspection.folders import work_folder

    if arguments.restore and (arguments.remove or arguments.empty_trash or arguments.configs):
        raise BoulderError("--restore takes no other arguments")
    if arguments.empty_trash and arguments.configs and not arguments.remove:
        raise BoulderError("--empty-trash takes configs only together with --remove")
    work_folder()  # before the lock makes one
    with manager_lock() if arguments.remove or arguments.restore or arguments.empty_trash else nullcontext():
        if arguments.restore:
            _restore()
        elif arguments.remove or not arguments.empty_trash:
            _clean(arguments.configs, remove=arguments.remove, for_good=arguments.empty_trash)
        if arguments.empty_trash:
            _empty_trash()


def _clean(configs: list[str], *, remove: bool, for_good: bool) -> None:
    from rich.filesize import decimal

    from recipe.workflow.cleaning import trash
    from recipe.workflow.cleaning.unused import Survey

    survey = Survey(configs)
    sizes = {folder: trash.size_of(folder) for folder in survey.unused()}
    kept = survey.kept_without_a_config()
    for folder in sorted(sizes, key=sizes.__getitem__):
        print(f"{decimal(sizes[folder]):>11}  {folder}")
    total = f"{len(sizes)} folder(s) of {decimal(sum(sizes.values()))}"
    if not sizes:
        print("Every job folder is in use, or may be." if kept else "Every job folder is in use.")
    elif not remove:
        print(f"Nothing needs these {total}. Add --remove to move them to the trash.")
    elif for_good:
        trash.delete(list(sizes))
        print(f"Removed {total} for good.")
    else:
        trash.move_to_trash(list(sizes))
        print(
            f"Removed {total} to {trash.trash_folder()}. --restore puts them back, and --empty-trash frees the space."
        )
    if remove:
        survey.drop_former_needs()
    for reason, folders in kept.items():
        names = first_few([folder.name for folder in folders], 3)
        print(f"Keeping {len(folders)} folder(s) of {decimal(sum(map(trash.size_of, folders)))} ({names}): {reason}.")
    if kept and not configs:
        print("To let go of this setup's other jobs, name the configs to keep.")


def _restore() -> None:
    from recipe.workflow.cleaning import trash

    restored, taken = trash.restore()
    print(f"Restored {len(restored)} folder(s).")
    for folder in taken:
        print(f"{folder} stays in the trash, since its job has a new folder.")


def _empty_trash() -> None:
    from rich.filesize import decimal

    from recipe.workflow.cleaning import trash

    size = trash.size_of(trash.trash_folder())
    trash.empty()
    print(f"Emptied the trash, which held {decimal(size)}.")
