import gzip
import hashlib
import json
import math
import os
import shutil
import subprocess
import time

import pytest

from recipe.base.errors import BoulderError
from recipe.speech.manifest import Utterance, write_manifest
from recipe.workflow import Job, Task, file_digests, gs, input_path, sis_hash_helper
from recipe.workflow.embedded.paths import Variable, VariableNotSet
from recipe.workflow.inputs import digests
from recipe.workflow.inputs.verification import verify_after, verify_before
from tests.support.jobs import enter_setup
from tests.support.setup_folder import wait_until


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


@pytest.fixture
def reads(monkeypatch):
    """A list that grows whenever a file is read. Files count as settled at once, so that their digests are cached."""
    reads, read = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *arguments: reads.append(1) or read(*arguments))
    monkeypatch.setattr(digests, "_SETTLED_AFTER_NS", -(10**9))
    return reads


def test_an_unchanged_file_is_read_once_and_a_damaged_cache_gives_no_wrong_digest(corpus, reads):
    right = [hashlib.sha256(b"text").hexdigest()]
    assert [file_digests(corpus, ["train.tsv"]) for _ in range(2)] == [right, right]
    assert len(reads) == 1
    (cache,) = corpus.parent.glob("work/.digests/*")
    content = cache.read_bytes()
    for index in range(0, len(content), 5):
        cache.write_bytes(content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :])
        assert file_digests(corpus, ["train.tsv"]) == right


def test_a_file_that_was_just_written_is_not_cached(corpus):
    os.utime(corpus / "train.tsv", (1, 1))
    digest(corpus / "train.tsv")
    assert not (corpus.parent / "work").exists()


@pytest.mark.parametrize(
    "command",
    [
        "cp -p b/x a/x",
        "mv b/x a/x",
        "cat b/x > a/x && touch -r b/x a/x",
        "ln -f b/x a/x",
        "ln -sf ../b/x a/x",
        "ln -sfn b link",
        "mv a c && mv b a",
    ],
)
def test_the_cache_sees_another_file_of_the_same_size_and_time(corpus, reads, command):
    for name in "ab":
        (corpus / name).mkdir()
        (corpus / name / "x").write_text(name)
        os.utime(corpus / name / "x", (1, 1))
    (corpus / "link").symlink_to("a")
    assert file_digests(corpus, ["link/x"]) == [hashlib.sha256(b"a").hexdigest()]
    time.sleep(0.02)  # a tick of the file system's clock
    subprocess.run(command, shell=True, cwd=corpus, check=True)
    assert file_digests(corpus, ["link/x"]) == [hashlib.sha256(b"b").hexdigest()]


@pytest.mark.parametrize("given", ["lists/test.jsonl", "lists"])
def test_a_manifest_counts_the_audio_that_it_names(corpus, given):
    audio = corpus / "audio/a.wav"
    write_manifest(corpus / "lists/test.jsonl", [Utterance("a", audio=audio, text="yes", duration=1)])
    original = digest(corpus / given)
    assert digest(shutil.copytree(corpus, corpus.with_name("copy")) / given) == original
    audio.write_text("noise")
    noisy = digest(corpus / given)
    audio.unlink()
    assert len({original, noisy, digest(corpus / given)}) == 3


@pytest.mark.parametrize(("name", "encoding"), [("m.jsonl.gz", "utf-8"), ("m", "utf-8-sig"), ("m.txt", "utf-16")])
def test_a_manifest_counts_its_audio_however_it_was_saved(corpus, name, encoding):
    text = '{"format": "boulder-manifest", "version": 1}\r\n\r\n{"audio": "audio/a.wav"}\r\n'.encode(encoding)
    (corpus / name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    original = digest(corpus / name)
    (corpus / "audio/a.wav").write_text("noise")
    assert digest(corpus / name) != original


def test_a_folder_that_holds_a_manifests_audio_counts_each_file_once(corpus):
    write_manifest(corpus / "all.jsonl", [Utterance("a", audio=corpus / "audio/a.wav", text="yes", duration=1)])
    names = sorted(str(file.relative_to(corpus)) for file in corpus.rglob("*") if file.is_file())
    listing = [[name, hashlib.sha256((corpus / name).read_bytes()).hexdigest()] for name in names]
    assert input_path(corpus).hash_overwrite[1] == f"sha256:{hashlib.sha256(json.dumps(listing).encode()).hexdigest()}"


class Read(Job):
    def __init__(self, first, second=None):
        self.first, self.second = first, second


@pytest.mark.parametrize("command", ["echo more >> audio/a.wav", "rm audio/a.wav", "touch audio/new.wav"])
def test_a_worker_names_the_file_that_changed_since_loading(corpus, command, monkeypatch):
    enter_setup(monkeypatch, corpus.parent)
    job = Read(input_path(corpus, files=["train.tsv"]), input_path(corpus))
    subprocess.run("touch train.tsv; mkdir __pycache__; touch __pycache__/a.pyc", shell=True, cwd=corpus, check=True)
    verify_before(job, Task("prepare"), 1)
    subprocess.run(command, shell=True, cwd=corpus, check=True)
    with pytest.raises(BoulderError, match=f"changed since the config was loaded: .*corpus/{command.split()[-1]}"):
        verify_before(job, Task("run"), 1)


def test_a_job_may_leave_an_index_and_bytecode_in_its_input_folder(corpus, monkeypatch):
    enter_setup(monkeypatch, corpus.parent)
    (corpus / "__pycache__").mkdir()
    (corpus / "__pycache__/a.pyc").write_text("from before the folder was copied")
    job, prepare = Read(input_path(corpus)), Task("prepare", args=[1, 2])
    verify_before(job, prepare, 1)
    for name in ("index", "__pycache__/a.pyc"):
        (corpus / name).write_text("the job's")
    for task_id in (2, 1):  # another id, and another attempt
        verify_before(job, prepare, task_id)
        verify_after(job, prepare, task_id)
    verify_before(job, Task("run"), 1)
    (corpus / "new.wav").touch()
    with pytest.raises(BoulderError, match=r"loaded: \S*corpus/new.wav. Run"):
        verify_before(job, Task("join"), 1)


@pytest.mark.slow
def test_a_job_whose_input_changes_while_it_waits_or_runs_stores_no_result(folder, either):
    folder.config("""
        tk.register_output("running", Train(source=input_path("data.txt")).out)
        tk.register_output("waiting", Write("!", input_path("data.txt"), Train("other", engine="short").out).out)
    """)
    (folder / "data.txt").write_text("data ")
    manager = folder.start(**either)
    wait_until(lambda: len(folder.calls()) == 2)
    (folder / "data.txt").write_text("edit ")
    (folder / "gate").touch()
    folder.output_of(manager, status=0 if either else 1)
    logs = "".join(log.read_text() for log in folder.job_folders("*/log.run.1"))
    assert "changed while this job ran" in logs and "changed since the config was loaded" in logs

    (folder / "data.txt").write_text("data ")
    folder.run(*["-co"] * bool(either), **either)
    assert [(folder / "output" / name).read_text() for name in ("running", "waiting")] == ["x", "data x!"]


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
    with pytest.raises(BoulderError, match=r"value, line 1: .* is never run"):
        Variable(str(tmp_path / "value")).get()
    assert not (tmp_path / "ran").exists()
