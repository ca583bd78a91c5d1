import shutil
import subprocess
import sys

import pytest

from recipe.asr.released.corpus import get_corpus
from recipe.base.errors import DataError
from recipe.returnn.data.hdf import HDFDataset
from recipe.speech.manifest import read_manifest
from recipe.tasks.corpus import CorpusToTxtJob, PerturbSpeedJob, SynthesizeCorpusJob
from recipe.tasks.features import LogMelFeaturesJob
from recipe.tasks.results import ResultsJob
from recipe.tasks.scoring import ScoreJob
from recipe.tasks.vocabulary import CharacterVocabularyJob, LabelsToHDFJob, TrainSentencePieceJob
from recipe.workflow import tk
from tests.support.jobs import enter_setup, run, write_tone, write_tsv_corpus


def import_id(folder):
    return get_corpus(folder).train.creator.job_id()


def test_ids_follow_the_content_and_not_the_place(tmp_path):
    folder = write_tsv_corpus(tmp_path / "corpus")
    original = import_id(folder)
    (folder / "notes.txt").write_text("not part of the corpus")
    assert import_id(shutil.copytree(folder, tmp_path / "copy")) == original
    write_tone(folder / "3.wav", hertz=123)
    other_audio = import_id(folder)
    (folder / "test.tsv").write_text("audio\ttext\n6.wav\tsay y\n")
    assert len({original, other_audio, import_id(folder)}) == 3


def test_finished_jobs_outlast_moving_the_setup_and_the_corpus(tmp_path, setup_folder, monkeypatch):
    corpus = get_corpus(write_tsv_corpus(tmp_path / "corpus"))
    assert (corpus.name, corpus.synthetic, corpus.num_train) == ("corpus", False, 6)
    run(corpus.train.creator)
    run(PerturbSpeedJob(corpus.train))
    (tmp_path / "deep" / "down").mkdir(parents=True)
    enter_setup(monkeypatch, setup_folder.rename(tmp_path / "deep" / "down" / "moved"))
    corpus = get_corpus((tmp_path / "corpus").rename(tmp_path / "deep" / "renamed"))

    manifest = PerturbSpeedJob(corpus.train).out_manifest
    vocabulary = run(CharacterVocabularyJob(run(CorpusToTxtJob(corpus.train)).out_txt)).vocabulary
    features = HDFDataset([run(LogMelFeaturesJob(manifest, cpu_rqmt=1)).out_hdf.get_path()])
    labels = HDFDataset([run(LabelsToHDFJob(manifest, vocabulary)).out_hdf.get_path()])
    assert features.tags == labels.tags and len(features.tags) == 12
    name = features.tags[1]
    assert features.tags[:3] == [f"sp0.9-{name}", name, f"sp1.1-{name}"]
    assert list(features.streams["data"].lengths[:3]) == [20, 18, 16]
    assert [row.duration for row in read_manifest(manifest.get_path())][:3] == [0.2 / 0.9, 0.2, 0.2 / 1.1]


@pytest.mark.parametrize(
    ("name", "message"),
    [("librispeech", "Did you mean 'librispeech-100'"), ("dmeo", "Did you mean 'demo'"), ("", "a folder")],
)
def test_unknown_corpora(name, message):
    with pytest.raises(DataError, match=message):
        get_corpus(name)


def test_the_stated_size_of_an4_is_that_of_its_folder(shared):
    assert get_corpus("an4").num_train == get_corpus(shared / "corpora" / "an4").num_train


def test_a_folder_in_no_known_layout(tmp_path):
    with pytest.raises(DataError, match=r"has no train set.*Kaldi"):
        get_corpus(tmp_path)


@pytest.mark.parametrize("speeds", [(), (1, 1.0), (0.9, 11), (float("nan"),)])
def test_bad_speeds(speeds):
    with pytest.raises(DataError, match="speeds must be"):
        PerturbSpeedJob(tk.Path("m"), speeds=speeds)


def test_spelling_and_resources_do_not_change_ids():
    manifest = tk.Path("m")
    assert PerturbSpeedJob(manifest, speeds=[0.9, 1, 1.1]) is PerturbSpeedJob(manifest)
    assert LogMelFeaturesJob(manifest, step_ms=10, cpu_rqmt=8, mem_rqmt=9) is LogMelFeaturesJob(manifest)
    assert LogMelFeaturesJob(manifest, normalization="mean") is not LogMelFeaturesJob(manifest)
    assert SynthesizeCorpusJob(synthesizer_version="1") is not SynthesizeCorpusJob(synthesizer_version="2")


def test_released_ids_stay():
    """Ids change with a job's name, arguments, defaults and output names, and users would lose their trainings."""
    demo = SynthesizeCorpusJob(synthesizer_version="1.52.0").out_manifests["train"]
    manifest = PerturbSpeedJob(get_corpus("an4").train).out_manifest
    text = CorpusToTxtJob(demo).out_txt
    jobs = [
        LogMelFeaturesJob(manifest),
        LabelsToHDFJob(demo, CharacterVocabularyJob(text).vocabulary),
        LabelsToHDFJob(demo, TrainSentencePieceJob(text, vocab_size=100).vocabulary),
        ResultsJob({"ctc": {"dev": ScoreJob(tk.Path("search.py"), demo).out_score}}, synthetic=True),
    ]
    assert [job.job_id() for job in jobs] == [
        "tasks/features/LogMelFeaturesJob.IXEdFbx4z4J2",
        "tasks/vocabulary/LabelsToHDFJob.QLXzq4F3C7Wq",
        "tasks/vocabulary/LabelsToHDFJob.WVXe6EMyc4zT",
        "tasks/results/ResultsJob.NkZ2eN0QjpW2",
    ]


def test_loading_jobs_and_corpora_imports_no_heavy_library(tmp_path):
    """`recipe.asr` needs NumPy, for the networks that it checks."""
    report = "print({'numpy', 'h5py', 'soundfile', 'sentencepiece', 'requests', 'tensorflow'} & set(sys.modules))\n"
    code = (
        f"import sys; from recipe.tasks import corpus, download, features, results, scoring, vocabulary\n{report}"
        "from recipe import asr\n"
        "for name in ('demo', 'an4', 'librispeech-100', sys.argv[1]): corpus.get_corpus(name), asr.get_corpus(name)\n"
        f"{report}"
    )
    command = [sys.executable, "-c", code, write_tsv_corpus(tmp_path / "corpus")]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "set()\n{'numpy'}\n"
