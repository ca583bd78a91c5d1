import csv
import random
import unicodedata

import numpy as np
import pytest
import soundfile

from recipe.base import files
from recipe.base.errors import DataError
from recipe.speech.corpora import importing, listing
from recipe.speech.corpora.folder import list_corpus
from recipe.speech.corpora.formats import table
from recipe.speech.corpora.importing import import_corpus
from recipe.speech.corpora.splits import split_off_dev
from recipe.speech.manifest import Utterance
from tests.support.jobs import write_an4_corpus, write_tone, write_tsv_corpus

CLEAN = "audio\ttext\tspeaker\tid\n0.wav\tcafé au lait\tZoë\tone\nsub/é.wav\tNA\t\ttwo\n"
SAVED_AS = {
    "clean": CLEAN.encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "no last newline": CLEAN.rstrip().encode(),
    "header case": CLEAN.replace("audio\ttext", "Audio \t TEXT").encode(),
    "title": ("My recordings\t\t\t\n\n" + CLEAN).encode(),
    "empty rows": CLEAN.replace("\n", "\n\n\t\t\t\n").encode(),
    "trailing tabs": CLEAN.replace("\n", "\t\t\n").encode(),
    "quoted": ('"' + CLEAN.rstrip().replace("\t", '"\t"').replace("\n", '"\n"') + '"').encode(),
    "decomposed": unicodedata.normalize("NFD", CLEAN).encode(),
    "spaces": CLEAN.replace(" ", " \u00a0").encode(),
    "commas": CLEAN.replace("\t", ",").encode(),
    "commas and spaces": CLEAN.replace("café au lait", '"café au lait"').replace("\t", ", ").encode(),
    "semicolons": ("sep=;\n" + CLEAN.replace("\t", ";")).encode("utf-8-sig"),
    "other names": CLEAN.replace("audio\ttext\tspeaker", "File name\tTranscript\tSpeaker ID").encode(),
    "backslash": CLEAN.replace("/", "\\").encode(),
}


@pytest.fixture
def folder(tmp_path):
    return write_tsv_corpus(tmp_path / "corpus")


def training_entries(folder):
    return list(list_corpus(folder).splits["train"].values())


def problems_of(folder, read=list_corpus):
    with pytest.raises(DataError) as error:
        read(folder)
    return [line.strip() for line in str(error.value).splitlines()[1:]]


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(folder, form):
    write_tone(folder / "sub" / "é.wav")
    (folder / "train.tsv").write_bytes(SAVED_AS[form])
    assert [(entry.id, entry.audio, entry.text, entry.speaker) for entry in training_entries(folder)] == [
        ("one", "0.wav", "café au lait", "Zoë"),
        ("two", "sub/é.wav", "NA", None),
    ]


@pytest.mark.parametrize("delimiter", "\t,;")
def test_whatever_a_spreadsheet_writes_comes_back(folder, delimiter):
    generator = random.Random(0)
    alphabets = ["ab\"',; \\=é\t", "ab\"',; \\=é\n"] * 150  # A cell with a tab and a line break is taken for rows.
    texts = ["".join(generator.choices(alphabet, k=generator.randint(0, 8))) + "x" for alphabet in alphabets]
    with (folder / "train.tsv").open("w", newline="", encoding="utf-8") as file:
        rows = [(text, index, "0.wav") for index, text in enumerate(texts)]
        csv.writer(file, delimiter=delimiter).writerows([("text", "id", "audio"), *rows])
    assert [entry.text for entry in training_entries(folder)] == [" ".join(text.split()) for text in texts]


@pytest.mark.parametrize("delimiter", "\t,")
@pytest.mark.parametrize("last", ['the end"', "the end"])
def test_quotation_marks_in_a_plain_table_are_text(folder, last, delimiter):
    texts = ['"stop" she said', 'a 5" disk', '"it begins', last]
    content = "audio\ttext\n" + "".join(f"{n}.wav\t{text}\n" for n, text in enumerate(texts))
    (folder / "train.tsv").write_text(content.replace("\t", delimiter))
    assert [entry.text for entry in training_entries(folder)] == texts


def test_rows_give_the_same_in_blocks_as_one_by_one(folder, monkeypatch):
    for name in ("clips/0.wav", "clips/c.wav", "clips/d.wav", "é.wav", "a  b.wav"):
        write_tone(folder / name)
    odd_audio = ["c.wav", "./2.wav", str(folder / "3.wav"), "e\u0301.wav", "a  b.wav", "clips\\d.wav", "gone.wav", ""]
    odd_words = ["", "a  b", "e\u0301", "a\u00a0b", "a\x1bb", "\u0301", "x" * 10_001, "a\tb", "w"]
    generator, add_block, outcomes = random.Random(0), listing.Listing.add_clean_block, []
    monkeypatch.setattr(table, "ROWS_PER_BLOCK", 2)

    def read(add):
        monkeypatch.setattr(listing.Listing, "add_clean_block", add)
        table.read_table(found := listing.Listing(folder), "train", "train.tsv")
        return list(found.splits["train"].items()), found.bad_rows, found.files

    for _ in range(300):
        columns = ["audio", "text", *generator.sample(["id", "speaker"], generator.randint(0, 2))]
        rows = [[f"{index}.wav", *[f"w{index % 3}"] * (len(columns) - 1)] for index in range(generator.randint(1, 4))]
        column = generator.randrange(len(columns))
        generator.choice(rows)[column] = generator.choice(odd_words if column else odd_audio)
        (folder / "train.tsv").write_text("".join("\t".join(row) + "\n" for row in [columns, *rows]))
        assert read(lambda *given: outcomes.append(add_block(*given)) or outcomes[-1]) == read(lambda *_: False)
    assert min(outcomes.count(True), outcomes.count(False)) > 100


def test_all_problems_are_reported_by_line(folder):
    (folder / "train.tsv").write_text("audio\ttext\n0.wav\ta\n\ngone.wav\tb\n1.wav\n0.wav\tc\n2.wav\td\te\n\tf\n")
    (folder / "test.tsv").write_text("audio\ttext\ngone.wav\ta\n")
    assert problems_of(folder) == [
        "train.tsv, line 4; test.tsv, line 2: there is no audio file 'gone.wav'",
        "train.tsv, line 6: '0.wav' is already listed (train.tsv, line 2)",
        "train.tsv, line 7: 3 cells, but the header has 2",
        "train.tsv, line 8: the audio cell is empty",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "train.tsv is empty"),
        (b"audio\ttext\n", "lists no utterances"),
        (b"audio\ttext\n0.wav\t\n1.wav\n", "every transcript of the train set is empty"),
        (b"audio text\n0.wav a\n", "line 1: expected a header .* found 'audio text'"),
        (b"audio,text\n0.wav,a, b\n", "line 2: 3 cells, .* quotation marks around a cell that holds ','"),
        (b"path\tfile\ttext\n0.wav\t1.wav\ta\n", "both 'path' and 'file' could be the audio"),
        (b"audio\ttext\tend\n0.wav\ta\t1,500\n", "line 2: end '1,500' is ambiguous: write 1,5000 or 1500"),
        (b"audio;text;start;end\n0.wav;a;0,5;1.500\n", "line 2: end '1.500' is ambiguous"),
        (b"audio;text;start;end\n0.wav;a;0:01;nan\n", "line 2: start must be a number of seconds"),
        (b"audio;text;start;end\n0.wav;a;;1\n", "line 2: the start cell is empty"),
        (b"audio;text;start;end\n0.wav;a;2;1\n", "line 2: the end, 1, is not after the start, 2"),
        (b"audio\ttxet\n0.wav\ta\n", "Did you mean 'text'"),
        (b"audio\ttext\tText\n0.wav\ta\tb\n", "'text' occurs twice"),
        (b"audio\ttext\tstart\n0.wav\ta\t1\n", "'start' needs a column 'end' or 'duration'"),
        (b"audio\ttext\n0.wav\tcaf\xe9\n", "line 2: .*UTF-8"),
        (b"audio\ttext\n0.wav\ta\x1bb\n", "line 2: .*control character"),
        pytest.param(b"audio\ttext\n0.wav\t" + b"a" * 10_001, "line 2: .*over 10000 characters", id="long"),
    ],
)
def test_unusable_tables(folder, content, message):
    (folder / "train.tsv").write_bytes(content)
    with pytest.raises(DataError, match=message):
        list_corpus(folder)


def test_a_missing_and_an_oversized_table(folder):
    with (folder / "train.tsv").open("wb") as file:
        file.truncate(listing.MAX_LIST_BYTES + 1)
    (oversized,) = problems_of(folder)
    assert "train.tsv" in oversized and "limit" in oversized
    (folder / "test.tsv").unlink()
    with pytest.raises(DataError, match=r"has no test set.*test\.tsv"):
        list_corpus(folder)


def test_a_table_is_streamed_up_to_a_limit_of_lines(folder, monkeypatch):
    monkeypatch.setattr(files, "MAX_WHOLE_FILE_BYTES", 10)
    monkeypatch.setattr(listing, "MAX_LIST_LINES", 7)
    assert len(training_entries(folder)) == 6
    monkeypatch.setattr(listing, "MAX_LIST_LINES", 6)
    assert problems_of(folder) == ["train.tsv is over the limit of 6 lines or 4 GiB"]


def test_all_unusable_audio_is_reported_by_line(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(importing, "MAX_UTTERANCE_SECONDS", 1)
    (folder / "0.wav").write_text("not audio")
    soundfile.write(folder / "2.wav", np.zeros(0), 16000)
    write_tone(folder / "6.wav", seconds=2)
    unreadable, empty, long = problems_of(folder, lambda folder: import_corpus(folder, tmp_path / "audio"))
    assert unreadable.startswith("train.tsv, line 2") and "cannot be read" in unreadable
    assert empty.startswith("train.tsv, line 4") and "no samples" in empty
    assert long.startswith("test.tsv, line 2") and "limit of 1 s" in long


def test_a_given_dev_set_is_used(folder, tmp_path):
    write_tone(tmp_path / "elsewhere.flac", seconds=0.5, rate=44100, channels=2)
    (folder / "dev.tsv").write_text("audio\ttext\n../elsewhere.flac\thello\n")
    splits = import_corpus(folder, tmp_path / "audio")
    assert [(utterance.text, utterance.duration) for utterance in splits["dev"]] == [("hello", 0.5)]
    assert len(splits["train"]) == 6


def test_dev_is_split_by_speaker_whatever_the_order(tmp_path):
    generator = random.Random(0)
    for _ in range(200):
        speakers = generator.choices([None, *"abcdefgh"][: generator.randint(1, 9)], k=generator.randint(2, 60))
        rows = [Utterance(str(n), audio=tmp_path, text="a", duration=1, speaker=s) for n, s in enumerate(speakers)]
        train, dev = split_off_dev(rows, 0.1)
        assert train and dev and sorted(train + dev, key=rows.index) == rows
        if len(set(speakers)) > 1:
            assert {row.speaker for row in train} & {row.speaker for row in dev} <= {None}
        assert set(split_off_dev(rows[::-1], 0.1)[1]) == set(dev)


def test_one_speaker_is_split_by_utterance(tmp_path):
    rows = [Utterance(str(index), audio=tmp_path, text="a", duration=1, speaker="me") for index in range(50)]
    assert [len(part) for part in split_off_dev(rows, 0.1)] == [45, 5]
    with pytest.raises(DataError, match="one training utterance"):
        split_off_dev(rows[:1], 0.1)


def test_an4_layout_matches_by_id_and_reports_mismatches(tmp_path):
    folder = write_an4_corpus(tmp_path / "an4")
    (folder / "etc/an4_train.transcription").write_text("<s> C </s> (b1)\nB (a2)\r\n<s> A <sil> A </s> (a1)\n")
    found = [(entry.id, entry.text, entry.speaker) for entry in training_entries(folder)]
    assert found == [("a1", "A A", "ann"), ("a2", "B", "ann"), ("b1", "C", "bob")]
    (folder / "etc/an4_train.transcription").write_text("A (a1)\nA (a1)\nB a2\nC (b1)\nD (d1)\n")
    assert problems_of(folder) == [
        "etc/an4_train.transcription, line 2: 'a1' is already listed (etc/an4_train.transcription, line 1)",
        "etc/an4_train.transcription, line 3: expected words and then an id in round brackets",
        "etc/an4_train.fileids, line 2: 'a2' is not in etc/an4_train.transcription",
        "etc/an4_train.transcription, line 5: 'd1' is not in etc/an4_train.fileids",
    ]


@pytest.mark.slow
def test_the_real_an4(shared, tmp_path):
    splits = import_corpus(shared / "corpora" / "an4", tmp_path / "audio")
    assert {name: len(split) for name, split in splits.items()} == {"train": 859, "dev": 89, "test": 130}
    assert sum(len(utterance.text.split()) for utterance in splits["test"]) == 773
    assert not {row.speaker for row in splits["train"]} & {row.speaker for row in splits["dev"]}
