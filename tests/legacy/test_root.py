"""The scripts in the folder that `boulder root` prints, called as i6_core's jobs call them."""

import ast
import runpy
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import soundfile

from recipe.base.errors import BoulderError
from recipe.commands import main
from recipe.compat.root import FOLDER
from recipe.compat.root.returnn.datasets.hdf import SimpleHDFWriter
from recipe.compat.tf_checkpoints import write_variables
from recipe.returnn.checkpoints.checkpoint import read_checkpoint
from recipe.returnn.data.hdf import HDFDataset
from recipe.returnn.data.options import parse_dataset
from tests.support import toy
from tests.support.jobs import write_tone

ZIP = "tools/bliss-to-ogg-zip.py corpus.xml --output out.ogg.zip"
STATS = "tools/dump-dataset.py dataset.config --endseq -1 --type null --stats --dump_stats stats"
BLISS = """<corpus name="c"><recording name=".." audio="{audio}">
<segment name="1" start="{start}" end="0.5"><speaker name="ann"/><orth> it's ä </orth></segment>
<segment name="{second}" start="0.5" end="inf"><orth>b</orth></segment>
</recording></corpus>"""


@pytest.fixture
def tool(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(line, status=0):
        script, *arguments = line.split()
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        with pytest.raises(SystemExit) as ended:
            runpy.run_path(str(FOLDER / script), run_name="__main__")
        printed = "".join(capsys.readouterr())
        assert ended.value.code == status, printed
        return printed

    return call


def write_bliss(audio="a.wav", start=0.25, second="2"):
    write_tone(Path(audio), seconds=1.5)
    Path("corpus.xml").write_text(BLISS.format(audio=audio, start=start, second=second))


def write_dataset_config(**options):
    corpus = toy.utterances(6, 0)
    Path("dataset.config").write_text(f"train = {toy.write_dataset('toy', corpus) | options}")
    return corpus


def test_the_command_prints_the_folder(capsys):
    assert main(["root"]) == 0
    assert Path(capsys.readouterr().out.strip(), "rnn.py").is_file()


@pytest.mark.slow
def test_a_training_keeps_both_formats_and_resumes_to_the_same_bits(tool, tmp_path):
    def train(name, *overrides):
        keys = toy.STATEFUL | {"train": data, "cleanup_old_models": {"keep": {1}, "keep_last_n": 1, "keep_best_n": 0}}
        tool(" ".join(["rnn.py", str(toy.write_config(tmp_path / name, **keys)), *overrides]))
        return sorted(path.name for path in (tmp_path / name / "models").glob("epoch.0*"))

    def files(*epochs):
        return [f"epoch.00{epoch}.{end}" for epoch in epochs for end in ("data-00000-of-00001", "h5", "index", "meta")]

    data = toy.write_dataset(tmp_path / "toy", toy.utterances(12, 0))
    assert train("whole") == files(1, 5)
    assert train("killed", "++num_epochs 1") == files(1)
    # These are what a kill between the two formats leaves, within the training and at its end.
    for epoch in (1, 5):
        (tmp_path / f"killed/models/epoch.00{epoch}.index").unlink()
        assert train("killed") == files(1, 5)
    whole, resumed = read_checkpoint("whole/models/epoch.005.h5"), read_checkpoint("killed/models/epoch.005.index")
    np.testing.assert_equal((resumed.params, resumed.step), (whole.params, whole.step))


def test_checkpoints_are_averaged(tool):
    for epoch in (1, 2, 6):
        write_variables(f"models/epoch.00{epoch}", {"a/W": np.full(2, epoch, np.float32)})
    tool("tools/tf_avg_checkpoints.py --checkpoints 001,006 --prefix models/epoch. --output_path out/epoch.006")
    assert read_checkpoint("out/epoch.006.meta").params["a/W"].tolist() == [3.5, 3.5]
    assert "epoch.003" in tool("tools/tf_avg_checkpoints.py --checkpoints 003 --prefix epoch. --output_path x", 1)


def test_a_corpus_is_packed_and_dumped(tool):
    write_bliss()
    tool(ZIP)
    assert all(".." not in name for name in zipfile.ZipFile("out.ogg.zip").namelist())
    targets = {"labels": ["b", "it's", "ä"], "unknown_label": None}
    raw = {"features": "raw", "peak_normalization": False}
    packed = {"class": "OggZipDataset", "path": "out.ogg.zip", "audio": raw, "targets": targets}
    Path("dataset.config").write_text(f"train = {packed}")
    tool("tools/hdf_dump.py dataset.config out.hdf")
    with HDFDataset(["out.hdf"]) as dataset:
        assert (list(dataset.tags), list(dataset.streams)) == (["c/../1", "c/../2"], ["data", "classes"])
        assert dataset.streams["data"].lengths.tolist() == [4000, 16000]
        assert dataset.streams["classes"].vocabulary.decode(dataset.read(0, "classes")) == "it's ä"
        np.testing.assert_allclose(dataset.read(0, "data")[:, 0], soundfile.read("a.wav")[0][4000:8000], atol=0.05)
    with h5py.File("out.hdf") as file:
        assert (file.attrs["inputPattSize"], file["targets/size"].attrs["classes"].tolist()) == (1, [3, 1])


def test_a_subset_without_audio_has_a_line_for_each_segment(tool):
    write_bliss()
    Path("segments").write_text("c/../1\r\n\r\n")
    tool(f"{ZIP} --no_ogg --subset_segment_file segments")
    archive = zipfile.ZipFile("out.ogg.zip")
    assert archive.namelist() == ["out.ogg/", "out.ogg.txt"]
    opening, line, closing = archive.read("out.ogg.txt").decode().splitlines()
    (entry,) = ast.literal_eval(line)
    assert (opening, entry["speaker_name"], entry["duration"], closing) == ("[", "ann", 0.25, "]")


def test_only_whole_ogg_files_are_copied(tool):
    write_bliss("a.ogg", start=0)
    Path("segments").write_text("c/../1")
    line = f"{ZIP} --no_conversion --subset_segment_file segments"
    assert "corpus.xml, line 2: --no_conversion needs a whole Ogg file" in tool(line, 1)
    write_tone(Path("a.ogg"), seconds=0.5)
    tool(line)
    archive = zipfile.ZipFile("out.ogg.zip")
    assert archive.read(archive.namelist()[1]) == Path("a.ogg").read_bytes()


@pytest.mark.parametrize(
    ("corpus", "arguments", "message"),
    [
        ({"second": "1"}, "", "has the segment 'c/../1' more than once"),
        ({"start": 0.5}, "", "corpus.xml, line 2: the segment starts at 0.5 s, and ends at 0.5 s"),
        ({}, "--subset_segment_file segments", "corpus.xml has no segment c/x/1"),
    ],
)
def test_a_bad_corpus_leaves_no_archive(tool, corpus, arguments, message):
    write_bliss(**corpus)
    Path("segments").write_text("c/x/1")
    assert message in tool(f"{ZIP} {arguments}", 1)
    assert not list(Path().glob("*zip*"))


def test_a_dump_takes_a_range_of_an_epoch(tool):
    corpus = write_dataset_config(partition_epoch=2)
    tool("tools/hdf_dump.py dataset.config out.hdf --epoch 2 --start_seq 1 --end_seq 2")
    with HDFDataset(["out.hdf"]) as dataset:
        assert list(dataset.tags) == ["seq-4", "seq-5"]
        np.testing.assert_allclose(dataset.read(1, "data"), corpus["seq-5"][0], rtol=1e-6)
        assert "".join(toy.LETTERS[label] for label in dataset.read(1, "classes")) == corpus["seq-5"][1]
    assert "no sequences" in tool("tools/hdf_dump.py dataset.config out.hdf --start_seq 3", 1)


def test_a_language_models_text_is_dumped_as_the_target(tool):
    Path("text").write_text("a b\nb\n")
    Path("vocab").write_text("{'<s>': 0, 'a': 1, 'b': 2, 'UNK': 3}")
    options = {"corpus_file": "text", "orth_symbols_map_file": "vocab", "word_based": True, "seq_end_symbol": "<s>"}
    options |= {"class": "LmDataset", "unknown_symbol": "UNK"}
    Path("dataset.config").write_text(f"train = {options}")
    tool("tools/hdf_dump.py dataset.config out.hdf")
    with HDFDataset(["out.hdf"]) as dumped, parse_dataset(options).open() as text:
        assert list(dumped.streams) == ["classes"]
        assert dumped.read(0, "classes").tolist() == text.read(0, "data").tolist() == [1, 2, 0]


def test_the_statistics_are_those_of_all_frames(tool):
    frames = np.concatenate([features for features, _ in write_dataset_config().values()])
    tool(STATS)
    np.testing.assert_allclose(np.loadtxt("stats.mean.txt"), frames.mean(axis=0), rtol=1e-6)
    np.testing.assert_allclose(np.loadtxt("stats.std_dev.txt"), frames.std(axis=0), rtol=1e-6)
    assert "no key 'dat'. Did you mean 'data'?" in tool(f"{STATS} --key dat", 1)
    assert "dataset.config: it needs a dataset as its key dev" in tool(f"{STATS} --dataset dev", 1)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        (f"{ZIP} --sprint_cache x --raw_sample_rate=8000", "--sprint_cache, --raw_sample_rate"),
        (f"{ZIP} --ffmpeg_acodec pcm_mulaw", "--ffmpeg_acodec"),
        (f"{STATS} --seqtags a", "--seqtags"),
        ("tools/tf_avg_checkpoints.py --checkpoints a --output_path b --num_last_checkpoints 2", "--num_last_check"),
        ("rnn.py returnn.config --load x", "--load"),
    ],
)
def test_an_unsupported_argument_is_refused_by_name(tool, line, name):
    assert f"does not support {name}" in tool(line, 1)


@pytest.mark.parametrize(("dim", "ndim", "shape"), [(1, None, (2, 3, 1)), (9, 1, (2, 3)), (None, None, (2, 3))])
def test_the_simple_writer_keeps_the_dtype_and_drops_the_padding(tmp_path, dim, ndim, shape):
    batch = np.arange(6, dtype=np.int16).reshape(shape)
    writer = SimpleHDFWriter(filename=tmp_path / "x.hdf", dim=dim, ndim=ndim)
    writer.insert_batch(inputs=batch, seq_len=[3, 2], seq_tag=["a", "b"])
    with pytest.raises(BoulderError, match="does not support extra"):
        writer.insert_batch(batch, [3, 2], ["c", "d"], extra={"sizes": batch})
    with pytest.raises(BoulderError, match="'c' has 3 frames, but the seq_len 4"):
        writer.insert_batch(batch, [4, 2], ["c", "d"])
    writer.close()
    with HDFDataset([tmp_path / "x.hdf"]) as dataset:
        np.testing.assert_array_equal(dataset.read(1, "data"), batch[1, :2], strict=True)
