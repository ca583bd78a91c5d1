"""What other toolkits write and mean, beyond the plain form of their formats."""

import unicodedata

import pytest

from recipe.base.errors import DataError
from recipe.speech.corpora.folder import list_corpus
from recipe.speech.corpora.importing import import_corpus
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


def test_bliss_alternatives_and_a_speaker_described_in_the_segment(imported):
    inner = "<alternatives><orth>two</orth><orth>too</orth></alternatives>"
    orth = f"<orth>one<alternatives> <orth>and {inner}</orth><orth>or {inner}</orth></alternatives>three</orth>"
    described = '<speaker-description name="{}"><gender>female</gender></speaker-description>'
    segments = f"<segment>{described.format('ann')}{orth}</segment><segment><orth>x</orth></segment>"
    recording = f'<recording name="r" audio="a.wav">{described.format("eve")}{segments}</recording>'
    found = imported({"train.xml": f'<corpus name="c">{recording}</corpus>'})
    assert [(row.text, row.speaker) for row in found] == [("one and two three", "ann"), ("x", None)]


def test_nemo_lists_of_one_text_files_repeated_rows_and_the_home_folder(imported, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    records = [
        {"audio_filepath": ["a.wav"], "channel_selector": [1], "text": "one", "Text": "One!", "recording_id": "r"},
        *[{"audio_filepath": "a.wav", "text_filepath": "a.txt"}] * 2,
        {"audio_filepath": "~/a.wav", "text": "home"},
    ]
    found = imported({"train.json": json_lines(records), "a.txt": "from a file\n"})
    assert [(row.id, row.text, row.channel) for row in found] == [
        ("a.wav#1", "one", 1),
        ("a.wav", "from a file", None),
        ("a.wav~2", "from a file", None),
        (str(tmp_path / "a.wav"), "home", None),
    ]


def test_lhotse_cuts_that_are_perturbed_padded_or_without_speech(imported):
    fast = cut(1, 0, ("fast", 0))
    fast["recording"]["transforms"] = [{"name": "Speed", "kwargs": {"factor": 1.25}}]
    padding = {"type": "PaddingCut", "cut": {"duration": 1}}
    padded = {"type": "MixedCut", "tracks": [padding, {"type": "MonoCut", "cut": cut(1, 1, ("in", 0)), "offset": 1}]}
    found = imported({"train.jsonl": json_lines([cut(0, 0), fast, padded])})
    assert [(row.id, row.start, row.end, row.speed, row.duration) for row in found] == [
        ("fast", 1.25, 3.75, 1.25, 2),
        ("in", 1, 3, 1, 2),
    ]


def test_an_untranscribed_supervision_is_not_taken_for_silence(imported):
    del (untranscribed := cut(0, 0, ("a", 0)))["supervisions"][0]["text"]
    with pytest.raises(DataError, match="line 1: 'text' is missing"):
        imported({"train.jsonl": json_lines([untranscribed])})


@pytest.mark.parametrize(
    ("command", "channel"),
    [
        ("flac -dcs a.wav", None),
        ("flac --totally-silent a.wav -c -d", None),
        ("flac -c -d -s a.wav | sox -t wav - -r 8000 -t wav - remix 2", 1),
        ("sox -c 1 -t wavpcm -e signed-integer a.wav -t wavpcm -", None),
        ("sox -c 1 -t wavpcm -s a.wav -r 16000 -t wavpcm -", None),
        ("/usr/bin/sox 'a.wav' -t wav -b 16 --channels 1 - rate -h 16k dither", None),
        ("sox a.wav -t wav - remix 1", 0),
        ("sph2pipe -f wav -p -c 2 a.wav|sox -R -t wav - -t wav - remix 1 rate 16000", 1),
        ("sph2pipe a.wav -f wav -c 2 -p | ffmpeg -threads 1 -i pipe:0 -ar 8000 -f wav -threads 1 pipe:1", 1),
        ("ffmpeg -threads 1 -i a.wav -ar 16000 -map_channel 0.0.1  -f wav -threads 1 pipe:1", 1),
        ("ffmpeg -i a.wav -af 'pan=mono|c0=c1' -f wav -", 1),
        ("ffmpeg -i a.wav -f wav -ar 16000 -ab 16 -ac 1 -", None),
        ('ffmpeg -v 8 -y -i "a.wav" -vn -acodec pcm_s16le -f wav /dev/stdout', None),
        ("cat a.wav | sox -t wav - -t wav -", None),
        ("mpg123 -q -w - a.wav", None),
        ("lame --decode --quiet a.wav -", None),
        ("ffmpeg -i a.wav -f wav - < /dev/null 2>/dev/null | sox -G - -t wav - remix 2 2> /dev/null", 1),
    ],
)
def test_commands_that_only_decode_are_read_as_files(imported, command, channel):
    (row,) = imported({"train/wav.scp": f"u {command} |\n", "train/text": "u hi\n"})
    assert (row.audio.name, row.channel, row.duration) == ("a.wav", channel, 4)


@pytest.mark.parametrize(
    "command",
    [
        "sox -r 8000 a.wav -t wav -",
        "sox a.wav b.wav -t wav -",
        "sox a.wav -t wav - remix 1,2 vol 2",
        "sox a.wav -t wav - trim 1",
        "sox a.wav -c 1 -t wav - | sox - -t wav - remix 2",
        "sph2pipe -t 0:1 a.wav",
        "flac --skip=9 -dc a.wav",
        "ffmpeg -i a.wav -ss 1 -f wav -",
        "ffmpeg -i a.wav -af 'atempo=2' -f wav -",
        "cat a.wav | cat b.wav",
        "cat a.wav || cat b.wav",
        "cat -",
        "cat a.wav >/dev/null",
        "",
    ],
)
def test_commands_that_do_more_are_not(imported, command):
    with pytest.raises(DataError, match="was not run"):
        imported({"train/wav.scp": f"u {command} |\n", "train/text": "u hi\n"})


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
        imported({"train.csv": f"audio,text\n{run},x\na.wav,{run}\n"})
    assert max(lengths) < 200
    assert tidy("e\u0301\u0323 " * 500) == " ".join(["\u1eb9\u0301"] * 500)
