import numpy as np
import pytest
import soundfile

from recipe.base.errors import DataError
from recipe.speech.audio import reading as audio
from recipe.speech.audio.reading import read_audio, read_blocks, read_header

RATE = 16000
TIME = np.arange(8 * RATE) / RATE
SWEEPS = 0.3 * np.sin(2 * np.pi * np.outer(TIME * (200 + 20 * TIME), [1, 2]))
KINDS = {
    "a.wav": {},
    "a.flac": {},
    "a.ogg": {},
    "a.opus": {"format": "OGG", "subtype": "OPUS"},
    "a.mp3": {"compression_level": 0.9, "bitrate_mode": "CONSTANT"},
    "b.mp3": {},
    "a.sph": {"format": "NIST"},
    "b.sph": {"format": "NIST", "subtype": "ULAW"},
}


@pytest.mark.parametrize("name", KINDS)
def test_blocks_segments_and_bytes_agree_with_the_whole_file(tmp_path, name, monkeypatch):
    monkeypatch.setattr(audio, "BLOCK_FRAMES", 5000)
    soundfile.write(path := tmp_path / name, SWEEPS, RATE, **KINDS[name])
    whole, _ = soundfile.read(path, dtype="float32")
    assert read_header(path) == (len(whole), RATE, 2) and whole.std() == pytest.approx(SWEEPS.std(), rel=0.1)
    samples, rate = read_audio("in a zip", content=path.read_bytes())
    assert rate == RATE and np.abs(samples - whole).max() < 1e-4
    for start in (0.001, 1.5, 4.321, 7.5):
        segment = np.concatenate(list(read_blocks(path, RATE, start=start, end=start + 0.5, channel=1)))
        first = round(start * RATE)
        np.testing.assert_allclose(segment, whole[first : first + RATE // 2, 1], atol=1e-3)


def test_a_segment_is_read_without_the_rest(tmp_path):
    soundfile.write(path := tmp_path / "a.flac", SWEEPS, RATE)
    expected, _ = read_audio(path, start=7, end=7.5)
    content = bytearray(path.read_bytes())
    content[len(content) // 5 : len(content) // 5 + 500] = bytes(500)
    path.write_bytes(content)
    np.testing.assert_array_equal(read_audio(path, start=7, end=7.5)[0], expected)
    with pytest.raises(DataError, match=r"a\.flac"):
        read_audio(path)


def test_packed_sphere_says_what_to_do(tmp_path):
    soundfile.write(path := tmp_path / "a.sph", SWEEPS, RATE, format="NIST")
    content = path.read_bytes()
    header = content[:1024].replace(b"-s3 pcm", b"-s26 pcm,embedded-shorten-v2.00")[:1024]
    path.write_bytes(header + content[1024:])
    with pytest.raises(DataError, match=r"a\.sph .* sph2pipe"):
        read_audio(path)


@pytest.mark.parametrize("content", [b"", b"RIFF", b"not audio" * 100])
def test_unreadable_bytes_are_named(content):
    with pytest.raises(DataError, match=r"z\.zip/a\.ogg cannot be read as audio"):
        read_audio("z.zip/a.ogg", content=content)


def test_a_cut_wav_file_is_refused_and_a_streamed_one_is_not(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", SWEEPS, RATE)
    content = path.read_bytes()
    with pytest.raises(DataError, match="a is cut off at 1 s"):
        read_header("a", content=content[: 44 + 4 * RATE])
    assert read_header("a", content=content[:40] + b"\x00\xf0\xff\x7f" + content[44:]).seconds == 8


@pytest.mark.parametrize("name", ["a.ogg", "a.opus", "b.mp3", "a.sph", "b.sph"])
def test_other_cut_files_are_refused_too(tmp_path, name):
    soundfile.write(path := tmp_path / name, SWEEPS, RATE, **KINDS[name])
    content = (b"ID3\3\0\0\0\0\1\2" + bytes(130)) * name.endswith("mp3") + path.read_bytes()
    assert read_header(name, content=content).seconds == 8
    path.write_bytes(content[: len(content) * 3 // 4])
    with pytest.raises(DataError, match=f"{name} is cut off"):
        read_header(path)


def without_first_frame(path):
    """That of an MP3 file states the length."""
    content = path.read_bytes()
    return content[content.index(content[:2], 4) :]


@pytest.mark.parametrize("rate", [16000, 44100])
def test_an_mp3_file_is_not_read_only_as_far_as_its_first_frame_suggests(tmp_path, rate):
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, rate // 2)
    soundfile.write(path := tmp_path / "a.mp3", np.pad(noise, (0, 2 * rate)), rate)
    with pytest.raises(DataError, match="a has a variable bit rate"):
        read_header("a", content=without_first_frame(path))


def test_a_segment_may_end_at_the_estimated_end_of_an_mp3_file(tmp_path):
    soundfile.write(path := tmp_path / "a.mp3", SWEEPS, RATE, **KINDS["a.mp3"])
    content = b"ID3\3\0\0\0\0\1\2" + bytes(130) + without_first_frame(path)
    whole, _ = read_audio("a", content=content)
    header = read_header("a", content=content)
    assert header.frames > len(whole)
    np.testing.assert_array_equal(read_audio("a", content=content, end=header.seconds)[0], whole)
