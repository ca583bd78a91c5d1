"""What other toolkits write and mean, beyond the plain form of their formats."""

import unicodedata

import pytest

from recipe.base.errors import DataError
from recipe.speech.corpora.folder import import_corpus, list_corpus
from recipe.speech.text import tidy
from tests.corpora.formats import json_lines, save
from tests.support.jobs import write_tone


@pytest.fixture
def imported(tmp_path):
    write_tone(tmp_path / "a.wav", seconds=4, channels=2)
    write_tone(tmp_path / "b.wav")
    save(tmp_path, {"dev.csv": "audio,text\nb.wav,x\n", "test.csv": "audio,text\nb.wav,x\n"})
    return lambda files: import_corpus(save(tmp_path, files), None)["train"]


@pytest.mark.parametrize(
    ("fields", "span"),
    [
        ({"duration": 3.96}, (0, None)),
        ({"duration": 4.7}, (0, None)),
        ({"duration": 1.5}, (0, 1.5)),
        ({"offset": 1, "duration": 0}, (1, None)),
        ({"offset": 1, "duration": None}, (1, None)),
    ],
)
def test_nemo_reads_as_much_as_the_duration_says(imported, fields, span):
    (row,) = imported({"train.json": json_lines([{"audio_filename": "a.wav", "normalized_text": "hi", **fields}])})
    assert (row.text, row.start, row.end, row.duration) == ("hi", *span, (span[1] or 4) - span[0])


def cut(start, channel, *supervisions):
    recording = {"id": "r", "sources": [{"type": "file", "channels": [0, 1], "source": "a.wav"}]}
    listed = [{"id": name, "start": at, "duration": 2, "channel": [0, 1], "text": name} for name, at in supervisions]
    return {"type": "MonoCut", "start": start, "channel": channel, "recording": recording, "supervisions": listed}


def test_lhotse_cuts_that_share_overlapping_supervisions(imported):
    cuts = [cut(0.1, 1, ("a", 0), ("b", 1.1)), cut(1.2, 1, ("a", -1.1000625), ("b", -1e-16))]
    found = imported({"train.jsonl": json_lines(cuts)})
    assert [(row.id, row.start, row.end, row.channel) for row in found] == [("a", 0.1, 2.1, 1), ("b", 1.2, 3.2, 1)]
    with pytest.raises(DataError, match=r"line 2: 'a' is already listed.*\n.*line 3: start must be"):
        imported({"train.jsonl": json_lines([cut(0, 0, ("a", 0)), cut(1, 0, ("a", 0)), cut(1, 0, ("c", -2))])})


def test_a_bliss_segment_without_a_track_is_in_the_first(imported):
    segments = '<segment><orth>a</orth></segment><segment track="1"><orth>b</orth></segment>'
    found = imported(
        {"train.xml": f'<corpus name="c"><recording name="r" audio="a.wav">{segments}</recording></corpus>'}
    )
    assert [row.channel for row in found] == [0, 1]


def test_pipes_are_read_as_files_only_if_they_leave_the_sound_as_it_is(imported):
    def piped(command):
        return imported({"train/wav.scp": f"u {command} |\n", "train/text": "u hi\n"})

    assert [row.audio.name for row in piped("ffmpeg -i a.wav -f wav -ar 16000 -ab 16 -ac 1 -")] == ["a.wav"]
    for command in ("sox -r 8000 a.wav -t wav -", "ffmpeg -i a.wav -ss 1 -f wav -"):
        with pytest.raises(DataError, match="was not run"):
            piped(command)


@pytest.mark.parametrize("column", ["start_time", "Begin (ms)", "StartTime", "channel"])
def test_segments_under_other_names_are_not_taken_for_whole_files(imported, column):
    assert len(imported({"train.csv": f"id,audio,text,{column}\nu,a.wav,x,0\n"})) == 1
    with pytest.raises(DataError, match=r"line 1: the rows of 'a\.wav' differ in .* 'start' and 'end'"):
        imported({"train.csv": f"id,audio,text,{column}\nu,a.wav,x,0\nv,a.wav,y,1\n"})


def test_a_comma_does_not_move_words_into_an_empty_cell(imported):
    with pytest.raises(DataError, match="line 3: 4 cells, but the header has 3"):
        imported({"train.csv": "audio,text,speaker\na.wav,yes,ann\nb.wav,well, no,\n"})
    assert [row.speaker for row in imported({"train.csv": "audio,text,speaker\na.wav,yes,ann,\n"})] == ["ann"]


@pytest.mark.usefixtures("imported")
def test_test_audio_is_found_in_training_under_another_path(tmp_path):
    for path in ("../b.wav", tmp_path / "b.wav"):
        with pytest.raises(DataError, match="is also training data"):
            list_corpus(save(tmp_path, {"train/metadata.csv": f"audio,text\n{path},x\n"}))


def test_an_endless_run_of_accents_is_never_sorted_whole(imported, monkeypatch):
    lengths, normalize = [], unicodedata.normalize
    monkeypatch.setattr(unicodedata, "normalize", lambda form, text: lengths.append(len(text)) or normalize(form, text))
    run = "a" + "\u0301\u0323\u0f73" * 5000
    with pytest.raises(DataError, match=r"no audio file .*\n.*over 10000 characters"):
        imported({"train.csv": f"audio,text\n{run},{run}\n"})
    assert max(lengths) < 200
    assert tidy("e\u0301\u0323 " * 500) == " ".join(["\u1eb9\u0301"] * 500)
