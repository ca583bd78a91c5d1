"""Breaks bracketed Python text into lines. It uses no formatter, whose output would vary by version."""

import json
import re
import textwrap

WIDTH = 120
INDENT = "    "


class Group:
    """Items between brackets, each with a prefix such as `"key": `."""

    def __init__(self, opening: str, items: "list[tuple[str, Text]]", closing: str, is_tuple: bool = False) -> None:
        self.opening, self.items, self.closing = opening, items, closing
        comma = "," if is_tuple and len(items) == 1 else ""
        self.flat: str = opening + ", ".join(prefix + flat(item) for prefix, item in items) + comma + closing


Text = str | Group

_NUMBER = re.compile(r"-?[0-9][0-9.e+-]*")
_SURROGATE = re.compile("[\ud800-\udfff]")


def flat(text: Text) -> str:
    return text if isinstance(text, str) else text.flat


def quote(text: str) -> str:
    """A string literal. `repr` escapes what its version of Unicode doesn't know."""
    return ascii(text) if _SURROGATE.search(text) else json.dumps(text, ensure_ascii=False)


def lay_out(text: Text, prefix: str = "", margin: str = "") -> str:
    """On one line if it fits, and otherwise an item a line."""
    line = margin + prefix + flat(text)
    if isinstance(text, str) or len(line) < WIDTH or not text.items:
        return line
    inner = margin + INDENT
    if all(not key and isinstance(item, str) and _NUMBER.fullmatch(item) for key, item in text.items):
        numbers = " ".join(f"{item}," for _, item in text.items)
        lines = [inner + row for row in textwrap.wrap(numbers, 100, break_long_words=False, break_on_hyphens=False)]
    else:
        lines = [lay_out(item, key, inner) + "," for key, item in text.items]
    return "\n".join([margin + prefix + text.opening, *lines, margin + text.closing])
