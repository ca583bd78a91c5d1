import gzip

import pytest

from recipe.base import files
from recipe.base.errors import DataError
from recipe.base.files import atomic_path, open_text, read_bytes, read_text, write_text

TEXT = "größe 1\n\n語 2\n"


def lines_of(path, **options):
    with open_text(path, **options) as lines:
        return list(lines)


@pytest.mark.parametrize("name", ["text", "text.gz"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_is_the_same_however_it_was_saved(tmp_path, name, line_end, encoding):
    content = TEXT.replace("\n", line_end).encode(encoding)
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    assert lines_of(tmp_path / name) == ["größe 1\n", "\n", "語 2\n"]
    assert read_text(tmp_path / name) == TEXT


@pytest.mark.parametrize("read", [lines_of, read_text])
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("text", b"a\ngr\xf6\xdfe\n", "text, line 2: is not UTF-8"),
        ("text", b"a\nb\n\0\n", "text, line 3: is not UTF-8"),
        ("text.gz", gzip.compress(b"a\n" * 100, mtime=0)[:-9], "text.gz: can't be read"),
        ("text.gz", b"a\n", "text.gz: can't be read"),
    ],
)
def test_what_is_not_text_is_refused_with_its_place(tmp_path, read, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=message):
        read(tmp_path / name)


def test_a_line_has_a_limit(tmp_path):
    (tmp_path / "text").write_text("a\n" + "b" * 11)
    with pytest.raises(DataError, match="line 2: is longer than 10 characters"):
        lines_of(tmp_path / "text", max_line=10)


def test_an_error_of_the_caller_is_not_blamed_on_the_file(tmp_path):
    write_text(tmp_path / "text", TEXT)
    with pytest.raises(FileNotFoundError), open_text(tmp_path / "text"):
        (tmp_path / "other").read_text()


def test_writers_that_share_a_path_do_not_disturb_each_other(tmp_path):
    with atomic_path(tmp_path / "file", shared=True) as partial:
        partial.write_text("slow")
        write_text(tmp_path / "file", "quick", shared=True)
        assert read_text(tmp_path / "file") == "quick"
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "slow"}


@pytest.mark.parametrize("read", [lines_of, read_text, read_bytes])
def test_a_checksum_shows_damage_also_through_a_link(tmp_path, read):
    write_text(tmp_path / "text", "a b\n", checksum=True)
    (tmp_path / "link").symlink_to("text")
    assert read(tmp_path / "link")
    (tmp_path / "text").write_text("a c\n")
    with pytest.raises(DataError, match="link: is damaged"):
        read(tmp_path / "link")
    write_text(tmp_path / "text", "a d\n")
    assert read(tmp_path / "link")


def test_the_checksum_of_a_shared_path_is_that_of_the_last_writer(tmp_path, monkeypatch):
    def overtaken(path, sha256_of=files.sha256_of):
        digest = sha256_of(path)
        monkeypatch.undo()
        write_text(path, "fast", shared=True, checksum=True)
        return digest

    monkeypatch.setattr(files, "sha256_of", overtaken)
    write_text(tmp_path / "file", "slow", shared=True, checksum=True)
    assert read_text(tmp_path / "file") == "fast"


def test_a_file_that_is_replaced_while_it_is_verified_is_not_damaged(tmp_path, monkeypatch):
    def overtaken(path, sha256_of=files.sha256_of):
        monkeypatch.undo()
        write_text(path, "new", checksum=True)
        return sha256_of(path)

    write_text(tmp_path / "file", "old", checksum=True)
    monkeypatch.setattr(files, "sha256_of", overtaken)
    assert read_text(tmp_path / "file") == "new"


@pytest.mark.parametrize("bad", ["\0", "x" * 200])
def test_lines_are_whole_and_counted_across_blocks(tmp_path, monkeypatch, bad):
    monkeypatch.setattr(files, "_BLOCK_CHARACTERS", 16)
    good, read = [f"{'ü' * (number % 23)}\x0c\u2028\n" for number in range(99)], []
    (tmp_path / "file").write_text("".join(good) + bad, encoding="utf-8", newline="\r\n")
    with pytest.raises(DataError, match="line 100:"), open_text(tmp_path / "file", max_line=100) as lines:
        read.extend(lines)
    assert read == good
