import numpy as np
import pytest

from recipe.base.errors import DataError
from recipe.returnn.data.vocabulary import load_vocabulary
from recipe.returnn.data.vocabulary.bpe import MAX_WORD_CHARACTERS
from tests.data import samples


def pieces(options, text):
    vocabulary = load_vocabulary(options)
    return vocabulary.decode(vocabulary.encode(text))


def test_merges_outside_the_vocabulary_are_undone(tmp_path):
    options = samples.bpe(tmp_path) | {"seq_postfix": [0], "eos_label": "</s>"}
    assert pieces(options, "LOWEST NEWEST  LOW WIDE NEW? $LOW") == "LOW@@ EST NEW@@ EST LOW WID@@ E NEW@@ UNK UNK </s>"


def test_old_codes_end_a_word_with_a_symbol_of_its_own(tmp_path):
    assert (
        pieces(samples.bpe(tmp_path, ["L O\r", "", "LO W", "E R", "ER </w>"], header=""), "LOWER LOW") == "LOW@@ ER LOW"
    )


def test_pieces_join_to_the_text(tmp_path):
    random, options = np.random.default_rng(0), samples.bpe(tmp_path)
    text = " ".join(
        "".join(random.choice(["LO", "W", "ES", "T", "NE", "R"], random.integers(1, 6))) for _ in range(500)
    )
    assert pieces(options, text).replace("@@ ", "") == text


@pytest.mark.parametrize(
    "codes, options, text, message",
    [
        ({"merges": ["L O", "LO W 17"]}, {}, "", "bpe.codes, line 3: expected the two symbols of a merge"),
        ({"header": "#version: 0.3\n"}, {}, "", "line 1: BPE codes have the version 0.1 or 0.2"),
        ({"merges": [], "header": ""}, {}, "", "bpe.codes: is empty"),
        ({}, {"seq_postfix": [99]}, "", "bpe.vocab has no label 99"),
        ({}, {"unknown_label": None}, "LOW!", "'!' is not in the vocabulary"),
        ({}, {}, "O" * (MAX_WORD_CHARACTERS + 1), "is longer than"),
    ],
    ids=range(6),
)
def test_mistakes_are_named(tmp_path, codes, options, text, message):
    with pytest.raises(DataError, match=message):
        pieces(samples.bpe(tmp_path, **codes) | options, text)
