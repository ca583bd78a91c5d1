import random
from functools import partial

import pytest

from recipe.base.errors import BoulderError, DataError
from recipe.returnn.data.hdf import HDFDataset
from recipe.returnn.data.vocabulary import load_vocabulary
from recipe.speech.tokenizers.labels import train_sentencepiece, write_character_vocabulary
from recipe.tasks.corpus import CorpusToTxtJob
from recipe.tasks.vocabulary import CharacterVocabularyJob, LabelsToHDFJob, TrainSentencePieceJob
from recipe.workflow import tk
from tests.support.jobs import run, text_manifest

WORDS = ["Straße", "CAFÉ", "\ufb01n", "½", "it's", '"so"', "a\\b", "{", "@", "語", "go", "going", "<unk>", "</s>"]
JOBS = {
    "characters": CharacterVocabularyJob,
    "unigram": partial(TrainSentencePieceJob, vocab_size=5000),
    "bpe": partial(TrainSentencePieceJob, vocab_size=5000, model_type="bpe"),
}


def through_labels(tmp_path, kind, training_texts, texts):
    """The vocabulary from `training_texts`, and the labels that it gives `texts`."""
    train = text_manifest(tmp_path / "train", {str(index): text for index, text in enumerate(training_texts)})
    job = run(JOBS[kind](run(CorpusToTxtJob(train)).out_txt))
    manifest = text_manifest(tmp_path / "test", {str(index): text for index, text in enumerate(texts)})
    labels = HDFDataset([run(LabelsToHDFJob(manifest, job.vocabulary)).out_hdf.get_path()])
    vocabulary = load_vocabulary({name: str(value) for name, value in job.vocabulary.items()})
    assert job.out_vocab_size.get() == vocabulary.size
    assert vocabulary.labels[:2] == ["</s>", "<unk>"]
    return vocabulary, [list(labels.read(index, "data")) for index in range(len(texts))]


@pytest.mark.parametrize("kind", JOBS)
def test_words_come_back_unaltered(tmp_path, kind):
    generator = random.Random(0)
    texts = [" ".join(generator.choices(WORDS, k=generator.randint(1, 6))) for _ in range(100)] + ["long " * 1999 + "ø"]
    vocabulary, labels = through_labels(tmp_path, kind, texts, texts)
    assert [vocabulary.decode(ids) for ids in labels] == texts
    assert min(min(ids) for ids in labels) > 1


@pytest.mark.parametrize("kind", JOBS)
def test_a_tiny_corpus_and_unseen_characters(tmp_path, kind):
    vocabulary, (seen, unseen) = through_labels(tmp_path, kind, ["no"], ["no on", "noß"])
    assert vocabulary.decode(seen) == "no on"
    assert unseen[-1] == 1


@pytest.mark.parametrize("model_type", ["unigram", "bpe"])
def test_a_model_has_the_same_bytes_wherever_it_is_made(tmp_path, model_type):
    generator = random.Random(0)
    text = "\n".join(" ".join("".join(generator.choices("abcde", k=4)) for _ in range(5)) for _ in range(200))
    for name in ("here", "there"):
        (tmp_path / f"{name}.txt").write_text(text)
        assert (
            train_sentencepiece(tmp_path / name, tmp_path / f"{name}.txt", vocab_size=30, model_type=model_type) == 30
        )
    assert (tmp_path / "here").read_bytes() == (tmp_path / "there").read_bytes()
    assert bytes(tmp_path) not in (tmp_path / "here").read_bytes()


@pytest.mark.parametrize("model_type", ["unigram", "bpe"])
def test_the_smallest_size_is_a_label_for_each_character(tmp_path, model_type, capsys):
    (tmp_path / "text").write_text("ab abc\n")
    train = partial(train_sentencepiece, tmp_path / "model", tmp_path / "text", model_type=model_type)
    assert train(vocab_size=6) == 6 and not capsys.readouterr().out
    assert train(vocab_size=5) == 6 and "vocab_size=5 holds. Each becomes one of 6 labels" in capsys.readouterr().out


@pytest.mark.parametrize("model_type", ["unigram", "bpe"])
def test_chinese_with_more_characters_than_labels(tmp_path, model_type, monkeypatch):
    monkeypatch.setitem(JOBS, model_type, partial(TrainSentencePieceJob, vocab_size=500, model_type=model_type))
    characters = [chr(0x4E00 + index) for index in range(3000)]
    random.Random(0).shuffle(characters)
    texts = ["".join(characters[start : start + 20]) for start in range(0, 3000, 10)]
    vocabulary, labels = through_labels(tmp_path, model_type, texts, texts)
    assert vocabulary.size == 3003 and [vocabulary.decode(ids) for ids in labels] == texts


@pytest.mark.parametrize("kind", JOBS)
def test_a_silent_utterance_has_no_labels(tmp_path, kind):
    vocabulary, labels = through_labels(tmp_path, kind, ["", "no", ""], ["", "no", ""])
    assert labels[0] == labels[2] == [] and vocabulary.decode(labels[1]) == "no"


def test_marks_and_line_ends_are_no_characters(tmp_path):
    (tmp_path / "text").write_bytes("b\te\u0301\r\n\r\na\r".encode("utf-8-sig"))
    write_character_vocabulary(tmp_path / "vocab", tmp_path / "text")
    assert (tmp_path / "vocab").read_text() == "{\n'</s>': 0,\n'<unk>': 1,\n' ': 2,\n'a': 3,\n'b': 4,\n'é': 5,\n}\n"


@pytest.mark.parametrize(
    ("content", "message"), [(b"\n \n", "no text"), (b"a\n\xe9", "line 2"), ("a\u2581b".encode(), "U.2581")]
)
def test_unusable_text(tmp_path, content, message):
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(BoulderError, match=message):
        train_sentencepiece(tmp_path / "model", tmp_path / "text", vocab_size=50, model_type="bpe")


def test_an_unknown_model_type_is_refused_at_once():
    with pytest.raises(DataError, match="not 'word'"):
        TrainSentencePieceJob(tk.Path("text"), vocab_size=50, model_type="word")
