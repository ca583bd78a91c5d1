"""What `Transcriber`, `boulder transcribe` and `boulder align` take and give."""

import io
import json
import os
import pty
import shutil
import subprocess
import sys

import av
import numpy as np
import pytest
import soundfile
import soxr

from recipe.base.errors import BoulderError, DataError
from recipe.commands import main
from recipe.speech.inference import Transcriber, Transcript
from recipe.speech.inference.subtitles import as_srt, as_webvtt
from recipe.speech.inference.transcriber import Segment
from recipe.speech.scoring.ctm import TimedWord

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def transcriber(trained):
    return Transcriber(trained.onnx)


@pytest.fixture(scope="module")
def texts(trained):
    return dict(line.split("\t") for line in (trained.tones / "train.tsv").read_text().splitlines()[1:])


def encoded(path, samples, codec):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=48000, layout="mono")
        frame = av.AudioFrame.from_ndarray(soxr.resample(samples, 16000, 48000)[None], "flt", "mono")
        frame.sample_rate = 48000
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def test_arrays_and_file_objects_give_the_files_text(trained, transcriber, texts):
    path, expected = trained.tones / "train1.wav", texts["train1.wav"]
    floats, ints = (soundfile.read(path, dtype=dtype)[0] for dtype in ("float64", "int16"))
    with path.open("rb") as file:
        results = [transcriber.transcribe(each) for each in (path, file, io.BytesIO(path.read_bytes()))]
    results += [transcriber.transcribe(each, 16000) for each in (floats, ints, np.stack([ints, ints], 1))]
    results.append(transcriber.transcribe(soxr.resample(floats, 16000, 44100), 44100))
    results += transcriber.transcribe_many([path, floats], 16000)
    assert [(each.text, each.duration) for each in results] == [(expected, 0.95)] * 9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros(800),), "an array needs its sample_rate"),
        ((np.zeros((2, 800)), 16000), r"has the shape \[2, 800\]"),
        ((np.zeros(800, np.int64), 16000), "holds int64"),
        ((np.full(800, np.nan), 16000), "not finite"),
        ((np.zeros(0), 16000), "the array has no samples"),
        (("a.wav", 16000), "sample_rate is for arrays"),
        ((io.StringIO("text"),), "a binary file object"),
        ((io.BytesIO(b"no audio at all"),), "the file object cannot be read as audio"),
    ],
)
def test_what_is_no_audio_is_refused(transcriber, arguments, message):
    with pytest.raises(BoulderError, match=message):
        transcriber.transcribe(*arguments)


@pytest.mark.parametrize(("name", "codec"), [("a.m4a", "aac"), ("a.webm", "libopus")])
def test_m4a_and_webm_are_read_whole_or_refused(trained, transcriber, tmp_path, monkeypatch, name, codec):
    samples = np.tile(soundfile.read(trained.tones / "train1.wav", dtype="float32")[0], 4)
    path = encoded(tmp_path / name, samples, codec)
    content = path.read_bytes()
    from_file, from_memory = transcriber.transcribe(path), transcriber.transcribe(io.BytesIO(content))
    assert from_file == from_memory and from_file.text and from_file.duration == pytest.approx(3.8, abs=0.05)
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(DataError, match=f"{name} (is cut off|cannot be read)"):
        transcriber.transcribe(path)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(DataError, match="needs PyAV: run `pip install av`"):
        transcriber.transcribe(path)


def test_batches_give_each_recording_its_own_result_in_order(trained, transcriber, texts):
    paths, seconds = [trained.tones / name for name in list(texts) * 4], []
    paths.insert(30, trained.tones / "absent.wav")
    results = list(transcriber.transcribe_many(paths, word_times=True, return_errors=True, progress=seconds.append))
    assert "absent.wav" in str(results.pop(30)) and [each.text for each in results] == list(texts.values()) * 4
    assert results[5].words == transcriber.transcribe(paths[5], word_times=True).words
    assert sum(seconds) == pytest.approx(sum(each.duration for each in results)) and len(seconds) < 12
    with pytest.raises(DataError, match=r"absent\.wav"):
        list(transcriber.transcribe_many(paths))


def test_a_known_text_is_aligned_as_it_is_written_across_pieces(trained, texts):
    names = list(texts)[1::2]  # of three words each
    samples = np.concatenate([soundfile.read(trained.tones / name)[0] for name in names])
    text = " \u2013 ".join(f"{texts[name].capitalize()}!" for name in names)
    words = Transcriber(trained.onnx, max_seconds=2).align(samples, text, 16000).words
    assert [word.word for word in words] == text.replace("\u2013", "").split()
    middles = [0.95 * (index // 3) + 0.2 + 0.25 * (index % 3) for index in range(len(words))]
    assert all(word.start < middle < word.end < word.start + 0.5 for word, middle in zip(words, middles, strict=True))


@pytest.mark.parametrize(
    ("text", "message"), [("low 42", "can't spell '42'"), ("?", "no words"), ("low " * 40, "too short")]
)
def test_a_text_that_cannot_be_aligned_is_refused(trained, transcriber, text, message):
    with pytest.raises(DataError, match=f"train0.wav: .*{message}"):
        transcriber.align(trained.tones / "train0.wav", text)


def test_subtitles_break_at_pauses_and_at_two_lines_and_keep_text_as_text():
    words = [TimedWord("<b>&-->", 0.5, 1.0), *(TimedWord("x" * 20, 3600 + n / 2, 3600.5 + n / 2) for n in range(5))]
    line = f"{'x' * 20} {'x' * 20}"
    assert as_srt(transcript := Transcript(text="", duration=3603, words=words)).split("\n\n") == [
        "1\n00:00:00,500 --> 00:00:01,000\n<b>&->",
        f"2\n01:00:00,000 --> 01:00:02,000\n{line}\n{line}",
        f"3\n01:00:02,000 --> 01:00:02,500\n{'x' * 20}",
        "",
    ]
    assert as_webvtt(transcript).startswith("WEBVTT\n\n00:00:00.500 --> 00:00:01.000\n&lt;b&gt;&amp;--&gt;\n\n")
    assert (
        as_srt(Transcript(text="a", duration=9, segments=[Segment(0, 9, "a")]))
        == "1\n00:00:00,000 --> 00:00:09,000\na\n\n"
    )


def test_the_command_takes_folders_and_writes_a_file_for_each_recording(trained, texts, tmp_path, capsys):
    for name in ("a/x.wav", "b/x.WAV", "b/.hidden.wav", "b/notes.txt"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(trained.tones / "train0.wav", tmp_path / "in" / name)
    command = ["transcribe", str(trained.onnx), str(tmp_path / "in")]
    assert main(command) == 0
    assert capsys.readouterr().out == "".join(
        f"{tmp_path}/in/{name}\t{texts['train0.wav']}\n" for name in ("a/x.wav", "b/x.WAV")
    )
    assert main([*command, "--format", "srt"]) == 1 and "need --output-dir" in capsys.readouterr().err
    command += ["--format", "vtt", "--output-dir", str(tmp_path / "out")]
    assert main(command) == 0
    assert all(texts["train0.wav"] in (tmp_path / f"out/{name}/x.vtt").read_text() for name in "ab")
    assert main(command) == 1 and "exists already" in capsys.readouterr().err


def test_the_command_aligns_words_or_a_text_file(trained, texts, tmp_path, capsys):
    (tmp_path / "said.txt").write_text(texts["train0.wav"].replace(" ", "\r\n"), encoding="utf-8-sig")
    command, printed = ["align", str(trained.onnx), str(trained.tones / "train0.wav")], []
    for text in (texts["train0.wav"], str(tmp_path / "said.txt")):
        assert main([*command, text, "--format", "json"]) == 0
        printed.append(json.loads(capsys.readouterr().out))
    assert printed[0] == printed[1] and [word["word"] for word in printed[0]["words"]] == texts["train0.wav"].split()
    assert main([*command, "absent.txt"]) == 1 and "absent.txt" in capsys.readouterr().err


def test_it_reads_standard_input_and_shows_progress_in_a_terminal(trained, texts):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "recipe.commands", "transcribe", trained.onnx, "-"]
    audio, environment = (trained.tones / "train0.wav").read_bytes(), os.environ | {"TERM": "xterm"}
    done = subprocess.run(command, input=audio, stdout=subprocess.PIPE, stderr=theirs, env=environment, check=True)
    shown = os.read(ours, 1 << 16)
    for descriptor in (ours, theirs):
        os.close(descriptor)
    assert done.stdout.decode() == texts["train0.wav"] + "\n" and b"min of audio" in shown
