"""Long literals are parsed in pieces, which must not show."""

import ast
import pprint

import numpy as np
import pytest

from recipe.base import literals
from recipe.base.errors import DataError
from recipe.base.literals import dict_items, list_items, parse_literal


@pytest.fixture(autouse=True)
def short_pieces(monkeypatch):
    monkeypatch.setattr(literals, "_PIECE_CHARACTERS", 8)


def random_value(random, depth=0):
    kind = random.integers(2) if depth == 0 else random.integers(2 * (depth > 2), 5)
    items = [] if kind > 2 else [random_value(random, depth + 1) for _ in range(random.integers(6))]
    text = "".join(random.choice(list("a,'\"\\#[]{}()\né"), random.integers(6)))
    return [items, {f"{text}{n}": item for n, item in enumerate(items)}, tuple(items), text, -1.5][kind]


@pytest.mark.filterwarnings("ignore:invalid escape")
def test_random_literals_and_their_misspellings():
    random = np.random.default_rng(0)
    for _ in range(300):
        value = random_value(random)
        text = "# it's [a, comment\n" + pprint.pformat(value, width=30)
        assert parse_literal(text, "file") == value
        position = random.integers(len(text))
        wrong = text[:position] + random.choice(["", ",", "'", "]", "'''", "#"]) + text[position + 1 :]
        try:
            result = parse_literal(wrong, "file")
        except DataError as error:
            assert str(error).startswith("file, line")
        else:
            assert result == ast.literal_eval(wrong)


@pytest.mark.parametrize("text", ["{'one member', 'another one', (1, 2),}", "[set(), {(1, 'a'): {2}}]"])
def test_sets_and_tuples_as_keys(text):
    assert parse_literal(text, "file") == ast.literal_eval(text)


def test_the_items_of_a_dict_come_with_their_lines_also_when_repeated():
    text = "{\n'long key': [1],\n'long key': 2,\n}"
    assert list(dict_items(text, "file")) == [(2, "long key", [1]), (3, "long key", 2)]


def test_items_know_their_lines():
    text = "[\n'first item',\n\n'''a,\n'b',]''', r'\\',',\n[1,\n2]]"
    assert list(list_items(text, "file")) == [(2, "first item"), (4, "a,\n'b',]"), (5, "\\',"), (6, [1, 2])]


@pytest.mark.parametrize(
    "text, message",
    [
        ("{'long key': 1,\n'other key': 2,\n'long key': 3}", "line 3: the key 'long key' is repeated"),
        ("{'long key': 1,\n'other key'}", "line 1: expected a dict"),
        ("['long item',\n'other item',\nprint(1)]", "line 3: print"),
        ("['long item',\n'other item',\n'open]", "line 3: is not a Python literal"),
        ("['long item', 'other item'] + [1]", "line 1: expected a list"),
        ("{'long key': 1,\n[2]: 3}", "line 2: .* can't be the key of a dict"),
        ("[" * 10**4, "is not a Python literal"),
        ("-" * 900 + "1", "is not a literal"),
        (f"[[{'1,' * 10**5}]]", "has an item of over 100000 characters"),
    ],
    ids=range(9),
)
def test_errors_in_later_pieces(text, message, monkeypatch):
    monkeypatch.setattr(literals, "MAX_ITEM_CHARACTERS", 10**5)
    with pytest.raises(DataError, match=message):
        parse_literal(text, "file")


def test_what_repr_writes_is_read_at_any_size_on_request(monkeypatch):
    monkeypatch.setattr(literals, "MAX_ITEM_CHARACTERS", 10)
    value = (1 + 2j, -1.5 - 2j, -3j, {"a": list(range(5000))})
    assert parse_literal(repr(value), "file", limited=False) == value
    with pytest.raises(DataError, match="has an item of over 10"):
        parse_literal(repr(value), "file")
