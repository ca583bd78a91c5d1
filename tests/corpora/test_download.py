import hashlib
import io
import random
import resource
import socket
import tarfile
import threading
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from recipe.asr.released.corpus import get_corpus
from recipe.base.errors import DataError
from recipe.speech.corpora import download
from recipe.speech.corpora.formats import an4, librispeech
from recipe.speech.corpora.importing import import_corpus
from recipe.speech.manifest import read_manifest
from recipe.tasks.download import DownloadJob
from tests.support.jobs import run, write_an4_corpus, write_librispeech, write_tone


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def address(tmp_path):
    """A server on loopback for the files in tmp_path."""
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def small_an4(tmp_path, address, monkeypatch):
    folder = write_an4_corpus(tmp_path / "source")
    monkeypatch.setattr(an4, "URL", f"{address}/an4.tar.gz")
    monkeypatch.setattr(an4, "DIGEST", download.content_digest(folder, an4.CONTENT))
    return folder


def pack(folder):
    with tarfile.open(folder.parent / "an4.tar.gz", "w:gz") as tar:
        tar.add(folder, f"an4-{an4.COMMIT}")


def an4_download():
    return get_corpus("an4").train.creator.folder.creator


def left_by(job):
    return list(Path(job.out_file.get_path()).parent.iterdir())


def test_an4_from_archive_to_manifests_whatever_else_it_holds(small_an4):
    (small_an4 / "etc" / "an4_train.cfg").write_text("neither audio nor a transcript")
    pack(small_an4)
    assert [path.name for path in left_by(run(run(an4_download())))] == ["an4"]
    corpus = get_corpus("an4")
    run(corpus.test.creator)
    assert [(row.id, row.text) for row in read_manifest(corpus.test.get_path())] == [("c1", "GO 1")]


@pytest.mark.parametrize(
    "change",
    [
        lambda folder: write_tone(folder / "wav/test/cy/c1.wav", hertz=5),
        lambda folder: (folder / "wav/test/cy/c1.wav").unlink(),
        lambda folder: (folder / "etc/an4_test.transcription").write_text("STOP (c1)\n"),
    ],
)
def test_other_content_is_refused(small_an4, change):
    change(small_an4)
    pack(small_an4)
    with pytest.raises(DataError, match=f"checksum is .*, not {an4.DIGEST}"):
        run(an4_download())
    assert not left_by(an4_download())


def test_the_pinned_digest_is_that_of_an4(shared):
    assert download.content_digest(shared / "corpora" / "an4", an4.CONTENT) == an4.DIGEST


def test_without_a_network_the_error_says_how_to_pass_a_folder(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(an4, "URL", f"http://127.0.0.1:{closed.getsockname()[1]}/an4.tar.gz")
        with pytest.raises(DataError, match=r"Could not download .* ASR_CORPUS=/path/to/an4"):
            run(an4_download())


def test_a_missing_cut_or_oversized_archive(small_an4, tmp_path, monkeypatch):
    with pytest.raises(DataError, match="answered 404"):
        run(an4_download())
    pack(small_an4)
    with monkeypatch.context() as patch, pytest.raises(DataError, match="or 3 files"):
        patch.setattr(download, "MAX_MEMBERS", 3)
        run(an4_download())
    for content in ((tmp_path / "an4.tar.gz").read_bytes()[:400], b"<html>Please log in</html>"):
        (tmp_path / "an4.tar.gz").write_bytes(content)
        with pytest.raises(DataError, match="cannot be unpacked"):
            run(an4_download())
    assert not left_by(an4_download())


@pytest.mark.parametrize("name", ["../escaped", "a/../../escaped", "{tmp_path}/escaped"])
def test_names_outside_the_folder_are_refused(tmp_path, address, name):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo(name.format(tmp_path=tmp_path)), io.BytesIO())
    with pytest.raises(DataError, match="outside its own folder"):
        run(DownloadJob(f"{address}/a.tar", "a", unpack=["**/*"]))
    assert not list(tmp_path.rglob("escaped"))


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
def test_links_are_not_unpacked(tmp_path, address, kind):
    link = tarfile.TarInfo("top/link")
    link.type, link.linkname = kind, str(tmp_path)
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.addfile(link)
        tar.addfile(tarfile.TarInfo("top/link/file"), io.BytesIO())
    job = run(DownloadJob(f"{address}/a.tar", "a", unpack=["**/*"]))
    assert Path(job.out_file.get_path(), "link", "file").is_file() and not (tmp_path / "file").exists()


def test_a_plain_file_with_a_checksum(tmp_path, address):
    (tmp_path / "lm.txt").write_bytes(b"words")
    checksum = hashlib.sha256(b"words").hexdigest()
    job = run(DownloadJob(f"{address}/lm.txt", checksum=checksum))
    assert Path(job.out_file.get_path()).read_bytes() == b"words"
    assert DownloadJob(f"{address}/mirror/lm.txt", checksum=checksum) is job
    assert DownloadJob(f"{address}/mirror/lm.txt") is not DownloadJob(f"{address}/lm.txt")
    wrong = DownloadJob(f"{address}/lm.txt", checksum="0" * 64)
    with pytest.raises(DataError, match=f"checksum is {checksum}"):
        run(wrong)
    assert not left_by(wrong)


class Flaky(BaseHTTPRequestHandler):
    """Answers by `server.plan`: a status of 400 or more, or else how many hundred bytes to send before it hangs up."""

    def do_GET(self):
        server, tag = self.server, self.server.tag
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.asked.append(start)
        if (step := server.plan.pop(0)) >= 400 or start >= len(server.content):
            return self.send_error(max(step, 416))
        start *= server.has_ranges and self.headers.get("If-Range", tag) == tag
        self.send_response(206 if start else 200)
        headers = {"ETag": tag, "Content-Length": len(server.content) - start}
        headers["Content-Range"] = start and f"bytes {start}-{len(server.content) - 1}/{len(server.content)}"
        for name, value in headers.items():
            if value:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(server.content[start : start + 100 * step])


@pytest.fixture
def flaky(monkeypatch):
    monkeypatch.setattr(download, "FIRST_PAUSE_SECONDS", 0)
    monkeypatch.setattr(download, "CHUNK_BYTES", 100)
    with HTTPServer(("127.0.0.1", 0), Flaky) as server:
        vars(server).update(content=random.Random(0).randbytes(1000), tag='"a"', has_ranges=True, asked=[])
        server.url = f"http://127.0.0.1:{server.server_port}/file"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("setting", "plan", "asked"),
    [
        ({}, [503, 3, 0, 502, 4, 3], [0, 0, 300, 300, 300, 700]),
        ({}, [1] * 10, list(range(0, 1000, 100))),
        ({"has_ranges": False}, [3, 10], [0, 300]),
        ({"tag": None}, [3, 10], [0, 0]),
    ],
)
def test_a_broken_download_goes_on_where_it_safely_can(tmp_path, flaky, setting, plan, asked):
    vars(flaky).update(setting, plan=list(plan))
    job = run(DownloadJob(flaky.url))
    assert flaky.asked == asked and [path.read_bytes() for path in left_by(job)] == [flaky.content]


@pytest.mark.parametrize(
    ("change", "asked"),
    [({}, [300]), ({"tag": '"b"', "content": b"new" * 200}, [300]), ({"tag": '"b"', "content": b"short"}, [300, 0])],
)
def test_a_later_attempt_resumes_and_never_mixes_two_versions(flaky, change, asked):
    flaky.plan = [3] + [503] * (download.MAX_ATTEMPTS - 1)
    with pytest.raises(DataError, match="answered 503"):
        run(DownloadJob(flaky.url))
    vars(flaky).update(change, plan=[10, 10], asked=[])
    job = run(DownloadJob(flaky.url))
    assert flaky.asked == asked and [path.read_bytes() for path in left_by(job)] == [flaky.content]


def test_librispeech_from_checked_archives_to_manifests(tmp_path, address, monkeypatch):
    source = write_librispeech(tmp_path / "source", dict(zip(librispeech.CHECKSUMS, [3, 2, 1], strict=True)))
    for subset in librispeech.CHECKSUMS:
        with tarfile.open(tmp_path / f"{subset}.tar.gz", "w:gz") as tar:
            tar.add(source / subset, f"LibriSpeech/{subset}")
    monkeypatch.setattr(librispeech, "URL", address)
    with pytest.raises(DataError, match=r"train-clean-100\.tar\.gz is not what was expected"):
        run(get_corpus("librispeech-100").train.creator.archives[0].creator)

    for subset in librispeech.CHECKSUMS:
        checksum = hashlib.sha256((tmp_path / f"{subset}.tar.gz").read_bytes()).hexdigest()
        monkeypatch.setitem(librispeech.CHECKSUMS, subset, checksum)
    corpus = get_corpus("librispeech-100")
    for archive in corpus.train.creator.archives:
        run(archive.creator)
    run(run(corpus.train.creator))
    splits = [list(read_manifest(manifest.get_path())) for manifest in (corpus.train, corpus.dev, corpus.test)]
    assert [len(split) for split in splits] == [3, 2, 1]
    second = splits[1][1]
    assert (second.id, second.text, second.speaker, second.duration) == ("101-7-0001", "HIGH TONE", "101", 0.4)
    assert second.audio.read_bytes() == (source / "dev-clean/101/7/101-7-0001.flac").read_bytes()


@pytest.mark.usefixtures("capsys")  # So that the server's log needs no file.
def test_a_full_disk_names_the_file(small_an4, tmp_path, address):
    pack(small_an4)
    download.download(f"{address}/an4.tar.gz", tmp_path / "whole.tar.gz")  # Imports may write files too.
    with pytest.raises(DataError, match=r"copy\.tar\.gz: can't be written"), no_room():
        download.download(f"{address}/an4.tar.gz", tmp_path / "copy.tar.gz")
    with pytest.raises(DataError, match=r"unpacked/.*\.wav: can't be written"), no_room():
        download.unpack(tmp_path / "an4.tar.gz", tmp_path / "unpacked", "an4.tar.gz")
    with pytest.raises(DataError, match=r"audio/train/0/0\.wav: can't be written"), no_room():
        import_corpus(small_an4, tmp_path / "audio")


@contextmanager
def no_room():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
