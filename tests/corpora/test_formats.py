import gzip
import json
import random
import re
import unicodedata
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import soundfile

from recipe.asr import corpus as asr_corpus
from recipe.asr.released.corpus import get_corpus
from recipe.base.errors import BoulderError, DataError
from recipe.speech.audio.reading import read_utterance
from recipe.speech.corpora.folder import list_corpus
from recipe.speech.corpora.formats import bliss
from recipe.speech.corpora.importing import import_corpus
from recipe.speech.manifest import read_manifest
from tests.corpora import formats
from tests.corpora.formats import WRITERS, Row, json_lines, save
from tests.support.jobs import run, write_librispeech, write_tone

AUDIO = ["long.wav", "é b.wav"]
STEREO = np.random.default_rng(0).uniform(-0.5, 0.5, (8 * 4000, 2)).astype(np.float32)
TEST = [Row("t", "test.wav", "bye", "cy", 0.0, 1.0, 0)]
ROWS = [Row("a", "long.wav", "one", "ann", 0.5, 1.25, 1), Row("b", "long.wav", "two", "bob", 2.0, 3.5, 0)]
SAVED_AS = [
    str.encode,
    lambda text: text.encode("utf-8-sig"),
    lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    lambda text: text.replace("\n", "\n\n").rstrip().encode(),
    lambda text: unicodedata.normalize("NFD", text).encode(),
]


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "a" / "corpus").mkdir(parents=True)
    for name in [*AUDIO, "test.wav"]:
        soundfile.write(folder / name, STEREO, 4000, subtype="FLOAT")
    return folder


def with_test_set(folder, files):
    return save(folder, files | formats.table("data/test" if "data/" in min(files) else "test", TEST))


def entries(folder, **options):
    return list(list_corpus(folder, **options).splits["train"].values())


def problems(folder, read=list_corpus):
    with pytest.raises(DataError) as error:
        read(folder)
    return [line.strip() for line in str(error.value).splitlines()[1:]]


@pytest.fixture(autouse=True)
def audio_for_a_table_in_data(folder):
    write_tone(folder / "data" / "test.wav", seconds=1)


def random_rows(generator):
    rows = []
    for index in range(generator.randint(1, 6)):
        words = ["".join(generator.choices("abé語\"',;<&{\\|", k=generator.randint(1, 4))) for _ in range(index + 1)]
        start, speaker = generator.randrange(24) / 4, generator.choice(["Zoë", "007"])
        times = start, start + generator.randint(1, 8) / 4
        rows.append(Row(f"ü{index}", generator.choice(AUDIO), " ".join(words), speaker, *times, index % 2))
    return rows


@pytest.mark.parametrize("name", WRITERS)
def test_any_corpus_comes_back_from_any_format_however_it_was_saved(folder, name):
    generator = random.Random(name)
    for encode in SAVED_AS * 8:
        rows = random_rows(generator)
        save(folder, WRITERS[name]("train", rows) | WRITERS[name]("test", TEST), encode)
        assert rows == [
            (entry.id.split("/")[-1], entry.audio, entry.text, entry.speaker, entry.start, entry.end, entry.channel)
            for entry in entries(folder)
        ]


@pytest.mark.parametrize("name", WRITERS)
def test_damage_gives_a_message_and_never_a_crash(folder, name):
    generator = random.Random(name)
    junk = [b"", b"\n", b'"', b"\0", b"\xff", b"null", b"[]", b"{}", b"-1", b"1e999", b"true", b"<a>", b"|", b"\\ud800"]
    files = WRITERS[name]("train", ROWS)
    save(folder, files | WRITERS[name]("test", TEST))
    refused = 0
    for _ in range(150):
        file = generator.choice(list(files))
        content = files[file].encode()
        start = generator.randrange(len(content))
        (folder / file).write_bytes(
            content[:start] + generator.choice(junk) + content[start + generator.randrange(6) :]
        )
        refused += 1
        with suppress(BoulderError):
            import_corpus(folder, None)
            refused -= 1
        (folder / file).write_bytes(content)
    assert refused > 50


@pytest.mark.parametrize("name", WRITERS)
def test_missing_audio_and_repeated_ids_come_together(folder, name):
    rows = [*ROWS, ROWS[0], ROWS[1]._replace(id="d", audio="gone.wav")]
    found = problems(with_test_set(folder, WRITERS[name]("train", rows)))
    assert all(", line " in line for line in found)
    for message in ("is already listed (", "there is no audio file 'gone.wav'"):
        assert any(message in line for line in found), found


@pytest.mark.parametrize("name", WRITERS)
def test_segments_share_one_copy_of_their_recording(folder, name):
    corpus = get_corpus(save(folder, WRITERS[name]("train", ROWS) | WRITERS[name]("test", TEST)))
    run(corpus.train.creator)
    (folder / "long.wav").unlink()
    found = {row.text: row for split in (corpus.train, corpus.dev) for row in read_manifest(split.get_path())}
    assert found["one"].audio == found["two"].audio and found["one"].recording == "long"
    assert found["one"].duration == 0.75
    np.testing.assert_array_equal(np.concatenate(list(read_utterance(found["one"], 4000))), STEREO[2000:5000, 1])


@pytest.mark.parametrize("name", WRITERS)
def test_a_silent_utterance_is_imported_and_noted(folder, name):
    rows = [*TEST, TEST[0]._replace(id="quiet", text="", start=0.5)]
    corpus = asr_corpus.get_corpus(save(folder, WRITERS[name]("train", ROWS) | WRITERS[name]("test", rows)))
    assert [row.text for row in read_manifest(run(corpus.test.creator).out_manifest.get_path())] == ["bye", ""]
    (note,) = corpus.notes
    assert note.startswith("The test set has an empty transcript in 1 of its 2 utterances") and "quiet" in note


@pytest.mark.parametrize("name", WRITERS)
def test_bad_rows_are_dropped_and_listed_on_request(folder, name, capsys):
    (folder / "junk.wav").write_text("not audio")
    bad = [TEST[0]._replace(id="gone", audio="gone.wav"), TEST[0]._replace(id="back", start=2.0)]
    rows = [bad[0], *TEST, TEST[0]._replace(id="junk", audio="junk.wav"), bad[1]]
    save(folder, WRITERS[name]("train", ROWS) | WRITERS[name]("test", rows))
    with pytest.raises(DataError, match="drop_bad_rows=True"):
        asr_corpus.get_corpus(folder)
    corpus = asr_corpus.get_corpus(folder, drop_bad_rows=True)
    printed = capsys.readouterr().err
    assert len(corpus.dropped) == (3 if name == "kaldi" else 2)  # Kaldi lists the recording as well as its segment.
    assert all(", line " in row and row in printed for row in corpus.dropped)
    assert corpus.notes == (f"Rows that can't be used were dropped: {len(corpus.dropped)}.",)
    job = run(corpus.test.creator)
    assert [row.id.split("/")[-1] for row in read_manifest(job.out_manifest.get_path())] == ["t"]
    assert re.fullmatch(r".*, line \d+: junk.wav cannot be read as audio.*\n", Path(job.out_dropped).read_text())


def test_segments_must_lie_in_the_audio_and_outside_the_training_data(folder):
    rows = [ROWS[0]._replace(end=8.4), ROWS[1]._replace(end=9), ROWS[1]._replace(id="c", channel=2)]
    assert problems(with_test_set(folder, formats.table("train", rows)), lambda _: import_corpus(folder, None)) == [
        "train.tsv, line 3: long.wav ends at 8 s, but the segment reaches 9 s",
        "train.tsv, line 4: long.wav has no channel 2: it has 2, counted from 0",
    ]
    tested = [ROWS[0]._replace(channel=0), ROWS[1]._replace(start=3.5, end=4), ROWS[1]._replace(id="c", start=3)]
    save(folder, formats.table("train", ROWS) | formats.table("test", tested))
    assert problems(folder) == ["test.tsv, line 4: 'long.wav' is also training data (train.tsv, line 3)"]


def test_common_voice(folder):
    header = "client_id\tpath\tsentence\tup_votes\tsegment\n"
    for index, split in enumerate(["train", "dev", "test", "validated"]):
        write_tone(folder / "clips" / f"{index}.mp3", rate=48000)
        save(folder, {f"{split}.tsv": f'{header}c{index}\t{index}.mp3\t"Hello," she said.\t2\t\n'})
    (row,) = import_corpus(folder, None)["dev"]
    assert (row.id, row.text, row.speaker, row.duration) == ("clips/1.mp3", '"Hello," she said.', "c1", 0.2)


def test_times_with_three_decimals_follow_the_rest_of_their_file(folder):
    with_test_set(folder, {"train.csv": "audio;text;offset;duration\nlong.wav;a;1,500;2,250\n"})
    assert [(entry.id, entry.start, entry.end) for entry in entries(folder)] == [("long.wav@1.500", 1.5, 3.75)]


@pytest.mark.parametrize("time", ["1200.5", "1,200.500", "1.200,5", "1\u00a0200,50", "1'200.5", "1.2005E+03"])
def test_numbers_as_spreadsheets_show_them(folder, time):
    with_test_set(folder, {"train.csv": f"audio;text;end;channel\nlong.wav;a;{time};1.0\n"})
    assert [(entry.start, entry.end, entry.channel) for entry in entries(folder)] == [(0, 1200.5, 1)]


def test_librispeech_joins_its_training_sets_and_prefers_the_clean_others(tmp_path):
    subsets = {"train-clean-100": 2, "train-other-500": 3, "dev-clean": 1, "dev-other": 4, "test-other": 2}
    write_librispeech(tmp_path / "root" / "LibriSpeech", subsets)
    for folder in (tmp_path / "root", tmp_path / "root" / "LibriSpeech"):
        assert [len(split) for split in list_corpus(folder).splits.values()] == [5, 1, 2]
    corpus = get_corpus(folder, train="train-clean-100", dev=["dev-clean", "dev-other"])
    assert corpus.train.creator is not get_corpus(folder).train.creator
    run(corpus.train.creator)
    assert [len(list(read_manifest(split.get_path()))) for split in (corpus.train, corpus.dev)] == [2, 5]


def test_a_choice_between_sets_is_left_to_the_user(folder):
    with_test_set(folder, formats.nemo("train_a", ROWS[:1]) | formats.bliss("train_b", ROWS[1:]))
    with pytest.raises(DataError, match=r"several train sets: train_a_manifest.json, train_b.corpus.xml.*train="):
        get_corpus(folder)
    with pytest.raises(DataError, match=r"there is no 'train_b.xml'. Did you mean 'train_b.corpus.xml'"):
        get_corpus(folder, train="train_b.xml")
    with pytest.raises(DataError, match="dev= is for a folder"):
        get_corpus("an4", dev="x")
    save(folder, {"train/metadata.csv": "file_name,transcription\n../long.wav,the plain name wins\n"})
    assert [entry.text for entry in entries(folder)] == ["the plain name wins"]


def kaldi_with(folder, *commands):
    scp = "".join(f"u{index} {command} |\n" for index, command in enumerate(commands))
    text = "".join(f"u{index} hi\n" for index in range(len(commands)))
    return with_test_set(folder, {"data/train/wav.scp": scp, "data/train/text": text})


def test_pipes_that_only_decode_are_read_as_files(folder):
    sph2pipe = "/opt/kaldi/sph2pipe -f wav -p -c 2  long.wav"
    kaldi_with(folder, "flac -c -d -s 'é b.wav'", sph2pipe, "sox long.wav -t wav -r 16k -c 1 -")
    found = [(entry.audio, entry.channel) for entry in entries(folder)]
    assert found == [("é b.wav", None), ("long.wav", 1), ("long.wav", None)]


def test_other_pipes_run_only_on_request_and_in_the_job(folder):
    kaldi_with(folder, "touch ran; cat long.wav", "cat long.wav | cat", "cat $(echo long.wav)")
    assert [line.split(":")[0] for line in problems(folder, get_corpus) if "run_commands=True" in line] == [
        f"data/train/wav.scp, line {number}" for number in (1, 2, 3)
    ]
    kaldi_with(folder, "touch ran; cat long.wav", "cat long.wav | cat")
    corpus = get_corpus(folder, run_commands=True)
    assert not list(folder.rglob("ran"))
    run(corpus.train.creator)
    assert (folder / "ran").exists() and [row.duration for row in read_manifest(corpus.train.get_path())] == [8]
    (folder / "ran").unlink()
    write_tone(folder / "long.wav")
    assert get_corpus(folder, run_commands=True).train.creator is not corpus.train.creator


def test_a_failing_or_unwanted_pipe_is_named(folder):
    kaldi_with(folder, "cat gone.wav | cat", "sox long.wav -t wav - speed 0.9")
    assert "line 2: the command 'sox" in problems(folder)[1]
    kaldi_with(folder, "cat gone.wav | cat")
    with pytest.raises(DataError, match=r"line 1: 'cat gone.wav \| cat' ended with status 1 .*gone.wav"):
        import_corpus(folder, folder / "out", run_commands=True)


def test_kaldi_files_that_disagree(folder):
    files = {
        "wav.scp": "r long.wav\n",
        "text": "a x\nb x\nc x\nd x\n",
        "segments": "a r 1 -1\nb q 0 1\nc r 1\ne r 0 1\n",
    }
    with_test_set(folder, {f"train/{name}": text for name, text in files.items()})
    assert problems(folder) == [
        "train/text, line 4: 'd' is not in train/segments",
        "train/segments, line 4: 'e' is not in train/text",
        "train/segments, line 2: the recording 'q' is not in train/wav.scp",
        "train/segments, line 3: expected an utterance, its recording, its start and its end",
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transforms": [{"name": "Tempo"}]}, "transform 'Tempo' is not supported"),
        ({"sources": [{"type": "url", "channels": [1], "source": "x"}]}, "not 'url'"),
        ({"sources": [{"type": "command", "channels": [1], "source": "play x"}]}, "'play x' was not run"),
        ({"sources": [{"type": "file", "channels": [0], "source": "long.wav"}]}, r"channels \[1\]"),
    ],
)
def test_lhotse_audio_that_is_not_a_plain_file(folder, change, message):
    cut = {"start": 0, "recording": formats.recording(ROWS[0]) | change, "supervisions": [formats.supervision(ROWS[0])]}
    with_test_set(folder, {"train.jsonl": json_lines([cut, {"type": "MixedCut", "tracks": []}])})
    with pytest.raises(DataError, match=f"line 1: .*{message}.*\n.*line 2: a MixedCut is not supported"):
        list_corpus(folder)


def test_faulty_json_is_named_by_line(folder):
    good = json.dumps({"Audio_Filepath": "long.wav", "TEXT": "a", "duration": 1})
    lines = [good[:-1], '{"text": "a", "text": "b"}', '{"audio_filepath": 3}', '{"audio_filepath": "long.wav"}', good]
    assert [line.split(": ")[:2] for line in problems(with_test_set(folder, {"train.json": "\n".join(lines)}))] == [
        ["train.json, line 1", "is not JSON"],
        ["train.json, line 2", "the key 'text' occurs twice"],
        ["train.json, line 3", "'audio_filepath' can't be 3"],
        ["train.json, line 4", "'text' is missing"],
    ]
    assert [entry.end for entry in entries(save(folder, {"train.json": good}))] == [None]
    for depth in (65, 10**6):
        save(folder, {"train.json": '{"a":' * depth + "1" + "}" * depth})
        assert problems(folder) == ["train.json, line 1: is nested over the limit of 64 deep"]


def test_bliss_subcorpora_includes_and_defaults(folder):
    main = """<!DOCTYPE corpus SYSTEM "absent.dtd"><corpus name="c"><speaker name="ann"/>
        <speaker-description name="ann"><gender>female</gender></speaker-description>
        <subcorpus name="s"><include file="parts/p.xml.gz"/></subcorpus>
        <recording name="q" audio="long.wav"><speaker name="bob"/>
          <segment end="inf"><left-context-orth>no</left-context-orth><orth>x <noise>uh</noise> y</orth></segment>
        </recording></corpus>"""
    part = """<corpus name="s"><subcorpus name="t"><recording name="r" audio="../long.wav">
        <segment end="1"><orth>a</orth></segment><segment start="1,5"><orth>b</orth></segment>
        </recording></subcorpus></corpus>"""
    save(folder, {"train.xml.gz": main, "parts/p.xml.gz": part}, lambda text: gzip.compress(text.encode()))
    assert [(s.name, s.audio.resolve(), s.start, s.end, s.text, s.speaker) for s in read(folder / "train.xml.gz")] == [
        ("c/s/t/r/1", folder / "long.wav", 0, 1, "a", "ann"),
        ("c/s/t/r/2", folder / "long.wav", 1.5, None, "b", "ann"),
        ("c/q/1", folder / "long.wav", 0, None, "x uh y", "bob"),
    ]
    assert "parts/p.xml.gz" in list_corpus(save(folder, formats.table("test", TEST))).files


def read(path):
    return list(bliss.read_bliss(path))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ('<corpus name="c">\n<recording', "line 2: is not XML"),
        ('<corpus name="a & b"/>', "Write & as &amp;"),
        ('<?xml version="1.0" encoding="martian"?><corpus name="c"/>', "its encoding"),
        ("<lexicon/>", "a Bliss file has <corpus>"),
        ('<corpus name="c"><segment/></corpus>', "<segment> can't stand in <corpus>"),
        ('<corpus name="c"><recording/></corpus>', "needs the attribute 'name'"),
        ('<corpus name="c"><recording name="r"><segment end="x"/></recording></corpus>', "end must be a number"),
        ('<corpus name="c"><include file="c.xml"/></corpus>', "includes itself"),
        ('<corpus name="c"><include file="gone.xml"/></corpus>', "no file .*gone.xml"),
        ('<!DOCTYPE c [<!ENTITY a "b">]><corpus name="&a;"/>', "entities can't be defined"),
        pytest.param(f'<corpus name="{"c" * 10_001}"/>', "over 10000 characters", id="long"),
        pytest.param('<corpus name="c">' + "<a>" * 10**5, "limit of 64 deep", id="deep"),
    ],
)
def test_unusable_bliss(folder, content, message):
    with pytest.raises(DataError, match=message):
        read(save(folder, {"c.xml": content}) / "c.xml")


def test_bliss_that_multiplies_itself_meets_a_limit(folder, monkeypatch):
    monkeypatch.setattr(bliss, "MAX_FILES", 100)
    for level in range(10):
        includes = f'<include file="{level + 1}.xml"/>' * 10 * (level < 9)
        save(folder, {f"{level}.xml": f'<corpus name="c">{includes}</corpus>'})
    with pytest.raises(DataError, match="limit of 100 included files"):
        read(folder / "0.xml")
    monkeypatch.setattr(bliss, "MAX_BYTES", 2**20)
    (folder / "big.xml.gz").write_bytes(gzip.compress(b'<corpus name="c">' + b" " * 2**21))
    with pytest.raises(DataError, match="limit of 1 MiB"):
        read(folder / "big.xml.gz")
