"""Cutting long recordings."""

import itertools
import tracemalloc

import numpy as np
import pytest

from recipe.speech.inference.pauses import pieces
from recipe.speech.inference.speech_detection import has_speech
from tests.inference.sounds import RATE, sound


@pytest.mark.parametrize("hum", [0, 1.2])
def test_cuts_fall_into_pauses_rather_than_brief_gaps_and_lose_nothing(hum):
    samples = sound(10, (0, 2.4), (2.8, 3.5), (3.55, 5.7), (6.2, 9))
    samples += hum * np.sin(2 * np.pi * 60 * np.arange(len(samples)) / RATE)
    found = list(pieces(np.array_split(samples, 7), RATE, 4))
    assert [piece.start for piece in found] == pytest.approx([0, 2.6, 5.95, 9.5], abs=0.5)
    assert 2.4 < found[1].start < 2.8 and 5.7 < found[2].start < 6.2
    assert np.array_equal(np.concatenate([piece.samples for piece in found]), samples)
    assert [has_speech(piece.samples, RATE) for piece in found] == [True, True, True, False]


def test_any_limit_beyond_the_recording_leaves_it_whole():
    assert [len(piece.samples) for piece in pieces([sound(1)], RATE, 1e308)] == [RATE]


def test_cutting_holds_only_a_few_pieces_of_a_long_recording():
    block = sound(30, (0, 30))
    tracemalloc.start()
    lengths = [len(piece.samples) for piece in pieces(itertools.repeat(block, 60), RATE, 10)]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sum(lengths) == 60 * len(block) and max(lengths) <= 10 * RATE and peak < 8 * block.nbytes
