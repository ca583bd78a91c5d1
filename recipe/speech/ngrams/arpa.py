"""ARPA files. The n-grams are parsed many lines at a time, so that millions take seconds."""

import re
from collections.abc import Iterator, Sequence
from itertools import repeat

import numpy as np

from recipe.base.errors import DataError
from recipe.base.files import FilePath, atomic_path, open_bytes, open_text_blocks, reading
from recipe.speech.ngrams.model import (
    ABSENT,
    END,
    MAX_NGRAMS,
    MAX_ORDER,
    SPECIAL_WORDS,
    START,
    UNKNOWN,
    NgramModel,
    Table,
    find_rows,
    keys_of,
)
from recipe.speech.text import normalized

LOG_ZERO = -99.0
MISSING_UNKNOWN = -100.0  # KenLM's score for an unknown word where the file has no <unk>.
MAX_PREAMBLE_LINES = 10_000
_BATCH_LINES = 2**14
_BINARY_MARKS = (b"mmap lm ", b"Trie Language Model")
_COUNT = re.compile(r"ngram\s+(\d{1,9})\s*=\s*(\d{1,18})", re.ASCII)
_SECTION = re.compile(r"^[ \t]*\\", re.MULTILINE)
_LINE_END = b"\0"  # No text file has it.


def read_arpa(path: FilePath) -> NgramModel:
    """Reads an ARPA file, which may be packed and may have text before `\\data\\`. An error names its line."""
    with open_bytes(path) as file, reading(path):
        if file.read(32).startswith(_BINARY_MARKS):
            raise DataError(f"{path}: is a binary model of KenLM or Sphinx. Give the ARPA file that it was made from.")
    with open_text_blocks(path) as blocks:
        return _Reader(_Lines(blocks, path)).read()


def read_arpa_words(path: FilePath) -> Sequence[str]:
    """The words of an ARPA file, without <unk>, <s> and </s>. Only its unigrams are read."""
    with open_text_blocks(path) as blocks:
        return _Reader(_Lines(blocks, path)).read(max_order=1).words[len(SPECIAL_WORDS) :]


def write_arpa(model: NgramModel, path: FilePath) -> None:
    """Writes a plain ARPA file, in the strict form that KenLM and Kaldi take."""
    words = np.array(model.words, dtype=object)
    with atomic_path(path, checksum=True) as partial, partial.open("w", encoding="utf-8") as file:
        file.write("\\data\\\n")
        file.writelines(f"ngram {order}={len(table.keys)}\n" for order, table in enumerate(model.tables, 1))
        for order, table in enumerate(model.tables, 1):
            file.write(f"\n\\{order}-grams:\n")
            for start in range(0, len(table.keys), _BATCH_LINES):
                rows = slice(start, start + _BATCH_LINES)
                line = "%.7g\t" + " ".join(["%s"] * order)
                columns = [table.log_probs[rows], *words[model.ngrams(order, rows).T]]
                if order < model.order:
                    line, columns = line + "\t%.7g", [*columns, table.backoffs[rows]]
                file.write(f"{line}\n" * len(columns[0]) % tuple(np.stack(columns, axis=1).ravel()))
        file.write("\n\\end\\\n")


class _Lines:
    """A file's lines, taken singly or up to the next section. `number` is that of the last one taken."""

    def __init__(self, blocks: Iterator[list[str]], path: FilePath) -> None:
        self.path, self.number = path, 0
        self._blocks, self._waiting = blocks, list[str]()

    def error(self, cause: str, number: int | None = None) -> DataError:
        return DataError(f"{self.path}, line {number or self.number}: {cause}")

    def take(self) -> str | None:
        """The next line that isn't blank, stripped, or None at the end."""
        while self._fill():
            self.number += 1
            if line := self._waiting.pop(0).strip():
                return line
        return None

    def batches(self) -> Iterator[tuple[int, str]]:
        """The lines up to one that starts with a backslash: many as one text, with the number of its first."""
        while (batch := self._take_batch())[1]:
            yield batch

    def _take_batch(self) -> tuple[int, str]:
        texts, first = [], self.number + 1
        while self.number - first < _BATCH_LINES and self._fill():
            text, count = "".join(self._waiting), len(self._waiting)
            if "\\" in text and (section := _SECTION.search(text)):
                text = text[: section.start()]
                count = text.count("\n")
            texts.append(text)
            self.number += count
            del self._waiting[:count]
            if self._waiting:
                break
        return first, "".join(texts)

    def _fill(self) -> bool:
        self._waiting = self._waiting or next(self._blocks, [])
        return bool(self._waiting)


class _Reader:
    def __init__(self, lines: _Lines) -> None:
        self._lines = lines
        self._ids = {word.encode(): index for index, word in enumerate(SPECIAL_WORDS)}
        self._words = list(SPECIAL_WORDS)
        self._ids[b"<UNK>"], self._ids[b"<S>"], self._ids[b"</S>"] = self._ids.values()
        self._tables: list[Table] = []

    def read(self, max_order: int = MAX_ORDER) -> NgramModel:
        counts, line = self._header()
        for order, count in enumerate(counts[:max_order], 1):
            self._expect(f"\\{order}-grams:", line)
            self._tables.append(self._section(order, count, is_highest=order == len(counts)))
            line = self._lines.take()
        if len(counts) <= max_order:
            self._expect("\\end\\", line)
            while self._lines.take() is not None:  # A packed file's checksum is verified at its end.
                pass
        return NgramModel(_composed(self._words), self._tables)

    def _expect(self, expected: str, line: str | None) -> None:
        if line is None:
            raise self._lines.error(f"the file ends before {expected}, so it is cut short")
        if line != expected:
            raise self._lines.error(f"expected {expected}, found: {line:.60}")

    def _header(self) -> tuple[list[int], str | None]:
        """The number of n-grams of each order, and the line after them."""
        lines, counts = self._lines, list[int]()
        while (line := lines.take()) != "\\data\\":
            if line is None or lines.number > MAX_PREAMBLE_LINES:
                raise DataError(f"{lines.path}: is no ARPA file: none of its first {lines.number} lines is \\data\\")
        while (line := lines.take()) is not None and not (counts and line.startswith("\\")):
            if not (match := _COUNT.fullmatch(line)) or int(match[1]) != len(counts) + 1:
                raise lines.error(f"expected 'ngram {len(counts) + 1}=COUNT', found: {line:.60}")
            counts.append(int(match[2]))
            if sum(counts) > MAX_NGRAMS or len(counts) > MAX_ORDER:
                raise lines.error(f"the model is over the limit of {MAX_NGRAMS:,} n-grams or the order {MAX_ORDER}")
        return counts or [0], line

    def _section(self, order: int, count: int, *, is_highest: bool) -> Table:
        lines, filled = self._lines, 0
        keys, numbers = np.empty(count, np.int64), np.empty(count, np.int32)
        log_probs, backoffs = np.empty(count, np.float32), np.zeros(count, np.float32)
        for first, text in lines.batches():
            batch = _Batch(text, first, order, lines)
            if filled + len(batch.numbers) > count:
                raise lines.error(f"is past the header's {count:,} {order}-grams", batch.numbers[count - filled])
            rows = slice(filled, filled := filled + len(batch.numbers))
            numbers[rows], log_probs[rows] = batch.numbers, batch.log_probs()
            keys[rows], backoffs[rows] = self._keys(batch), batch.backoffs(allowed=not is_highest)
        if filled < count:
            raise lines.error(f"the {order}-grams end after {filled:,}, but the header has {count:,}")
        if order == 1:
            for word in (START, END):
                if SPECIAL_WORDS.index(word) not in keys:
                    raise lines.error(f"the 1-grams end without {word}")
            if (unknown := SPECIAL_WORDS.index(UNKNOWN)) not in keys:
                keys, numbers = np.append(keys, unknown), np.append(numbers, 0)
                log_probs, backoffs = np.append(log_probs, np.float32(MISSING_UNKNOWN)), np.pad(backoffs, (0, 1))
        by_key = keys.argsort()
        keys.sort()
        if len(repeats := np.flatnonzero(keys[1:] == keys[:-1])):
            earlier, later = sorted(numbers[by_key[repeats[0] : repeats[0] + 2]])
            raise lines.error(f"repeats the {order}-gram of line {earlier}", later)
        return Table(keys, log_probs[by_key], backoffs[:0].copy() if is_highest else backoffs[by_key])

    def _keys(self, batch: "_Batch") -> np.ndarray:
        if batch.order == 1:
            for word in batch.column(1):
                if self._ids.setdefault(word, len(self._words)) == len(self._words):
                    self._words.append(word.decode())
        keys = self._word_ids(batch, 1)
        for position, table in enumerate(self._tables, 2):
            contexts = keys if position == 2 else find_rows(table.keys, keys)
            batch.require(contexts != ABSENT, f"its first {position - 1} words are no {position - 1}-gram of the file")
            keys = keys_of(contexts, self._word_ids(batch, position))
        return keys

    def _word_ids(self, batch: "_Batch", position: int) -> np.ndarray:
        ids = np.fromiter(map(self._ids.get, batch.column(position), repeat(ABSENT)), np.int64, len(batch.numbers))
        batch.require(ids != ABSENT, f"its word {position} is not among the 1-grams")
        return ids


class _Batch:
    """Lines of n-grams, taken apart into fields. `numbers` has the number of each line that isn't blank."""

    def __init__(self, text: str, first_number: int, order: int, lines: _Lines) -> None:
        # Bytes split at ASCII's white space only. A word may have a no-break space.
        fields = f"{text}\n".encode().replace(b"\n", b" %b " % _LINE_END).split()
        self._fields = np.array(fields, dtype=object)
        ends = np.flatnonzero(self._fields == np.array(_LINE_END, dtype=object))
        lengths = np.diff(ends, prepend=-1) - 1
        used = np.flatnonzero(lengths)
        self.order, self.numbers, self._lines = order, first_number + used, lines
        self._starts, self._lengths = (ends - lengths)[used], lengths[used]
        expected = f"expected a log probability, {order} word{'s' * (order > 1)} and perhaps a back-off weight"
        self.require(np.isin(self._lengths, (order + 1, order + 2)), expected)

    def column(self, position: int) -> list[bytes]:
        return self._fields[self._starts + position].tolist()

    def log_probs(self) -> np.ndarray:
        values = _floats(self.column(0))
        self.require(values <= 0, "its log probability must be a number that is at most 0")
        return np.where(values < np.finfo(np.float32).min, LOG_ZERO, values)

    def backoffs(self, *, allowed: bool) -> np.ndarray:
        values, is_given = np.zeros(len(self.numbers)), self._lengths == self.order + 2
        values[is_given] = _floats(self._fields[self._starts[is_given] + self.order + 1].tolist())
        values[values == -np.inf] = LOG_ZERO
        self.require(abs(values) < np.finfo(np.float32).max, "it has a word too many, or a bad back-off weight")
        self.require(allowed | (values == 0), "an n-gram of the highest order can't have a back-off weight")
        return values

    def require(self, is_good: np.ndarray, cause: str) -> None:
        """Raises for the first line that isn't good."""
        if not is_good.all():
            row = int(is_good.argmin())
            line = b" ".join(self._fields[self._starts[row] :][: self._lengths[row]]).decode()
            raise self._lines.error(f"{cause}: {line:.80}", self.numbers[row])


def _floats(fields: Sequence[bytes]) -> np.ndarray:
    """NaN stands for what is no number."""
    try:
        return np.fromiter(map(float, fields), np.float64, len(fields))
    except ValueError:
        return np.array([np.nan]) if len(fields) == 1 else np.concatenate([_floats([each]) for each in fields])


def _composed(words: Sequence[str]) -> list[str]:
    """The words with their accents composed, as transcripts have them, unless that would make two words one."""
    taken, composed = set(words), []
    for word in words:
        composed.append(word if normalized(word) in taken else normalized(word))
        taken.add(composed[-1])
    return composed
