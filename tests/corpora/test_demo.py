import random
import subprocess
import sys
from itertools import combinations, islice
from pathlib import Path

import pytest
import soundfile

from recipe.asr.released.corpus import get_corpus
from recipe.base.errors import DataError
from recipe.speech.corpora.demo import espeak
from recipe.speech.corpora.demo import synthesis as demo
from recipe.speech.corpora.demo.grammar import sentences
from recipe.speech.manifest import SPLITS, read_manifest
from recipe.tasks.corpus import SynthesizeCorpusJob
from tests.support.jobs import run


@pytest.mark.slow
def test_splits_share_words_but_no_sentence_or_voice():
    texts = {split: set(islice(sentences(split, random.Random(0)), 1500)) for split in SPLITS}
    for one, other in combinations(SPLITS, 2):
        assert not texts[one] & texts[other]
        assert not set(demo.VOICES[one]) & set(demo.VOICES[other])
    words = {split: set(" ".join(texts[split]).split()) for split in SPLITS}
    assert words["dev"] | words["test"] <= words["train"]
    assert len(words["train"]) > 120 and len(texts["train"]) > 1300


def test_every_voice_exists():
    """Asked for an unknown variant, eSpeak NG speaks with its default voice."""
    variants = Path(pytest.importorskip("espeakng_loader").get_data_path(), "voices", "!v")
    assert {voice for voices in demo.VOICES.values() for voice in voices} <= {path.name for path in variants.iterdir()}


@pytest.mark.slow
def test_a_seed_gives_the_same_bytes_in_every_process(tmp_path):
    def audio(name, seed):
        code = f"import {demo.__name__} as demo; list(demo.synthesize('train', 40, {name!r}, seed={seed}))"
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
        return [path.read_bytes() for path in sorted((tmp_path / name).iterdir())]

    first = audio("first", 0)
    assert len(first) == 40 and first == audio("again", 0)
    assert not set(first) & set(audio("other", 1))


def test_the_job_writes_speech_between_quieter_ends():
    job = run(SynthesizeCorpusJob(synthesizer_version=espeak.version(), num_train=5, num_dev=2, num_test=3))
    splits = [list(read_manifest(job.out_manifests[split].get_path())) for split in SPLITS]
    assert [len({utterance.speaker for utterance in split}) for split in splits] == [5, 2, 3]
    for utterance in splits[0]:
        samples, rate = soundfile.read(utterance.audio)
        assert 0.8 < len(samples) / rate == utterance.duration < 4
        assert 0 < 3 * samples[:800].std() < samples.std()


def test_the_demo_is_synthetic_and_tied_to_its_synthesizer():
    corpus = get_corpus("demo")
    assert corpus.synthetic and corpus.test.creator is SynthesizeCorpusJob(synthesizer_version=espeak.version())
    with pytest.raises(DataError, match=r"for eSpeak NG 0\.1"):
        run(SynthesizeCorpusJob(synthesizer_version="0.1"))


def test_the_sentences_of_a_seed_stay():
    first = list(islice(sentences("train", random.Random("train 0")), 3))
    assert first == [
        "call susan at zero five five",
        "your small dog was warm on sunday",
        "did emma move my large bottle",
    ]
