"""Each file that scoring reads either gives the values that were written, or an error that names it."""

from pathlib import Path

import numpy as np
import pytest

from recipe.base.errors import DataError
from recipe.base.files import read_text
from recipe.returnn.data.hdf import HDFWriter
from recipe.returnn.run.search.journal import Journal, write_output
from recipe.speech.decoding.stored import decode_all
from recipe.speech.manifest import Utterance, write_manifest
from recipe.speech.scoring import parts
from recipe.speech.scoring.ctm import TimedWord, read_word_times, write_word_times
from recipe.speech.scoring.hypotheses import read_hypotheses
from recipe.speech.scoring.normalizer import Comparison
from recipe.speech.scoring.score import Counts, Score
from tests.support.bit_flips import assert_flips_are_caught

COUNTS = Counts(correct=120, substitutions=4, deletions=3, insertions=0)
SCORE = Score(utterances=7, words=COUNTS, characters=COUNTS)


def test_a_score(tmp_path):
    SCORE.write(path := tmp_path / "score.json")
    for file in tmp_path.iterdir():
        assert_flips_are_caught(file, lambda: Score.read(path))


@pytest.mark.parametrize("count", ["-120", "1.5", "null", '"120"'])
def test_a_score_without_a_checksum_opens_unless_a_count_is_impossible(tmp_path, count):
    SCORE.write(tmp_path / "score.json")
    path = (tmp_path / "score.json").rename(tmp_path / "copy.json")
    assert Score.read(path) == SCORE
    path.write_text(path.read_text().replace("120", count))
    with pytest.raises(DataError, match=r"copy\.json: has a count"):
        Score.read(path)


def test_word_times(tmp_path):
    times = {"u1": [TimedWord("go", 0.25, 0.5, 0.9), TimedWord("on", 0.5, 1.0)], "silent": []}
    write_word_times(path := tmp_path / "times.jsonl", times.items())
    assert read_word_times(path) == times
    assert_flips_are_caught(path, lambda: read_word_times(path))


@pytest.mark.parametrize("name", ["search.py", "search.py.gz"])
def test_search_output(tmp_path, name):
    Journal(tmp_path / "journal", 2).add(np.arange(2), 0, ["'u1': [(-1.5, 'go on')],\n", "'u2': [],\n"])
    write_output(path := tmp_path / name, "py", [tmp_path / "journal"])
    assert read_hypotheses(path) == {"u1": "go on", "u2": ""}
    assert_flips_are_caught(path, lambda: read_hypotheses(path))


def test_the_parts_of_a_large_corpus_of_which_one_is_all_silence(tmp_path):
    texts = {"a": "go on", "b": ""}
    manifest, folder = tmp_path / "manifest", tmp_path / "parts"
    write_manifest(manifest, [Utterance(tag, audio=Path("/a.wav"), text=texts[tag], duration=1) for tag in texts])
    (tmp_path / "search").write_text(repr({"a": "go on", "b": "oh"}))
    parts.split(tmp_path / "search", manifest, [range(1), range(1, 2)], folder)
    for index in range(2):
        parts.score_part(folder, index, Comparison(None, manifest), case_sensitive=False)

    def joined():
        return parts.join(folder, 2, manifest, tmp_path / "alignments"), (tmp_path / "alignments").read_text()

    assert joined()[0].words == Counts(correct=2, substitutions=0, deletions=0, insertions=1)
    assert_flips_are_caught(
        folder / "0.texts", lambda: parts.score_part(folder, 0, Comparison(None, manifest), case_sensitive=False)
    )
    assert_flips_are_caught(folder / "1.alignments", joined)
    assert_flips_are_caught(tmp_path / "alignments", lambda: read_text(tmp_path / "alignments"))


def test_the_output_of_a_decoder_in_python(tmp_path):
    with HDFWriter(tmp_path / "log_probs", dim=2) as writer:
        writer.add("u1", np.zeros((3, 2)))
    decode_all(tmp_path / "log_probs", path := tmp_path / "search.py", lambda *_: "go on", None)
    assert_flips_are_caught(path, lambda: read_hypotheses(path))
