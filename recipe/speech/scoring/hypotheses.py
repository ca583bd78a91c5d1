"""Reading search output, and pairing it with a manifest, in memory that doesn't grow with either."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from typing import Any

from recipe.base.errors import DataError, raise_problems
from recipe.base.files import FilePath, open_text, read_text
from recipe.base.literals import dict_items
from recipe.speech.manifest import Utterance, read_manifest

MAX_ALIGNMENT_CELLS = 2**28
_PIECE_CHARACTERS = 2**14
_MAX_PIECE_CHARACTERS = 2**24


def read_hypotheses(path: FilePath) -> dict[str, str]:
    """The best text for each tag, from `{tag: text}` or from `{tag: [(score, text), ...]}` with the best first."""
    best: dict[str, str] = {}
    for tag, text in _best_texts(path):
        if tag in best:
            raise DataError(f"{path}: {tag!r} is repeated")
        best[tag] = text
    return best


def paired(search_file: FilePath, manifest: FilePath) -> Iterator[tuple[Utterance, str]]:
    """Each utterance with its hypothesis, in the manifest's order. Any mismatch is raised before the first pair."""
    try:
        # The files may differ in order. SQLite keeps a database without a name in a temporary file, not in memory.
        with closing(sqlite3.connect("")) as table:
            table.execute("PRAGMA cache_size = -1024")
            table.execute("CREATE TABLE best (tag BLOB PRIMARY KEY, text BLOB, uses INTEGER DEFAULT 0)")
            errors = [*_fill(table, search_file), *_mismatches(table, manifest)]
            raise_problems(f"{search_file} does not fit {manifest}", errors)
            for utterance in read_manifest(manifest):
                (text,) = table.execute("SELECT text FROM best WHERE tag = ?", [_stored(utterance.id)]).fetchone()
                yield utterance, _restored(text)
    except sqlite3.OperationalError as error:
        raise DataError(f"{search_file} can't be indexed in the folder for temporary files: {error}") from None


def _fill(table: sqlite3.Connection, search_file: FilePath) -> Iterator[str]:
    for tag, text in _best_texts(search_file):
        try:
            table.execute("INSERT INTO best (tag, text) VALUES (?, ?)", [_stored(tag), _stored(text)])
        except sqlite3.IntegrityError:
            yield f"{tag!r} is repeated in the search output"


def _mismatches(table: sqlite3.Connection, manifest: FilePath) -> Iterator[str]:
    for utterance in read_manifest(manifest):
        tag = utterance.id
        table.execute("UPDATE best SET uses = uses + 1 WHERE tag = ?", [_stored(tag)])
        row = table.execute("SELECT text, uses FROM best WHERE tag = ?", [_stored(tag)]).fetchone()
        if row is None:
            yield f"{tag!r} has no hypothesis"
        elif row[1] == 2:
            yield f"{tag!r} is repeated in the manifest"
        elif (said := len(utterance.text)) * (heard := len(_restored(row[0]))) > MAX_ALIGNMENT_CELLS:
            yield f"{tag!r} is too long to align: {said} by {heard} characters is over {MAX_ALIGNMENT_CELLS}"
    for (tag,) in table.execute("SELECT tag FROM best WHERE uses = 0"):
        yield f"{_restored(tag)!r} is not in the manifest"


def _stored(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _restored(stored: bytes) -> str:
    return stored.decode(errors="surrogatepass")


def _best_texts(path: FilePath) -> Iterator[tuple[str, str]]:
    for tag, value in _items(path):
        match tag, value:
            case (str(), str(text)) | (str(), [(int() | float(), str(text)), *_]):
                yield tag, text
            case str(), []:
                yield tag, ""
            case _:
                raise DataError(f"{path}: {tag!r} should have a text or a list of (score, text), not {value!r:.60}")


def _items(path: FilePath) -> Iterator[tuple[Any, Any]]:
    """The entries of the dict in the file.

    A file with each tag on a new line, as searches write it, is streamed. If that fails, the file is parsed whole,
    which either reads the other layout or raises the error with its true line number.
    """
    count = 0
    with suppress(DataError):
        for piece in _pieces(path):
            for _, tag, value in dict_items(piece, path):
                yield tag, value
                count += 1
        return
    for _, tag, value in islice(dict_items(read_text(path), path), count, None):
        yield tag, value


def _pieces(path: FilePath) -> Iterator[str]:
    """The text of one long dict as the texts of several short ones, cut before lines that start with a key."""
    piece, previous = "", ""
    with open_text(path, max_line=_MAX_PIECE_CHARACTERS) as lines:
        for line in lines:
            if len(piece) > _PIECE_CHARACTERS and previous.endswith(",\n") and line.startswith(("'", '"')):
                yield piece + "}"
                piece = "{"
            piece += line
            previous = line
            if len(piece) >= _MAX_PIECE_CHARACTERS:
                raise DataError(f"{path}: the entries are not on lines of their own")
    yield piece
