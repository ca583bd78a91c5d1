"""Fetching a file, unpacking an archive, and checking what came."""

import hashlib
import shutil
import tarfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from recipe.base.errors import DataError
from recipe.base.files import FilePath, atomic_path, writing

TIMEOUT_SECONDS = 30
MAX_UNPACKED_BYTES = 2**37
MAX_MEMBERS = 2_000_000
MAX_DEPTH = 64


def download(url: str, target: FilePath, *, checksum: str | None = None, advice: str = "") -> None:
    """`checksum` is the file's SHA-256. `advice` ends the message if the address cannot be fetched."""
    import pooch

    with atomic_path(target) as partial:
        try:
            pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS, chunk_size=2**20)(url, str(partial), None)
        except OSError as error:  # All errors of the requests library are of this kind.
            if error.errno:  # Those of the disk have a number.
                raise
            response = getattr(error, "response", None)
            cause = error.strerror or type(error).__name__
            cause = cause if response is None else f"the server answered {response.status_code}"
            raise DataError(f"Could not download {url} ({cause}). {advice}".strip()) from None
        if checksum is not None:
            _verify(url, _sha256(partial), checksum)


def download_archive(url: str, folder: FilePath, *, content: Sequence[str], checksum: str | None, advice: str) -> None:
    """Unpacks a tar archive as `folder`. `checksum` is the `content_digest` of its files that match `content`."""
    folder = Path(folder)
    archive, partial = Path(f"{folder}.archive"), Path(f"{folder}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        download(url, archive, advice=advice)
        unpack(archive, partial, url)
        top = list(partial.iterdir())
        root = top[0] if len(top) == 1 and top[0].is_dir() else partial
        if checksum is not None:
            _verify(url, content_digest(root, content), checksum)
        shutil.rmtree(folder, ignore_errors=True)
        root.rename(folder)
    finally:
        archive.unlink(missing_ok=True)
        shutil.rmtree(partial, ignore_errors=True)


def content_digest(folder: FilePath, patterns: Sequence[str]) -> str:
    """The SHA-256 of what sha256sum prints for the matching files, sorted by their names within `folder`."""
    folder = Path(folder)
    files = {path for pattern in patterns for path in folder.glob(pattern) if path.is_file()}
    names = sorted(path.relative_to(folder).as_posix() for path in files)
    return hashlib.sha256("".join(f"{_sha256(folder / name)}  {name}\n" for name in names).encode()).hexdigest()


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _verify(url: str, found: str, expected: str) -> None:
    if found != expected.lower():
        raise DataError(f"{url} is not what was expected: its checksum is {found}, not {expected}")


def unpack(archive: FilePath, folder: Path, origin: str) -> None:
    """Writes plain files only, so that nothing can point out of `folder`. `origin` names the archive in errors."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    size = 0
    try:
        with tarfile.open(archive) as tar:
            for count, member in enumerate(tar, start=1):
                name = PurePosixPath(member.name)
                size += member.size
                if name.is_absolute() or ".." in name.parts:
                    raise DataError(f"{origin} has a file outside its own folder: {member.name!r}")
                if size > MAX_UNPACKED_BYTES or count > MAX_MEMBERS:
                    raise DataError(f"{origin} holds over {MAX_UNPACKED_BYTES // 2**30} GiB or {MAX_MEMBERS} files")
                if len(name.parts) > MAX_DEPTH:
                    raise DataError(f"{origin} has folders nested over the limit of {MAX_DEPTH} deep")
                if member.isfile() and (source := tar.extractfile(member)):
                    _save(source, folder / name)
                elif not member.isdir():
                    print(f"Skipping {member.name!r}, which is not a plain file")
    except (tarfile.TarError, EOFError, zlib.error, OSError, ValueError) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise DataError(f"{origin} cannot be unpacked as a tar archive: {cause}") from None


def _save(source: IO[bytes], path: Path) -> None:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as target:
            try:
                shutil.copyfileobj(source, target)
            except OSError as error:  # A full disk has a number, and a damaged archive has none.
                raise (error if error.errno else tarfile.ReadError(str(error))) from None
