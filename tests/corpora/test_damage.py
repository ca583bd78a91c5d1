"""A flipped bit or a cut in a file that a job wrote gives an error that names the file."""

import random
import re
from pathlib import Path

import pytest

from recipe.asr.corpus import get_corpus
from recipe.base.errors import DataError
from recipe.returnn.data.vocabulary import load_vocabulary
from recipe.speech.audio.reading import read_audio
from recipe.speech.manifest import read_manifest
from recipe.speech.tokenizers.labels import write_character_vocabulary
from recipe.tasks.corpus import CorpusToTxtJob, PerturbSpeedJob
from recipe.tasks.vocabulary import CharacterVocabularyJob, TrainSentencePieceJob
from tests.support.jobs import run, write_tsv_corpus


@pytest.fixture
def written(tmp_path):
    """Each kind of file, and how it is read."""
    manifest = run(get_corpus(write_tsv_corpus(tmp_path / "corpus")).train.creator).out_manifest
    text = run(CorpusToTxtJob(manifest)).out_txt
    characters, pieces = run(CharacterVocabularyJob(text)), run(TrainSentencePieceJob(text, vocab_size=20))

    def loading(job):
        return lambda _: load_vocabulary({name: str(value) for name, value in job.vocabulary.items()}).labels

    return {
        "manifest": (manifest, lambda path: list(read_manifest(path))),
        "part of a manifest": (run(PerturbSpeedJob(manifest)).out_manifest, lambda p: list(read_manifest(p, range(1)))),
        "audio": (next(read_manifest(manifest.get_path())).audio, read_audio),
        "text": (text, lambda path: write_character_vocabulary(tmp_path / "vocabulary", path)),
        "characters": (characters.out_vocab, loading(characters)),
        "subwords": (pieces.out_model, loading(pieces)),
    }


@pytest.mark.parametrize("kind", ["manifest", "part of a manifest", "audio", "text", "characters", "subwords"])
def test_flips_and_cuts(written, kind):
    path, read = Path(written[kind][0]), written[kind][1]
    whole, generator = path.read_bytes(), random.Random(kind)
    read(path)
    damaged = [b"", whole[: whole.rfind(b"\n", 0, -1) + 1]]
    for position in generator.choices(range(len(whole)), k=150):
        flipped = whole[position] ^ 1 << generator.randrange(8)
        damaged += [whole[:position] + bytes([flipped]) + whole[position + 1 :], whole[:position]]
    for content in damaged:
        path.write_bytes(content)
        with pytest.raises(DataError, match=re.escape(path.name)):
            read(path)
