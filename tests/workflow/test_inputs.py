import hashlib
import math
import os
import shutil

import pytest

from recipe.base.errors import BoulderError
from recipe.workflow import gs, input_path, sis_hash_helper
from recipe.workflow.embedded.paths import Variable, VariableNotSet


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(gs, "BASE_DIR", str(tmp_path))
    (tmp_path / "corpus/audio").mkdir(parents=True)
    (tmp_path / "corpus/audio/a.wav").write_text("sound")
    (tmp_path / "corpus/train.tsv").write_text("text")
    return tmp_path / "corpus"


def digest(path, **options):
    return sis_hash_helper(input_path(path, **options))


def test_a_folder_counts_by_its_names_and_contents_and_not_its_place(corpus):
    original = digest(corpus)
    assert input_path("corpus").get_path() == str(corpus)
    assert digest(shutil.copytree(corpus, corpus.with_name("copy"))) == original
    (corpus / "audio/loop").symlink_to(corpus)
    assert digest(corpus) == original
    (corpus / "audio/a.wav").write_text("noise")
    edited = digest(corpus)
    (corpus / "audio/a.wav").rename(corpus / "audio/b.wav")
    assert len({original, edited, digest(corpus)}) == 3


def test_only_the_listed_files_count(corpus):
    whole = digest(corpus)
    (corpus / "notes.txt").touch()
    assert digest(corpus, files=["./train.tsv", corpus / "audio/a.wav", "train.tsv"]) == whole
    with pytest.raises(BoulderError, match=r"absent\.wav"):
        digest(corpus, files=["absent.wav"])


def test_a_file_is_read_again_only_when_it_has_changed(corpus, monkeypatch):
    file, reads, read = corpus / "train.tsv", [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *arguments: reads.append(1) or read(*arguments))
    os.utime(file, (1, 1))
    original = digest(file)
    assert (digest(file), len(reads)) == (original, 1)
    (cache,) = corpus.parent.glob("work/.digests/*")
    cache.write_text("{damaged")
    assert digest(file) == original
    file.write_text("TEXT")
    os.utime(file, (2, 2))
    assert digest(file) != original


def test_a_pipe_is_refused_and_not_waited_for(corpus):
    os.mkfifo(corpus / "pipe")
    with pytest.raises(BoulderError, match="pipe is not a regular file"):
        digest(corpus)


@pytest.mark.parametrize("pickle", [False, True])
def test_a_variable_keeps_its_value(tmp_path, pickle):
    variable = Variable(str(tmp_path / "value"), pickle=pickle)
    with pytest.raises(VariableNotSet):
        variable.get()
    assert variable.fallback(7).get() == 7
    value = {(1, "nan"): [-math.inf, {"ü"}, None], "n": 3}
    variable.set(value)
    assert variable.get() == value
    assert (10 - variable["n"] * 2).rformat("{} left").get() == "4 left"
    variable.set(math.nan)
    assert math.isnan(variable.get())


def test_a_variables_file_is_never_run(tmp_path):
    (tmp_path / "value").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(BoulderError, match="value holds no plain Python literal"):
        Variable(str(tmp_path / "value")).get()
    assert not (tmp_path / "ran").exists()
