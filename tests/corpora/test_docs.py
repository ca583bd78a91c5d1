"""The examples of docs/corpora.md and docs/scoring.md."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from recipe.asr import get_corpus
from recipe.speech.manifest import read_manifest
from recipe.workflow import input_path, tk
from tests.corpora import formats
from tests.support.jobs import run, text_manifest, write_tone
from tests.support.manual import examples
from tests.support.setup_folder import ROOT


def texts(manifest):
    return [utterance.text for utterance in read_manifest(manifest)]


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("clips/001.wav", "clips/002.flac", "a.wav", "b.wav"):
        write_tone(tmp_path / "corpus" / name)
    return tmp_path / "corpus"


def test_the_table_and_the_manifest(corpus):
    (table,), (manifest,) = examples("corpora.md", "tsv"), examples("corpora.md", "json")
    formats.save(corpus, {"train.tsv": table, "test.tsv": "audio\ttext\na.wav\tstop\n", "m": manifest})
    mine = get_corpus(corpus)
    found = [text for split in (mine.train, mine.dev) for text in texts(run(split.creator).out_manifest.get_path())]
    assert sorted(found) == ["turn on the light", "what time is it"] and texts(corpus / "m") == ["YES"]


def test_the_commands_that_only_decode(corpus):
    (commands,) = examples("corpora.md", "text")
    lines = list(enumerate(commands.splitlines()))
    files = {"wav.scp": "".join(f"{n} {line}\n" for n, line in lines), "text": "".join(f"{n} hi\n" for n, _ in lines)}
    files |= dict.fromkeys(["a.flac", "a.sph", "a.mp3"], "") | {"test.tsv": "audio\ttext\nb.wav\tstop\n"}
    assert get_corpus(formats.save(corpus, files), train=".").num_train == 4


def test_the_configs_for_corpora(corpus):
    held_out = (
        '<corpus name="c"><recording name="r" audio="b.wav"><segment><orth>z</orth></segment></recording></corpus>'
    )
    files = {"read.csv": "path,sentence\nclips/001.wav,x\n", "calls/wav.scp": "u a.wav\n", "calls/text": "u y\n"}
    formats.save(corpus, files | {"held-out.xml": held_out})
    names = {}
    for example in examples("corpora.md", "python"):
        exec(example, names)
    assert names["features"].creator.dim == 80
    run(names["mine"].test.creator)
    assert texts(names["mine"].test.get_path()) == ["z"]


def test_the_configs_for_scoring(tmp_path, monkeypatch):
    outputs = {}
    monkeypatch.setattr(tk, "register_output", outputs.__setitem__)
    (tmp_path / "search.py").write_text("{'u1': 'cat sit down'}")
    corpus = SimpleNamespace(test=text_manifest(tmp_path / "m", {"u1": "the cat sat down"}), synthetic=False)
    names = {"tk": tk, "corpus": corpus, "search": SimpleNamespace(out_search_file=input_path(tmp_path / "search.py"))}
    for example in examples("scoring.md", "python")[1:]:  # tests/test_docs.py runs the first.
        exec(example, names)
    alignment = Path(run(names["score"]).out_alignments.get_path()).read_text()
    assert f"```\n{alignment.strip()}\n```" in (ROOT / "docs/scoring.md").read_text()
    for name, expected in {"summary.txt": "50.00", "test.stm": "<d0> the cat sat down", "test.ctm": " sit\n"}.items():
        run(outputs[f"asr/{name}"].creator)
        assert expected in Path(outputs[f"asr/{name}"].get_path()).read_text()
