import gzip
import math
import os
import pickle
from collections import OrderedDict, UserDict

import pytest
import sentencepiece

from recipe.base.errors import BoulderError, DataError
from recipe.base.files import MAX_LINE_CHARACTERS
from recipe.base.literals import read_literal
from recipe.returnn.data.options import parse_dataset
from recipe.returnn.data.vocabulary import load_vocabulary

WORDS = {"</S>": 0, "<S>": 0, "<UNK>": 1, "a": 2, "b": 3, "ü": 4}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for side in ("source", "target"):
        write(f"{side}.vocab.pkl", pickle.dumps(WORDS))


def write(name, content):
    with open(name, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return name


def sequences(options, key="data"):
    with parse_dataset(options).open() as dataset:
        values = [dataset.read(index, key).tolist() for index in range(len(dataset))]
        assert dataset.streams[key].lengths.tolist() == [len(labels) for labels in values]
        assert list(dataset.tags) == [f"line-{number}" for number in range(len(values))]
        return values


def test_literal_with_special_numbers():
    value = read_literal(write("f", "\n{'a': [(-inf, 'x'), (np.float32(-1.5), '')], 'b': nan}\n"))
    assert value["a"] == [(-math.inf, "x"), (-1.5, "")] and math.isnan(value["b"])


@pytest.mark.parametrize(
    "text, message",
    [
        ("{'a': 1,\n'a': 2}", "line 2: the key 'a' is repeated"),
        ("{'a': open('made', 'w')}", "line 1: .* is not a literal"),
        ("{'a': 1", "line 1: is not a Python literal"),
        ("[" * 1000 + "]" * 1000, "nested"),
        ("-" * 100_000 + "1", "nested"),
        (b"{\n'\xfc': 1}", "line 2: is not UTF-8"),
    ],
    ids=["repeated", "call", "cut off", "brackets", "signs", "latin-1"],
)
def test_bad_literals(tmp_path, text, message):
    with pytest.raises(DataError, match=f"^f.*{message}"):
        read_literal(write("f", text))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("content", ["a\n \nü\n", "\ufeffa\r\n \r\nü", "{'ü': 2, ' ': 1, 'a': 0}".encode("utf-16")])
def test_character_vocabulary(content):
    vocabulary = load_vocabulary({"class": "CharacterTargets", "vocab_file": write("chars", content)})
    assert (vocabulary.size, vocabulary.encode("ü a"), vocabulary.decode([0, 1, 2])) == (3, [2, 1, 0], "a ü")
    with pytest.raises(DataError, match="'x' is not in the vocabulary chars"):
        vocabulary.encode("x")


def test_word_vocabulary():
    vocabulary = load_vocabulary({"vocab_file": "source.vocab.pkl", "unknown_label": "<UNK>", "seq_postfix": [0]})
    assert (vocabulary.size, vocabulary.encode("b  x"), vocabulary.decode([2, 4])) == (5, [3, 1, 0], "a ü")


@pytest.mark.parametrize(
    "name, content",
    [
        ("v.pkl", pickle.dumps(OrderedDict([("a", 0), ("1\xa0000", 1), ("\u3000", 2)]), 2)),
        ("v", "a\n1\xa0000\n\u3000\n"),
    ],
)
def test_an_ordered_dict_and_words_with_unusual_spaces(name, content):
    assert load_vocabulary({"vocab_file": write(name, content)}).labels == ["a", "1\xa0000", "\u3000"]


def test_special_labels_by_name_or_index():
    options = {"labels": ["a", "?", "_"], "unknown_label": 1, "pad_label": "_", "control_symbols": {"blank": 2}}
    assert load_vocabulary(options).encode("a x") == [0, 1]
    for wrong in ({"unknown_label": 3}, {"pad_label": "x"}, {"user_defined_symbols": {"mask": 3}}):
        with pytest.raises(DataError, match="has no label"):
            load_vocabulary(options | wrong)


def test_bytes_as_labels():
    vocabulary = load_vocabulary({"class": "Utf8ByteTargets", "seq_postfix": [0]})
    assert (vocabulary.size, vocabulary.encode("ü"), vocabulary.decode([97, 195, 188])) == (256, [195, 188, 0], "aü")


def test_sentence_pieces():
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["one two", "two ten"] * 5), model_prefix="spm", vocab_size=10, minloglevel=2
    )
    vocabulary = load_vocabulary({"class": "SentencePieces", "model_file": "spm.model", "add_eos": True})
    ids = vocabulary.encode("ten one")
    assert (vocabulary.size, ids[-1], vocabulary.decode(ids)) == (10, vocabulary.find("</s>"), "ten one")
    with pytest.raises(DataError, match=r"spm\.vocab: is not a SentencePiece model"):
        load_vocabulary({"class": "SentencePieces", "model_file": "spm.vocab"})


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("v", "a\nb\na\n", "line 3: the label 'a' is repeated"),
        ("v", "a\n\nb\n", "line 2: expected one label"),
        ("v", "a 0\nb 1\n", "line 1: expected one label"),
        ("v", "{'a': 0, 'b': 2}", "no label has the index 1"),
        ("v.pkl", pickle.dumps(UserDict(a=0)), "collections.UserDict, and only plain data"),
        ("v.pkl", b"junk", "can't be read"),
    ],
)
def test_bad_vocabularies(name, content, message):
    with pytest.raises(DataError, match=f"^{name}.*{message}"):
        load_vocabulary({"vocab_file": write(name, content)})


TRANSLATION = {"class": "TranslationDataset", "path": ".", "file_postfix": "dev", "target_postfix": " </S>"}


def test_translation_dataset():
    write("source.dev", "a b  ü\n\nx")
    write("target.dev.gz", gzip.compress(b"b\na a\n\n"))
    options = TRANSLATION | {"unknown_label": {"data": "<UNK>"}}
    assert sequences(options) == [[2, 3, 4], [], [1]]
    assert sequences(options, "classes") == [[3, 0], [2, 2, 0], [0]]
    os.remove("target.dev.gz")
    assert sequences(options | {"search_without_reference": True}) == [[2, 3, 4], [], [1]]


@pytest.mark.parametrize(
    "source, message",
    [
        ("a\nx\n", r"source\.dev, line 2: 'x' is not in the vocabulary"),
        ("a\n", r"source\.dev has 1 and \./target\.dev has 2"),
        (b"a\n\xfc\n", "line 2: is not UTF-8"),
        ("a " * MAX_LINE_CHARACTERS, "line 1: is longer than"),
    ],
    ids=["unknown", "count", "latin-1", "long"],
)
def test_bad_parallel_text(source, message):
    write("source.dev", source)
    write("target.dev", "a\nb\n")
    with pytest.raises(DataError, match=message):
        sequences(TRANSLATION)


LM_TEXT = "a b (a) [noise] c\n\n[noise]-a b[noise] zz  a\nb"


@pytest.mark.parametrize("content", [LM_TEXT, LM_TEXT.replace("\n", "\r\n").encode("utf-16"), "\ufeff" + LM_TEXT])
def test_lm_dataset_of_words(content):
    options = {
        "class": "LmDataset",
        "corpus_file": write("text", content),
        "orth_symbols_map_file": write("map", "<sb> 0\n<UNK> 1\na 2\nb 3\n[NOISE] 4\n"),
        "orth_replace_map_file": write("replace", '{"c": "a b"}'),
        "word_based": True,
        "seq_end_symbol": "<sb>",
        "unknown_symbol": "<UNK>",
        "auto_replace_unknown_symbol": True,
        "add_delayed_seq_data": True,
        "delayed_seq_data_start_symbol": "<sb>",
    }
    assert sequences(options) == [[2, 3, 2, 4, 2, 3, 0], [1, 3, 4, 1, 2, 0], [3, 0]]
    assert sequences(options, "delayed") == [[0, 2, 3, 2, 4, 2, 3], [0, 1, 3, 4, 1, 2], [0, 3]]


def test_lm_dataset_of_characters_can_leave_out_unknown_ones():
    options = {
        "class": "LmDataset",
        "corpus_file": [write("one", "a x [b]\n"), write("two", "a\n")],
        "orth_symbols_file": write("symbols", "[END]\n \na\n[B]\n"),
    }
    assert sequences(options | {"auto_replace_unknown_symbol": True, "unknown_symbol": None}) == [[2, 1, 3, 0], [2, 0]]
    with pytest.raises(DataError, match="one, line 1: 'x'"):
        sequences(options)


def test_lm_dataset_calls_functions_for_its_files_when_it_opens():
    files = {
        "corpus_file": lambda: [write("text", "b a")],
        "orth_symbols_file": lambda: write("symbols", "a\nb\n[END]"),
    }
    options = {"class": "LmDataset", "word_based": True, "orth_replace_map_file": lambda: "", **files}
    parse_dataset(options)
    assert not os.path.exists("text")
    assert sequences(options) == [[1, 0, 2]]
    with pytest.raises(BoulderError, match=r"corpus_file must be a string .* not 3"):
        sequences(options | {"corpus_file": lambda: 3})


def test_lm_dataset_with_a_vocabulary():
    options = {
        "class": "LmDataset",
        "corpus_file": write("text", "a b\n\nb\n"),
        "orth_vocab": {"vocab_file": "source.vocab.pkl", "seq_postfix": [0]},
        "skip_empty_lines": False,
    }
    assert sequences(options) == [[2, 3, 0], [0], [3, 0]]


def test_lm_dataset_with_word_ends_and_cleaned_text():
    options = {
        "class": "LmDataset",
        "corpus_file": write("text", "AB  A\n"),
        "orth_symbols_file": write("symbols", "[END]\n|\na\nb\n"),
        "word_end_symbol": "|",
        "orth_post_process": "lowercase",
        "error_on_invalid_seq": True,
    }
    assert sequences(options) == [[2, 3, 1, 2, 1, 0]]


def test_lm_dataset_with_tags_of_its_own():
    options = {"class": "LmDataset", "corpus_file": write("text", "a\nb\n"), "orth_vocab": {"labels": ["a", "b"]}}
    for naming, tags in [({"tag_prefix": "s"}, ["s0", "s1"]), ({"seq_list_file": write("tags", "x\ny")}, ["x", "y"])]:
        with parse_dataset(options | naming).open() as dataset:
            assert dataset.tags == tags
    with pytest.raises(DataError, match="tags: has 1 tags, but the text has 2 sequences"):
        parse_dataset(options | {"seq_list_file": write("tags", "x")}).open()


def test_lm_dataset_of_a_bliss_corpus():
    segments = "".join(f'<segment name="s{n}"><orth>{orth}</orth></segment>' for n, orth in enumerate(["b\n a", ""]))
    corpus = write("c.xml", f'<corpus name="c"><recording name="r" audio="r.wav">{segments}</recording></corpus>')
    options = {"class": "LmDataset", "corpus_file": [corpus, write("text", "a")], "orth_vocab": {"labels": ["a", "b"]}}
    assert sequences(options) == [[1, 0], [], [0]]
    with pytest.raises(DataError, match=r"c\.xml, segment 'c/r/s0': 'b' is not in the vocabulary"):
        sequences(options | {"orth_vocab": {"labels": ["a"]}})
