"""TSV and CSV tables, such as Common Voice's."""

import csv
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, islice, zip_longest

from recipe.base.errors import DataError, near_match
from recipe.speech.corpora.formats.rows import TIME_COLUMNS, row_entry
from recipe.speech.corpora.listing import AUDIO_NAME, Block, Listing
from recipe.speech.corpora.values import has_decimal_commas
from recipe.speech.text import tidy

DELIMITERS = "\t,;|"
REQUIRED_COLUMNS = ("audio", "text")
# Other toolkits' names for the columns. They count only in a table that lacks one of the required columns.
OTHER_NAMES = {
    "audio": ("path", "file", "file_name", "filename", "audio_filepath", "wav", "wav_filename"),
    "text": ("sentence", "transcript", "transcription"),
    "speaker": ("client_id", "speaker_id"),
}
MAX_TITLE_ROWS = 10
MAX_LINES_PER_ROW = 20
ROWS_PER_BLOCK = 100
_TOP_LINES = 1000  # The header is sought in these.
_SEGMENT_COLUMN = re.compile(r"(^|_)(start|begin|onset|offset|end|stop|channel|track)(time|s)?($|[^a-z])")

Line = tuple[int, str]
Row = tuple[int, list[str]]  # The number of its first line, and its cells.


def read_table(listing: Listing, split: str, name: str) -> None:
    """Streams the table. What only all rows together can tell takes a pass of its own, in the tables that need it."""
    delimiter, title_rows = _find_header(name, list(islice(listing.lines(name), _TOP_LINES)))

    def rows(start: int = title_rows + 1) -> Iterator[Row]:
        return islice(_rows(listing.lines(name), delimiter), start, None)

    number, header = next(rows(title_rows))
    columns = _columns(header, place := f"{name}, line {number}")
    _check_unread_segments(header, columns, rows, place)
    time_columns = [columns[column] for column in TIME_COLUMNS if column in columns]
    times = (_cell(cells, index) for _, cells in rows() for index in time_columns)
    decimal_comma = bool(time_columns) and has_decimal_commas(times, likely=delimiter == ";")
    folders = os.path.dirname(name), os.path.join(os.path.dirname(name), "clips")

    @cache
    def first_spare_cell() -> int:
        # If only some rows have too many cells, a delimiter in a transcript may have pushed the later cells along.
        is_ragged = delimiter != "\t" and any(len(cells) <= len(header) for _, cells in rows())
        return columns["text"] + 1 if is_ragged else len(header)

    def add_row(cells: list[str], place: str) -> None:
        if len(cells) > len(header) and any(cells[first_spare_cell() :]):
            hint = "" if delimiter == "\t" else f". Put quotation marks around a cell that holds {delimiter!r}."
            raise ValueError(f"{len(cells)} cells, but the header has {len(header)}{hint}")
        row = {column: _cell(cells, index) for column, index in columns.items()}
        listing.add(split, row_entry(listing, row, place, folders, decimal_comma=decimal_comma))

    remaining = rows()
    while batch := list(islice(remaining, ROWS_PER_BLOCK)):
        block = None if time_columns else _block(name, batch, len(header), columns)
        if not (block and listing.add_clean_block(split, block, folders)):
            for number, cells in batch:
                with listing.row(place := f"{name}, line {number}"):
                    add_row(cells, place)


def _block(name: str, rows: list[Row], width: int, columns: dict[str, int]) -> Block | None:
    """The rows by column, or None if one of them has too few or too many cells."""
    numbers, cells = zip(*rows, strict=True)
    if set(map(len, cells)) != {width}:
        return None
    by_position = list(zip(*cells, strict=True))
    by_name = {column: by_position[index] for column, index in columns.items()}
    return Block(name, numbers, by_name["audio"], by_name["text"], by_name.get("id"), by_name.get("speaker"))


def _check_unread_segments(
    header: list[str], columns: dict[str, int], rows: Callable[[], Iterator[Row]], place: str
) -> None:
    """Refuses a table whose segments are in columns that we don't read, such as `start_time`.

    Such a column is harmless where it says what a clip was cut from. It is not if rows of one file differ in it.
    """
    if columns.keys() & {"start", "end"}:
        return
    for index, name in enumerate(header):
        if _SEGMENT_COLUMN.search(_column_name(name)):
            values: dict[str, str] = {}
            for _, cells in rows():
                audio, value = _cell(cells, columns["audio"]), _cell(cells, index)
                if audio and values.setdefault(audio, value) != value:
                    raise DataError(
                        f"{place}: the rows of {audio[:200]!r} differ in {name[:50]!r}, but each would be the whole"
                        " file. For segments, give the columns 'start' and 'end', in seconds."
                    )


def _cell(cells: list[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""


def _find_header(name: str, lines: list[Line]) -> tuple[str, int]:
    """The delimiter, and the number of rows above the header."""
    if not lines:
        raise DataError(f"{name} is empty")
    tops = [list(islice(_rows(iter(lines), delimiter), MAX_TITLE_ROWS + 1)) for delimiter in DELIMITERS]
    for index, readings in enumerate(zip_longest(*tops, fillvalue=(0, []))):
        for delimiter, (_, cells) in zip(DELIMITERS, readings, strict=True):
            names = set(map(_column_name, cells))
            if all(names.intersection([column, *OTHER_NAMES[column]]) for column in REQUIRED_COLUMNS):
                return delimiter, index
    number, cells = max((top[0] for top in tops if top), key=lambda row: len(row[1]))
    unknown = [cell[:50] for cell in cells[:20] if _column_name(cell) not in REQUIRED_COLUMNS]
    hint = "".join(near_match(cell, REQUIRED_COLUMNS) for cell in unknown)
    found = ", ".join(repr(cell) for cell in cells[:20])[:200]
    raise DataError(
        f"{name}, line {number}: expected a header with the columns 'audio' and 'text', but found {found}.{hint}"
    )


def _column_name(cell: str) -> str:
    return re.sub("[ -]", "_", tidy(cell).lower())


def _columns(header: list[str], place: str) -> dict[str, int]:
    """The position of each column that we read, by our name for it."""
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


def _rows(lines: Iterator[Line], delimiter: str) -> Iterator[Row]:
    """The rows that are not empty. A spreadsheet's quoting is undone, and any other quotation mark is text."""
    ahead: deque[Line] = deque()  # Lines that were read to see whether a quoted cell goes on in them.
    while numbered := ahead.popleft() if ahead else next(lines, None):
        number, line = numbered
        if '"' not in line:
            cells = line.split(delimiter)
        else:
            ahead.extend(islice(lines, MAX_LINES_PER_ROW - 1 - len(ahead)))
            quoted = _quoted_row(chain([numbered], ahead), delimiter)
            cells, line_count = quoted or ([_unquoted(cell) for cell in line.split(delimiter)], 1)
            for _ in range(line_count - 1):
                ahead.popleft()
        if any(cells := list(map(str.strip, cells))):
            yield number, cells


def _quoted_row(lines: Iterable[Line], delimiter: str) -> tuple[list[str], int] | None:
    """The first row and the number of lines that it spans, or None if it isn't quoted as a spreadsheet would."""
    text = (line.rstrip(" \n") + "\n" for _, line in lines)
    reader = csv.reader(text, delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t")
    try:
        cells = next(reader)
    except csv.Error:
        return None
    return None if any(_holds_rows(cell, delimiter) for cell in cells) else (cells, reader.line_num)


def _holds_rows(cell: str, delimiter: str) -> bool:
    """Whether a quoted cell has swallowed the rows between two stray quotation marks."""
    return "\n" in cell and delimiter in cell and (delimiter == "\t" or bool(AUDIO_NAME.search(cell)))


def _unquoted(cell: str) -> str:
    inner = (quoted := cell.strip())[1:-1]
    is_quoted = len(quoted) > 1 and quoted[0] == quoted[-1] == '"' and '"' not in inner.replace('""', "")
    return inner.replace('""', '"') if is_quoted else cell
