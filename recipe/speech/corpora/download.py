"""Downloading files, unpacking archives, and verifying their checksums."""

import hashlib
import os
import shutil
import tarfile
import time
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from recipe.base.errors import DataError
from recipe.base.files import FilePath, sha256_of, writing

TIMEOUT_SECONDS = 30
MAX_ATTEMPTS = 6  # In a row, and without progress.
FIRST_PAUSE_SECONDS = 2.0
CHUNK_BYTES = 2**16
MAX_UNPACKED_BYTES = 2**37
MAX_MEMBERS = 2_000_000
MAX_DEPTH = 64
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


def download(url: str, target: FilePath, *, checksum: str | None = None, advice: str = "") -> None:
    """Fetches a file. After a stall or a broken connection it goes on where it was, also in a later call.

    Args:
        url: An http or https address.
        target: The file to write. It appears only when it is complete and verified.
        checksum: The file's SHA-256, in hexadecimal.
        advice: Ends the error message if the address can't be fetched.
    """
    import requests

    target = Path(target)
    # The version is the server's ETag or date, with which it can tell that the rest belongs to the same file.
    partial, version = (target.with_name(f".{target.name}.{kind}") for kind in ("partial", "version"))
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        furthest = failures = 0
        while True:
            try:
                _fetch_rest(url, partial, version, is_verified=checksum is not None)
                break
            except requests.RequestException as error:
                size = _size(partial)
                failures, furthest = (1 if size > furthest else failures + 1), max(size, furthest)
                status = None if error.response is None else error.response.status_code
                # Where nothing ever came, the machine most likely has no network, and the user should know at once.
                if failures >= MAX_ATTEMPTS or not (status in _PASSING_STATUSES if status else size):
                    cause = f"the server answered {status}" if status else type(error).__name__
                    raise DataError(f"Could not download {url} ({cause}). {advice}".strip()) from None
                print(f"The download stopped after {size:,} bytes. Trying again.", flush=True)
                time.sleep(FIRST_PAUSE_SECONDS * 2 ** (failures - 1))
        try:
            if checksum is not None:
                _verify(url, sha256_of(partial), checksum)
            with partial.open("rb") as file:
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
            version.unlink(missing_ok=True)


def _fetch_rest(url: str, partial: Path, version: Path, *, is_verified: bool) -> None:
    """Completes `partial`. It starts afresh unless the server's version or a checksum guards against a mixed file."""
    import requests

    known = version.read_text("latin-1") if version.exists() else ""
    start = _size(partial) if known or is_verified else 0
    headers = {"Accept-Encoding": "identity"}  # Ranges count the bytes as they are sent.
    if start:
        headers |= {"Range": f"bytes={start}-"} | ({"If-Range": known} if known else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        is_rest = response.headers.get("Content-Range", "").startswith(f"bytes {start}-")
        if start and response.status_code in (206, 416) and not is_rest:
            partial.unlink()
            return _fetch_rest(url, partial, version, is_verified=is_verified)
        response.raise_for_status()
        with partial.open("ab" if start and response.status_code == 206 else "wb") as file:
            version.write_text(_version(response.headers), "latin-1")
            file.writelines(response.iter_content(CHUNK_BYTES))


def _version(headers: Mapping[str, str]) -> str:
    """What may stand in If-Range, which is no weak ETag. Nothing does for a file that was sent compressed."""
    if headers.get("Content-Encoding", "identity") != "identity":
        return ""
    tag = headers.get("ETag", "")
    return tag if tag.startswith('"') else headers.get("Last-Modified", "")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def download_archive(url: str, folder: FilePath, *, content: Sequence[str], checksum: str | None, advice: str) -> None:
    """Fetches a tar archive and unpacks it as `folder`. `checksum` is `content_digest(folder, content)`."""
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
    """The checksum of an unpacked archive, for `DownloadJob`. It doesn't depend on how the archive was packed.

    It is the SHA-256 of what sha256sum prints for the matching files, sorted by their names within `folder`.

    Args:
        folder: The unpacked archive.
        patterns: Glob patterns for the files that count, such as `["etc/*", "wav/**/*.wav"]`.
    """
    folder = Path(folder)
    files = {path for pattern in patterns for path in folder.glob(pattern) if path.is_file()}
    names = sorted(path.relative_to(folder).as_posix() for path in files)
    return hashlib.sha256("".join(f"{sha256_of(folder / name)}  {name}\n" for name in names).encode()).hexdigest()


def _verify(url: str, found: str, expected: str) -> None:
    if found != expected.lower():
        raise DataError(f"{url} is not what was expected: its checksum is {found}, not {expected}")


def unpack(archive: FilePath, folder: Path, origin: str) -> None:
    """Unpacks the plain files of a tar archive. Links could point out of `folder`. `origin` names it in errors."""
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
            except OSError as error:  # A full disk sets errno, and a damaged archive does not.
                raise (error if error.errno else tarfile.ReadError(str(error))) from None
