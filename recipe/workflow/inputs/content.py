"""`input_path`. Sisyphus hashes a path by its spelling, so editing the file would rerun nothing."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from recipe.base.errors import DataError
from recipe.base.files import open_text
from recipe.workflow import gs, tk
from recipe.workflow.inputs.digests import file_digests, unreadable

_MANIFEST_FORMAT = "boulder-manifest"
_BYTECODE = "__pycache__/"  # which Python writes and rewrites when a job runs a script of an input folder
_ATTRIBUTE = "_sis_content"


def input_path(path: str | os.PathLike[str], *, files: Iterable[str | os.PathLike[str]] | None = None) -> tk.Path:
    """A file or folder as a job input that counts by its content: editing it changes job ids, and moving it doesn't.

    A manifest counts together with the audio that it names. A job fails if the content changes before it ends.

    Args:
        path: Absolute, or relative to the setup folder. Of a folder, all files count but those in `.git`.
        files: Narrows a folder to these files. They count by content and by their names relative to `path`.

    Example:
        >>> CountWordsJob(input_path("book.txt"))
    """
    root = os.path.normpath(os.path.join(gs.BASE_DIR, os.path.expanduser(path)))
    is_file = files is None and not os.path.isdir(root)
    names = [root] if is_file else _files_below(root) if files is None else [os.fspath(file) for file in files]
    digests = file_digests(root, names)
    if is_file:
        digest, manifests = digests[0], names
    else:
        digest = _digest_of(sorted(dict(zip(_relative(names, root), digests, strict=True)).items()))
        manifests = [name for name in names if name.endswith((".jsonl", ".jsonl.gz"))]
    audio = _audio_outside(root, names, manifests)
    if present := list(filter(os.path.isfile, audio)):  # A manifest without its audio still serves for its texts.
        found = dict(zip(present, file_digests(root, present), strict=True))
        digest = _digest_of([digest, [found.get(file) for file in audio]])
        names, digests = [*names, *found], [*digests, *found.values()]
    result = tk.Path(root, hash_overwrite=f"sha256:{digest}")
    content = Content(root, "\0".join(names), bytes.fromhex("".join(digests)), files is None and not is_file)
    setattr(result, _ATTRIBUTE, content)
    return result


@dataclass(frozen=True, eq=False)
class Content:
    """The files behind an `input_path` as they were when the config loaded. It is packed, since jobs pickle it."""

    root: str
    packed_names: str
    packed_digests: bytes
    is_whole_folder: bool

    @staticmethod
    def of(path: tk.AbstractPath) -> Content | None:
        return getattr(path, _ATTRIBUTE, None)

    def names(self) -> list[str]:
        return self.packed_names.split("\0") if self.packed_digests else []

    def changed_files(self) -> list[str]:
        """The absolute names of the files that differ by now. One that is gone raises a `DataError`."""
        places = {name: index for index, name in enumerate(self.names()) if _BYTECODE not in name}
        digests, known = file_digests(self.root, places), self.packed_digests.hex()
        changed = (
            name for name, now in zip(places, digests, strict=True) if not known.startswith(now, 64 * places[name])
        )
        return [os.path.join(self.root, name) for name in changed]

    def new_files(self) -> list[str]:
        """The absolute names of the files that have been added to a folder of which all files count."""
        added = set(_files_below(self.root)).difference(self.names()) if self.is_whole_folder else ()
        return sorted(os.path.join(self.root, name) for name in added if _BYTECODE not in name)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self


def _digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _relative(names: list[str], root: str) -> Iterator[str]:
    """What `os.path.relpath` gives, which is too slow to call for each file of a large corpus."""
    prefix = os.path.join(root, "")
    for name in names:
        short = os.path.normpath(name).removeprefix(prefix)
        yield os.path.relpath(os.path.join(root, name), root) if short.startswith(("/", "..")) else short


def _files_below(folder: str, prefix: str = "", parents: tuple[str, ...] = ()) -> list[str]:
    real = os.path.realpath(folder)
    if real in parents:  # a link back to an enclosing folder
        return []
    try:
        entries = [(entry.name, entry.is_dir()) for entry in os.scandir(folder) if entry.name != ".git"]
    except OSError as error:
        raise unreadable(error.filename or folder, error) from None
    names = []
    for name, is_folder in entries:
        if is_folder:
            names += _files_below(os.path.join(folder, name), f"{prefix}{name}/", (*parents, real))
        else:
            names.append(prefix + name)
    return names


def _audio_outside(folder: str, names: list[str], manifests: list[str]) -> list[str]:
    """The audio files that the manifests name, in their order, less those that are among `names` anyway."""
    audio = dict.fromkeys(file for name in sorted(manifests) for file in _audio_of(os.path.join(folder, name)))
    if audio:
        for base in {folder, os.path.realpath(folder)}:
            for name in names:
                audio.pop(os.path.normpath(os.path.join(base, name)), None)
    return list(audio)


def _audio_of(file: str) -> Iterator[str]:
    """Nothing if the file is no manifest. Bad lines are passed over, since the job that reads them reports them."""
    folder = os.path.dirname(os.path.realpath(file))
    with suppress(OSError, DataError):
        with open(file, "rb") as stream:  # `open_text` would first read all of a checkpoint, for its checksum.
            if not (file.endswith(".gz") or b"{" in stream.read(16)):
                return
        with open_text(file) as lines:
            if _field(next(lines, ""), "format") == _MANIFEST_FORMAT:
                for audio in filter(None, (_field(line, "audio") for line in lines)):
                    yield os.path.normpath(os.path.join(folder, audio))


def _field(line: str, name: str) -> str | None:
    try:
        value = json.loads(line)[name]
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    return value if isinstance(value, str) else None
