"""work/.trash/, with a batch for each removal: the job folders under their ids, and a list of them and their links."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from recipe.base.errors import DataError, Problems
from recipe.base.files import read_text, reason, write_text
from recipe.workflow import gs
from recipe.workflow.inspection.folders import TRASH_NAME, job_id, links_below

_CONTENTS = "contents.json"
_VERSION = 1


def trash_folder() -> Path:
    return Path(gs.WORK_DIR, TRASH_NAME)


def size_of(folder: Path) -> int:
    """In bytes, without what links lead to."""
    if folder.is_symlink():
        return 0
    return sum(os.lstat(os.path.join(top, name)).st_size for top, _, names in os.walk(folder) for name in names)


def move_to_trash(folders: Sequence[Path]) -> None:
    """The links under alias/ and output/ that led into the folders go too."""
    with _changing(trash_folder(), "written"):
        trash_folder().mkdir(exist_ok=True)
        batch = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=trash_folder()))
        shutil.copymode(trash_folder(), batch)
    links = _links_into(folders)
    targets = {str(link.absolute()): os.readlink(link) for link in links}
    # Written first, so that an interrupted removal can be restored.
    contents = {"version": _VERSION, "folders": list(map(job_id, folders)), "links": targets}
    write_text(batch / _CONTENTS, json.dumps(contents), checksum=True)
    problems = Problems()
    for folder in folders:
        with problems, _changing(folder, "moved to the trash"):
            (batch / job_id(folder)).parent.mkdir(parents=True, exist_ok=True)
            folder.rename(batch / job_id(folder))
    _unlink_dangling(links, problems)


def delete(folders: Sequence[Path]) -> None:
    """Deletes folders without a stay in the trash. That needs no free space."""
    links = _links_into(folders)
    problems = Problems()
    for folder in folders:
        with problems, _changing(folder, "deleted"):
            if folder.is_symlink():  # imported from another setup, which keeps it
                folder.unlink()
            else:
                # Renamed first, so that a half-deleted folder never passes for a finished job.
                is_aside = ".cleared." in folder.name
                shutil.rmtree(folder if is_aside else folder.rename(f"{folder}.cleared.{os.getpid():04}"))
    _unlink_dangling(links, problems)


def restore() -> tuple[list[Path], list[Path]]:
    """Puts the trash back, the latest batch first. Gives the restored folders, and those whose place is taken."""
    restored, taken = [], []
    for file in sorted(trash_folder().glob(f"*/{_CONTENTS}"), reverse=True):
        names, links = _read_contents(file)
        for name in names:
            trashed, folder = file.parent / name, Path(gs.WORK_DIR, name)
            if os.path.lexists(trashed) and os.path.lexists(folder):
                taken.append(trashed)
            elif os.path.lexists(trashed):
                with _changing(folder, "restored"):
                    folder.parent.mkdir(parents=True, exist_ok=True)
                    restored.append(trashed.rename(folder))
        for link, target in links.items():
            if not os.path.lexists(link) and os.path.exists(os.path.join(os.path.dirname(link), target)):
                with suppress(OSError):  # The next manager makes the links that its configs ask for.
                    os.symlink(target, link)
        if not any(os.path.lexists(file.parent / name) for name in names):
            _delete_batch(file.parent)
    return restored, taken


def empty() -> None:
    problems = Problems()
    for batch in sorted(trash_folder().glob("*")):
        with problems:
            _delete_batch(batch)
    problems.report()


def _delete_batch(batch: Path) -> None:
    with _changing(batch, "deleted"):
        (batch / _CONTENTS).unlink(missing_ok=True)  # first, so that a half-deleted job is never restored
        shutil.rmtree(batch)


def _read_contents(file: Path) -> tuple[list[str], dict[str, str]]:
    with suppress(DataError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        contents = json.loads(read_text(file))
        names = list(map(os.path.normpath, contents["folders"]))
        if contents["version"] == _VERSION and not any(name.startswith(("/", "..")) for name in names):
            return names, dict(contents["links"])
    raise DataError(f"{file}: is not a list of removed folders. Move the jobs beside it into {gs.WORK_DIR} by hand.")


def _links_into(folders: Sequence[Path]) -> list[Path]:
    real = {folder.resolve() for folder in folders}
    links = (link for name in (gs.ALIAS_DIR, gs.OUTPUT_DIR) for link in links_below(Path(name)) if link.exists())
    return [link for link in links if real.intersection([link.resolve(), *link.resolve().parents])]


def _unlink_dangling(links: list[Path], problems: Problems) -> None:
    for link in links:
        if not link.exists():
            with problems, _changing(link, "deleted"):
                link.unlink()
    problems.report()


@contextmanager
def _changing(path: Path, change: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"{path}: can't be {change}: {reason(error)}") from None
