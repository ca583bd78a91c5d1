import random

import pytest

from recipe.speech.scoring.alignment import Step, align
from recipe.speech.scoring.score import align_texts
from tests.scoring.sclite import sclite

# Few words, so that ties are common.
WORDS = ["a", "A", "b", "ab", "aB", "ba", "é", "É", "it's", "b-", "語"]


@pytest.mark.parametrize("characters", [False, True])
@pytest.mark.parametrize("case_sensitive", [False, True])
def test_alignments_equal_sclites(tmp_path, characters, case_sensitive):
    generator = random.Random(0)
    pairs = []
    for _ in range(1500):
        words = generator.sample(WORDS, generator.randint(2, 6))
        pairs.append([" ".join(generator.choices(words, k=generator.randint(0, 12))) for _ in range(2)])
    expected = sclite(tmp_path, pairs, *["-c"] * characters, *["-s"] * case_sensitive)
    found = [align_texts(*pair, characters=characters, case_sensitive=case_sensitive) for pair in pairs]
    assert ["".join(step.kind for step in steps) for steps in found] == expected


def test_lowest_cost_is_not_fewest_errors():
    """Five substitutions would be fewer errors than these six, and cost more."""
    assert "".join(step.kind for step in align("abcde", "xyzab")) == "IIICCDDD"


def test_steps_give_positions():
    assert align(["a", "b", "c"], ["b", "c", "d"]) == [
        Step("D", 0, None),
        Step("C", 1, 0),
        Step("C", 2, 1),
        Step("I", None, 2),
    ]
