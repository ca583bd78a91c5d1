"""How LmDataset turns a line into symbols when it is given a symbol file instead of a vocabulary."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from recipe.base.errors import DataError
from recipe.base.files import FilePath, read_text
from recipe.base.literals import is_pickle
from recipe.returnn.data.vocabulary import check_indices, read_labels


@dataclass(frozen=True, kw_only=True)
class Spelling:
    """RETURNN's `parse_orth_opts`. A special is a part in square brackets, such as [NOISE]."""

    word_based: bool | None = None
    prefix: list[str] | None = None
    postfix: list[str] | None = None
    remove_chars: str = "(){}"
    square_brackets_for_specials: bool = True
    upper_case_special: bool = True

    def symbols(self, line: str) -> list[str]:
        line = " ".join(line.translate(dict.fromkeys(map(ord, self.remove_chars))).split())
        return [*(self.prefix or ()), *self.split(line), *(self.postfix or ())]

    def split(self, text: str) -> list[str]:
        if not (self.square_brackets_for_specials and "[" in text):
            return text.split() if self.word_based else list(text)
        symbols: list[str] = []
        for part, is_special in _parts(text):
            if is_special:
                symbols.append(part.upper() if self.upper_case_special else part)
            elif not self.word_based:
                symbols.extend(part)
            else:
                words = part.split()
                if symbols and words and not part[0].isspace():  # As in "[laughter]-yes", which is one word.
                    symbols[-1] += words.pop(0)
                symbols.extend(words)
        return symbols


def _parts(text: str) -> Iterator[tuple[str, bool]]:
    """The text cut at its outermost square brackets, each part with whether it is in brackets."""
    start = depth = 0
    for bracket in re.finditer(r"[\[\]]", text):
        if bracket[0] == "[":
            if depth == 0:
                yield text[start : bracket.start()], False
                start = bracket.start()
            depth += 1
        elif depth:
            depth -= 1
            if depth == 0:
                yield text[start : bracket.end()], True
                start = bracket.end()
    yield text[start:], depth > 0


def replace_symbols(
    symbols: Sequence[str], replacements: Mapping[str, Sequence[str]], *, known: Collection[str] | None, space: str
) -> list[str]:
    """Applies `replacements`, keeps only the `known` symbols if given, and collapses runs of `space`."""
    result: list[str] = []
    for symbol in symbols:
        for new in replacements.get(symbol, (symbol,)):
            if (known is None or new in known) and not (new == space and result[-1:] == [space]):
                result.append(new)
    return result


def read_replacements(path: FilePath, *, word_based: bool) -> dict[str, list[str]]:
    """A JSON object from a symbol to the text that replaces it."""
    try:
        table = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise DataError(f"{path}, line {error.lineno}: is not JSON: {error.msg}") from None
    except RecursionError:
        raise DataError(f"{path}: is nested too deeply") from None
    if not isinstance(table, dict) or not all(isinstance(text, str) for text in table.values()):
        raise DataError(f"{path}: expected a JSON object from a symbol to the text that replaces it")
    return {symbol: Spelling(word_based=word_based).split(text) for symbol, text in table.items()}


def read_symbol_map(path: FilePath) -> dict[str, int]:
    """Symbol to index, from lines of the form "SYMBOL INDEX", a dict literal or a pickled dict."""
    if is_pickle(path) or re.match(r"""\s*\{\s*u?['"]""", text := read_text(path)):
        return read_labels(path)
    indices: dict[str, int] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not (fields := line.split()):
            continue
        if len(fields) != 2 or not re.fullmatch("[0-9]{1,9}", fields[1]):
            raise DataError(f"{path}, line {number}: expected a symbol and its index, found {line!r:.60}")
        if fields[0] in indices:
            raise DataError(f"{path}, line {number}: the symbol {fields[0]!r} is repeated")
        indices[fields[0]] = int(fields[1])
    return check_indices(indices, path)
