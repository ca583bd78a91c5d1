import pytest

from recipe.base.errors import DataError
from recipe.speech.manifest import Utterance, read_manifest, write_manifest

HEADER = '{"format": "boulder-manifest", "version": 1}\n'
LINE = '{"id": "u", "audio": "../a.wav", "text": "hi", "duration": 2.0, "speaker": "s", "speed": 0.9}\n'


def test_version_1_is_read_and_written_as_pinned(tmp_path):
    (tmp_path / "sub").mkdir()
    path = tmp_path / "sub" / "m.jsonl"
    utterance = Utterance("u", audio=tmp_path / "a.wav", text="hi", duration=2.0, speaker="s", speed=0.9)
    write_manifest(path, [utterance])
    assert path.read_text() == HEADER + LINE
    assert list(read_manifest(path)) == [utterance]


def test_a_link_to_a_manifest_finds_the_audio(tmp_path):
    (tmp_path / "job" / "output").mkdir(parents=True)
    (tmp_path / "job" / "output" / "m.jsonl").write_text(HEADER + LINE)
    (tmp_path / "link").symlink_to(tmp_path / "job" / "output" / "m.jsonl")
    assert [utterance.audio for utterance in read_manifest(tmp_path / "link")] == [tmp_path / "job" / "a.wav"]


def test_any_text_comes_back(tmp_path):
    utterance = Utterance('"\\', audio=tmp_path / "é.wav", text="a\nb\u2028c\x85 語", duration=1)
    write_manifest(tmp_path / "m", [utterance])
    assert list(read_manifest(tmp_path / "m")) == [utterance]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not a Boulder manifest"),
        ("audio\ttext\n", "not a Boulder manifest"),
        (HEADER.replace("1", "2"), "version 2"),
        (HEADER + LINE + LINE[:20], "line 3"),
        (HEADER + LINE.replace('"speed"', '"pitch"'), "line 2.*pitch"),
        (HEADER + LINE.replace('"speed"', '"start": 1, "end"'), "line 2.*start"),
        (HEADER + LINE.replace('"speed"', '"channel"'), "line 2.*channel"),
        (HEADER + LINE.replace("0.9", "0"), "line 2.*speed"),
        (HEADER + LINE.replace('"hi"', "3"), "line 2.*strings"),
    ],
)
def test_damage_is_named(tmp_path, content, message):
    (tmp_path / "m").write_text(content)
    with pytest.raises(DataError, match=message):
        list(read_manifest(tmp_path / "m"))


def test_a_repeated_id_writes_nothing(tmp_path):
    with pytest.raises(DataError, match="'u' occurs twice"):
        write_manifest(tmp_path / "m", [Utterance("u", audio=tmp_path, text="a", duration=1)] * 2)
    assert not list(tmp_path.iterdir())


def test_an_edited_manifest_opens_as_a_copy_or_once_its_checksum_is_deleted(tmp_path):
    write_manifest(path := tmp_path / "m.jsonl", [Utterance("u", audio=tmp_path / "a.wav", text="hi", duration=1)])
    edited = path.read_text().replace('"hi"', '"ho"').replace("\n", "\r\n").encode("utf-8-sig")
    for each in (path, tmp_path / "copy.jsonl"):
        each.write_bytes(edited)
    with pytest.raises(DataError, match=r"m\.jsonl.*If you edited it.*delete .*/\.m\.jsonl\.sha256"):
        list(read_manifest(path))
    assert [utterance.text for utterance in read_manifest(tmp_path / "copy.jsonl")] == ["ho"]
    (tmp_path / ".m.jsonl.sha256").unlink()
    assert [utterance.text for utterance in read_manifest(path)] == ["ho"]
