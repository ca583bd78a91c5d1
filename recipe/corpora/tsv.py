"""Corpora given as train.tsv, test.tsv and optionally dev.tsv."""

import csv
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from recipe.corpora.errors import CorpusError
from recipe.corpora.listing import Entry, Listing, numbered_lines, tidy
from recipe.corpora.manifest import SPLITS
from recipe.returnn.errors import BoulderError, near_match

REQUIRED_COLUMNS = ("audio", "text")
COLUMNS = (*REQUIRED_COLUMNS, "id", "speaker")
# Using the whole recording where a part was meant would be silently wrong.
SEGMENT_COLUMNS = ("start", "end", "offset")
MAX_TITLE_ROWS = 10
MAX_LINES_PER_ROW = 20


def has_tsv_layout(folder: Path) -> bool:
    return any((folder / f"{split}.tsv").exists() for split in SPLITS)


def list_tsv_corpus(folder: Path) -> Listing:
    listing = Listing(folder)
    for split in SPLITS:
        path = folder / f"{split}.tsv"
        if split == "dev" and not path.exists():
            continue
        listing.text_files.append(path.name)
        try:
            _read_table(path, split, listing)
        except BoulderError as error:
            listing.problems.append(str(error))
    return listing


def _read_table(path: Path, split: str, listing: Listing) -> None:
    rows = [(place, cells) for place, cells in _rows(numbered_lines(listing.folder, path.name)) if any(cells)]
    header_index = _find_header(path.name, rows)
    header = [cell.lower() for cell in rows[header_index][1]]
    if header_index == len(rows) - 1:
        raise CorpusError(f"{path.name} lists no utterances")
    for place, cells in rows[header_index + 1 :]:
        row = dict(zip(header, cells, strict=False))
        if any(cells[len(header) :]):
            listing.problems.append(f"{place}: {len(cells)} cells, but the header has {len(header)}")
        elif not row.get("audio"):
            listing.problems.append(f"{place}: the audio cell is empty")
        elif "id" in header and not row.get("id"):
            listing.problems.append(f"{place}: the id cell is empty")
        else:
            audio = _spelling_on_disk(listing.folder, row["audio"])
            name = tidy(row.get("id") or audio)
            speaker = tidy(row.get("speaker", "")) or None
            listing.add(split, Entry(name, audio, tidy(row.get("text", "")), speaker, place))


def _rows(lines: list[tuple[str, str]]) -> Iterator[tuple[str, list[str]]]:
    """A spreadsheet's quoting is undone. Any other quotation mark is text."""
    index = 0
    while index < len(lines):
        place, line = lines[index]
        quoted = _quoted_row(lines[index : index + MAX_LINES_PER_ROW]) if '"' in line else None
        cells, line_count = quoted or ([_unquoted(cell) for cell in line.split("\t")], 1)
        yield place, [cell.strip() for cell in cells]
        index += line_count


def _quoted_row(lines: list[tuple[str, str]]) -> tuple[list[str], int] | None:
    """The first row and the number of its lines, if it is quoted properly."""
    reader = csv.reader((f"{line}\n" for _, line in lines), delimiter="\t", strict=True)
    try:
        cells = next(reader)
    except csv.Error:
        return None
    # A cell with both has swallowed the rows between two stray quotation marks.
    return None if any("\t" in cell and "\n" in cell for cell in cells) else (cells, reader.line_num)


def _unquoted(cell: str) -> str:
    inner = cell[1:-1]
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in inner.replace('""', "")
    return inner.replace('""', '"') if is_quoted else cell


def _find_header(name: str, rows: list[tuple[str, list[str]]]) -> int:
    if not rows:
        raise CorpusError(f"{name} is empty")
    for index, (place, cells) in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        header = [cell.lower() for cell in cells]
        if all(column in header for column in REQUIRED_COLUMNS):
            for column in header:
                if column in SEGMENT_COLUMNS:
                    raise CorpusError(f"{place}: the column {column!r} is not supported; give one file an utterance")
                if column in COLUMNS and header.count(column) > 1:
                    raise CorpusError(f"{place}: the column {column!r} occurs twice")
            return index
    place, cells = rows[0]
    hint = "".join(near_match(cell[:50], REQUIRED_COLUMNS) for cell in cells if cell.lower() not in COLUMNS)
    found = ", ".join(repr(cell) for cell in cells)[:200]
    raise CorpusError(f"{place}: expected a header with 'audio' and 'text' between tabs, but found {found}.{hint}")


def _spelling_on_disk(folder: Path, audio: str) -> str:
    """Lists made on Windows have backslashes, and macOS decomposes the accents in file names."""
    forward = audio.replace("\\", "/")
    for spelling in (audio, forward, unicodedata.normalize("NFC", forward), unicodedata.normalize("NFD", forward)):
        if os.path.isfile(os.path.join(folder, spelling)):
            return spelling.removeprefix("./")
    return audio
