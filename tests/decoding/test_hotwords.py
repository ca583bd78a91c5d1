"""Lists of hotwords, as users write them."""

import gzip

import pytest

from recipe.base.errors import BoulderError
from recipe.speech.decoding.hotwords import DEFAULT_BOOST, MAX_HOTWORDS, checked_hotwords, read_hotwords, total_boost

TEXT = "NEW  YORK\t: 8\n\nCafe\u0301\n12:30:2.5\nNEW YORK:8\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.txt", TEXT.encode()),
        ("windows.txt", TEXT.replace("\n", "\r\n").encode("utf-8-sig")),
        ("wide.txt", TEXT.encode("utf-16")),
        ("packed.gz", gzip.compress(TEXT.encode(), mtime=0)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_is_read_however_it_was_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_hotwords(tmp_path / name) == {"12:30": 2.5, "Caf\u00e9": DEFAULT_BOOST, "NEW YORK": 8}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("B: much", "expected a boost after the last colon, found 'much'"),
        ("B: -1", "the boost of 'B' must be a number from 0 to 100"),
        ("B: nan", "the boost of 'B' must be a number from 0 to 100"),
        (": 3", "a hotword must be text"),
        ("A: 3", "the hotword 'A' has two boosts, 5 and 3"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    (tmp_path / "words.txt").write_text(f"A\n{line}\n")
    with pytest.raises(BoulderError, match=f"words.txt, line 2: {message}"):
        read_hotwords(tmp_path / "words.txt")


@pytest.mark.parametrize("hotwords", ["BOULDER", [3], {"A": "3"}, {"A": True}, list(map(str, range(MAX_HOTWORDS + 1)))])
def test_what_is_no_list_of_hotwords_is_refused(hotwords):
    with pytest.raises(BoulderError, match=r"hotword|boost"):
        checked_hotwords(hotwords)


def test_overlapping_phrases_count_once():
    hotwords = {"a b": 3, "b c": 4, "a": 2}
    assert [total_boost(text.split(), hotwords) for text in ("", "ab", "a b", "a b c", "a a b")] == [0, 0, 3, 6, 5]
