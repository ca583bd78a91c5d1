"""What counts as speech. benchmarks/speech_detection.py measures the same on recordings."""

import numpy as np
import pytest
import soxr

from recipe.speech.inference.speech_detection import has_speech
from tests.support.noises import NOISES, RATE, hum, recorded


@pytest.fixture
def generator():
    return np.random.default_rng(0)


def vowel(seconds):
    """The harmonics of 125 Hz under formants at 500 and 1500 Hz, at a steady level."""
    hertz, times = np.arange(125, 4000, 125)[:, None], np.arange(round(seconds * RATE)) / RATE
    gains = 1 / (1 + ((hertz - 500) / 150) ** 2) + 0.3 / (1 + ((hertz - 1500) / 150) ** 2)
    return 0.02 * (gains * np.sin(2 * np.pi * hertz * times)).sum(axis=0)


def word(seconds=0.2, pause=0.4):
    return np.pad(vowel(seconds), round(pause * RATE))


@pytest.mark.parametrize("noise", NOISES)
def test_noise_alone_is_not_speech_at_any_length_and_level(generator, noise):
    for count in (1, 700, 3200, 8000, 5 * RATE):
        for gain in (0, 1e-3, 0.2):
            assert not has_speech(recorded(generator, gain * NOISES[noise](generator, count)), RATE)


@pytest.mark.parametrize("noise", NOISES)
def test_a_word_is_found_in_noise_that_is_as_loud(generator, noise):
    speech = word()
    assert has_speech(recorded(generator, speech + vowel(1).std() * NOISES[noise](generator, len(speech))), RATE)


@pytest.mark.parametrize("hertz", [50, 60])
def test_a_word_is_found_in_hum_that_is_20_db_louder(generator, hertz):
    speech = word()
    assert has_speech(recorded(generator, speech + 10 * vowel(1).std() * hum(generator, len(speech), hertz, 2)), RATE)


@pytest.mark.parametrize(
    "speech", [word() / 200, word(0.08, 5), vowel(0.15)], ids=["very quiet", "brief in a long pause", "without a pause"]
)
def test_speech_that_is_easily_missed(generator, speech):
    assert has_speech(recorded(generator, speech), RATE)


def test_digital_silence_and_a_click_are_not_speech():
    samples = np.zeros(RATE, np.float32)
    assert not has_speech(samples, RATE) and not has_speech(samples[:3000], RATE)
    samples[5000:5020] = 0.9
    assert not has_speech(samples, RATE)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("place", [0, 9001, RATE])
def test_digital_silence_does_not_make_noise_speech(generator, noise, place):
    steady, silence = 0.01 * NOISES[noise](generator, RATE), np.zeros(3333)
    assert not has_speech(np.insert(recorded(generator, steady), place, silence), RATE)
    assert has_speech(np.insert(recorded(generator, steady + word()), place, silence), RATE)


@pytest.mark.parametrize("seconds", [0.08, 0.2, 1])
def test_a_steady_vowel_in_digital_silence_is_speech(seconds):
    assert has_speech(word(seconds), RATE)


@pytest.mark.parametrize("rate", [4000, 8000, 22050, 48000])
def test_other_sample_rates(generator, rate):
    hiss = 1e-3 * NOISES["white hiss"](generator, RATE)
    files = hiss, hiss[:3200], hiss + word()
    assert [has_speech(soxr.resample(samples, RATE, rate), rate) for samples in files] == [False, False, True]
