"""TSV and CSV tables, such as Common Voice's."""

import csv
import os
import re
from collections.abc import Iterator
from itertools import islice, zip_longest

from recipe.base.errors import DataError, near_match
from recipe.speech.corpora.formats.rows import TIME_COLUMNS, add_row
from recipe.speech.corpora.listing import Listing
from recipe.speech.corpora.values import has_decimal_commas
from recipe.speech.text import tidy

DELIMITERS = "\t,;|"
REQUIRED_COLUMNS = ("audio", "text")
# These count only in a table that lacks one of the required columns.
OTHER_NAMES = {
    "audio": ("path", "file", "file_name", "filename", "audio_filepath", "wav", "wav_filename"),
    "text": ("sentence", "transcript", "transcription"),
    "speaker": ("client_id", "speaker_id"),
}
MAX_TITLE_ROWS = 10
MAX_LINES_PER_ROW = 20
_SEGMENT_COLUMN = re.compile(r"(^|_)(start|begin|onset|offset|end|stop|channel|track)(time|s)?($|[^a-z])")
_AUDIO_NAME = re.compile(r"\.(wav|flac|ogg|opus|mp3|sph)\b", re.IGNORECASE)

Lines = list[tuple[str, str]]
Rows = list[tuple[str, list[str]]]


def read_table(listing: Listing, split: str, name: str) -> None:
    lines = listing.lines(name)
    delimiter, title_rows = _find_header(name, lines)
    (place, header), *rows = islice(_rows(lines, delimiter), title_rows, None)
    columns = _columns(header, place)
    times = [cell for index in map(columns.get, TIME_COLUMNS) if index is not None for cell in _column(rows, index)]
    decimal_comma = has_decimal_commas(times, likely=delimiter == ";")
    folders = os.path.dirname(name), os.path.join(os.path.dirname(name), "clips")
    _check_unread_segments(header, columns, rows, place)
    # Where only some rows end in spare delimiters, one in a transcript may have pushed the later cells along.
    is_ragged = delimiter != "\t" and any(len(cells) <= len(header) for _, cells in rows)
    first_spare = columns["text"] + 1 if is_ragged else len(header)
    for place, cells in rows:
        with listing.noting(place):
            if len(cells) > len(header) and any(cells[first_spare:]):
                hint = "" if delimiter == "\t" else f". Put quotation marks around a cell that holds {delimiter!r}."
                raise ValueError(f"{len(cells)} cells, but the header has {len(header)}{hint}")
            row = {column: cells[index] if index < len(cells) else "" for column, index in columns.items()}
            add_row(listing, split, row, place, folders, decimal_comma=decimal_comma)


def _check_unread_segments(header: list[str], columns: dict[str, int], rows: Rows, place: str) -> None:
    """Times under other names may only say where a clip was cut from. They can't if rows share a file."""
    if columns.keys() & {"start", "end"}:
        return
    for index, name in enumerate(header):
        if _SEGMENT_COLUMN.search(_column_name(name)):
            values: dict[str, str] = {}
            for audio, value in zip(_column(rows, columns["audio"]), _column(rows, index), strict=True):
                if audio and values.setdefault(audio, value) != value:
                    raise DataError(
                        f"{place}: the rows of {audio[:200]!r} differ in {name[:50]!r}, but each would be the whole"
                        " file. For segments, give the columns 'start' and 'end', in seconds."
                    )


def _column(rows: Rows, index: int) -> list[str]:
    return [cells[index] if index < len(cells) else "" for _, cells in rows]


def _find_header(name: str, lines: Lines) -> tuple[str, int]:
    """The delimiter, and the number of rows above the header."""
    if not lines:
        raise DataError(f"{name} is empty")
    tops = [list(islice(_rows(lines, delimiter), MAX_TITLE_ROWS + 1)) for delimiter in DELIMITERS]
    for index, readings in enumerate(zip_longest(*tops, fillvalue=("", []))):
        for delimiter, (_, cells) in zip(DELIMITERS, readings, strict=True):
            names = set(map(_column_name, cells))
            if all(names.intersection([column, *OTHER_NAMES[column]]) for column in REQUIRED_COLUMNS):
                return delimiter, index
    place, cells = max((top[0] for top in tops if top), key=lambda row: len(row[1]))
    unknown = [cell[:50] for cell in cells[:20] if _column_name(cell) not in REQUIRED_COLUMNS]
    hint = "".join(near_match(cell, REQUIRED_COLUMNS) for cell in unknown)
    found = ", ".join(repr(cell) for cell in cells[:20])[:200]
    raise DataError(f"{place}: expected a header with the columns 'audio' and 'text', but found {found}.{hint}")


def _column_name(cell: str) -> str:
    return re.sub("[ -]", "_", tidy(cell).lower())


def _columns(header: list[str], place: str) -> dict[str, int]:
    """The position of each column that counts."""
    names = [_column_name(cell) for cell in header]
    others = {} if set(REQUIRED_COLUMNS) <= set(names) else OTHER_NAMES
    spellings = {
        column: [column] if column in names else others.get(column, ())
        for column in (*REQUIRED_COLUMNS, "id", "speaker")
    }
    if {"start", "offset", "end"}.intersection(names):
        spellings |= {"start": ("start", "offset"), "end": ("end",), "duration": ("duration",), "channel": ("channel",)}
    if "end" in names:
        del spellings["duration"]
    columns = {}
    for column, known in spellings.items():
        match [index for index, name in enumerate(names) if name in known]:
            case [index]:
                columns[column] = index
            case [first, second, *_] if names[first] == names[second]:
                raise DataError(f"{place}: the column {names[first]!r} occurs twice")
            case [first, second, *_]:
                both = f"{names[first]!r} and {names[second]!r}"
                raise DataError(f"{place}: both {both} could be the {column}. Rename the one that is not.")
    if "start" in columns and not columns.keys() & {"end", "duration"}:
        raise DataError(f"{place}: the column {names[columns['start']]!r} needs a column 'end' or 'duration'")
    return columns


def _rows(lines: Lines, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    """Those that are not empty. A spreadsheet's quoting is undone, and any other quotation mark is text."""
    index = 0
    while index < len(lines):
        place, line = lines[index]
        quoted = _quoted_row(lines[index : index + MAX_LINES_PER_ROW], delimiter) if '"' in line else None
        cells, line_count = quoted or ([_unquoted(cell) for cell in line.split(delimiter)], 1)
        if any(cells := [cell.strip() for cell in cells]):
            yield place, cells
        index += line_count


def _quoted_row(lines: Lines, delimiter: str) -> tuple[list[str], int] | None:
    """The first row and the number of its lines, if it is quoted properly."""
    text = (f"{line.rstrip(' ')}\n" for _, line in lines)
    reader = csv.reader(text, delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t")
    try:
        cells = next(reader)
    except csv.Error:
        return None
    return None if any(_holds_rows(cell, delimiter) for cell in cells) else (cells, reader.line_num)


def _holds_rows(cell: str, delimiter: str) -> bool:
    """Whether it has swallowed the rows between two stray quotation marks."""
    return "\n" in cell and delimiter in cell and (delimiter == "\t" or bool(_AUDIO_NAME.search(cell)))


def _unquoted(cell: str) -> str:
    inner = (quoted := cell.strip())[1:-1]
    is_quoted = len(quoted) > 1 and quoted[0] == quoted[-1] == '"' and '"' not in inner.replace('""', "")
    return inner.replace('""', '"') if is_quoted else cell
