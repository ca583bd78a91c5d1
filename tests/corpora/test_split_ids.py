"""Each set of `asr.get_corpus` has an id that follows its utterances and their audio, and nothing else."""

import os
import shutil

import pytest

from recipe.asr.corpus import get_corpus
from recipe.base.errors import DataError
from recipe.speech.corpora.listing import Entry
from recipe.speech.corpora.splits import split_digest
from recipe.speech.manifest import SPLITS, read_manifest
from tests.corpora.formats import json_lines, save
from tests.support.jobs import run, write_tone, write_tsv_corpus


@pytest.fixture
def folder(tmp_path):
    """Its dev set is held out of the training set."""
    return write_tsv_corpus(tmp_path / "corpus")


def ids(folder, **options):
    corpus = get_corpus(folder, **options)
    return {split: getattr(corpus, split).creator.job_id() for split in SPLITS}


def changed(before, after):
    return [split for split in SPLITS if before[split] != after[split]]


def imported(manifest):
    return list(read_manifest(run(manifest.creator).out_manifest.get_path()))


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_an_edit_changes_only_the_set_that_has_the_utterance(folder):
    corpus = get_corpus(folder)
    found = {split: imported(getattr(corpus, split)) for split in SPLITS}
    assert [len(rows) for rows in found.values()] == [4, 2, 1] and corpus.num_train == 6 and corpus.notes == ()
    for hertz, (split, (row, *_)) in enumerate(found.items(), start=50):
        before = ids(folder)
        edit(folder / ("test.tsv" if split == "test" else "train.tsv"), f"{row.id}\tsay", f"{row.id}\tsaid")
        assert changed(before, before := ids(folder)) == [split]
        status = os.stat(folder / row.id)
        os.utime(write_tone(folder / row.id, hertz=hertz), ns=(status.st_atime_ns, status.st_mtime_ns))
        assert changed(before, ids(folder)) == [split]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\n\n").encode(),
        lambda text: "\n".join("\t".join(["x", *line.split("\t")[::-1]]) for line in text.splitlines()).encode(),
        lambda text: text.replace("\t", ",").replace("say ", "say  ").replace("\n0", "\n./0").encode("utf-16"),
    ],
)
def test_how_a_table_is_saved_changes_nothing(folder, saved):
    before = ids(folder)
    (folder / "train.tsv").write_bytes(saved((folder / "train.tsv").read_text()))
    assert ids(folder) == before


def list_by_absolute_paths(folder, audio, form):
    for split, numbers in {"train": range(6), "test": [6]}.items():
        paths = {f"u{number}": f"{audio}/{number}.wav" for number in numbers}
        text = {f"{split}/text": "".join(f"{key} hi\n" for key in paths)}
        lists = {
            "table": {f"{split}.tsv": "audio\ttext\n" + "".join(f"{path}\thi\n" for path in paths.values())},
            "nemo": {f"{split}.json": json_lines({"audio_filepath": path, "text": "hi"} for path in paths.values())},
            "kaldi": text | {f"{split}/wav.scp": "".join(f"{key} {path}\n" for key, path in paths.items())},
            "commands": text | {f"{split}/wav.scp": "".join(f"{k} cat {path}|cat |\n" for k, path in paths.items())},
        }
        save(folder, lists[form])
    return folder


@pytest.mark.parametrize("form", ["table", "nemo", "kaldi", "commands"])
@pytest.mark.parametrize("audio", ["lists/audio", "elsewhere"])
def test_a_moved_folder_with_absolute_paths_changes_nothing(tmp_path, form, audio):
    write_tsv_corpus(tmp_path / "old" / audio)
    options = {"run_commands": form == "commands"}
    before = ids(list_by_absolute_paths(tmp_path / "old/lists", tmp_path / "old" / audio, form), **options)
    new = (tmp_path / "old").rename(tmp_path / "a_new_place")
    assert ids(list_by_absolute_paths(new / "lists", new / audio, form), **options) == before
    write_tone(new / audio / "6.wav", hertz=50)
    assert changed(before, ids(new / "lists", **options)) == ["test"]
    (row,) = imported(get_corpus(new / "lists", **options).test)
    assert row.id in ("u6", "audio/6.wav", "/6.wav") and row.duration == 0.2


@pytest.mark.parametrize(
    "change",
    [
        lambda folder: edit(folder / "test.tsv", "say z", "say y"),
        lambda folder: write_tone(folder / "6.wav", hertz=50),
    ],
)
def test_a_set_that_changes_before_its_job_starts_is_not_stored(folder, change):
    corpus = get_corpus(folder)
    change(folder)
    with pytest.raises(DataError, match=r"The test set in .*corpus has changed since the config was loaded"):
        imported(corpus.test)
    assert not os.path.exists(corpus.test.get_path())
    (folder / "test.tsv").unlink()
    assert len(imported(corpus.train)) == 4


def test_a_file_that_changes_while_its_command_runs_is_not_stored(folder):
    save(folder, {"calls/wav.scp": "u cp 5.wav 6.wav; cat 6.wav |\n", "calls/text": "u hi\n"})
    with pytest.raises(DataError, match="has changed since the config was loaded"):
        imported(get_corpus(folder, train="train.tsv", test="calls", run_commands=True).test)


@pytest.mark.parametrize("command", ["dd if=6.wav", "cat 6.w*", 'cat "$AUDIO"/6.wav', "cat ~/6.wav"])
def test_audio_counts_however_a_command_names_it(folder, monkeypatch, command):
    for variable in ("AUDIO", "HOME"):
        monkeypatch.setenv(variable, str(folder))
    save(folder, {"wav.scp": f"u {command} |\n", "text": "u hi\n"})
    options = {"train": "train.tsv", "test": ".", "run_commands": True}
    before = ids(folder, **options)
    write_tone(folder / "6.wav", hertz=50)
    assert changed(before, ids(folder, **options)) == ["test"]
    assert [row.duration for row in imported(get_corpus(folder, **options).test)] == [0.2]


def test_training_audio_that_the_test_set_reads_through_a_command_is_noted(folder):
    save(folder, {"calls/wav.scp": "u sox 0.wav -t wav - speed 0.9 |\n", "calls/text": "u hi\n"})
    (note,) = get_corpus(folder, train="train.tsv", test="calls", run_commands=True).notes
    assert "1 of the same audio files through different commands, such as '0.wav'" in note


def test_every_field_but_the_place_and_the_name_of_the_audio_counts():
    entry = Entry("u", "a.wav", "hi", None, "line 1")
    others = {"id": "v", "text": "", "speaker": "None", "start": 1, "end": 1, "channel": 0, "recording": "r"}
    others |= {"rough_end": 1, "speed": 0.9, "place": "line 2", "audio": "b.wav"}
    assert others.keys() == set(Entry._fields)
    digests = {name: split_digest([entry._replace(**{name: value})], ["00"]) for name, value in others.items()}
    assert digests["place"] == digests["audio"] == split_digest([entry], ["00"]) != split_digest([entry], ["01"])
    assert len(set(digests.values())) == len(digests) - 1


def test_the_ids_stay(tmp_path):
    """If they changed, users would lose their trainings."""
    files = {"train.csv": "audio,text,speaker\na,one,ann\nb,two,bob\n", "test.csv": "audio,text,end\nc,three,1.5\n"}
    assert list(ids(save(tmp_path, files | {name: name for name in "abc"})).values()) == [
        "tasks/corpus/ImportSplitJob.IoGEBJeuyVXH",
        "tasks/corpus/ImportSplitJob.kniScSg9LuUX",
        "tasks/corpus/ImportSplitJob.ZODXZcSnkjnP",
    ]


def test_shared_audio_is_found_by_content_and_shared_speakers_by_name(folder, capsys):
    shutil.copy(folder / "1.wav", folder / "copy.wav")
    write_tone(folder / "7.wav", hertz=50)
    save(folder, {"dev.tsv": "audio\ttext\tspeaker\n6.wav\tx\ts2\n7.wav\tx\tnew\n"})
    save(folder, {"test.tsv": "audio\ttext\ncopy.wav\tx\n2.wav\tx\n6.wav\tx\n"})
    notes = get_corpus(folder).notes
    assert notes == (
        "The dev set shares 1 of its 2 speakers with the train set: 's2'.",
        "The test set shares audio with the train set in 2 of its 3 utterances."
        " For example, 'copy.wav' overlaps with '1.wav'.",
        "The test set shares audio with the dev set in 1 of its 3 utterances."
        " For example, '6.wav' overlaps with '6.wav'.",
    )
    assert capsys.readouterr().err == "".join(f"Corpus corpus: {note}\n" for note in notes)


@pytest.mark.parametrize(
    ("segment", "is_shared"),
    [("0,1,0", False), ("9,10,0", False), ("5,6,1", False), ("5,6,0", True), ("5,6,", True), ("0,1.1,0", True)],
)
def test_segments_are_shared_where_they_meet_in_time_and_channel(folder, segment, is_shared):
    header = "audio,text,start,end,channel\n"
    save(folder, {"a.csv": f"{header}0.wav,x,2,3,0\n0.wav,x,1,9,0\n", "b.csv": f"{header}0.wav,x,{segment}\n"})
    assert len(get_corpus(folder, train="a.csv", dev="test.tsv", test="b.csv").notes) == is_shared
