"""Pitch and the vocoder, on sounds whose right answer is known."""

import numpy as np
import pytest

from recipe.speech.frontends.log_mel import LogMel
from recipe.speech.synthesis.pitch import LogPitch
from recipe.speech.synthesis.vocoder import PEAK, GriffinLim

FRAMINGS = [{}, {"sample_rate": 8000, "window_ms": 40, "step_ms": 20}, {"sample_rate": 22050, "step_ms": 12.5}]


def vowel(hertz, rate):
    """Harmonics over a little noise. `hertz` has the pitch at each sample."""
    phase = 2 * np.pi * np.cumsum(hertz) / rate
    harmonics = sum(np.sin(number * phase) / number for number in range(1, 12))
    return np.float32(0.2 * harmonics + noise(len(phase)))


def noise(count):
    return np.float32(0.003 * np.random.RandomState(0).standard_normal(count))


@pytest.mark.parametrize("framing", FRAMINGS)
def test_the_pitch_of_a_glide_is_found_in_the_frames_of_the_mel_features(framing):
    pitch = LogPitch(**framing)
    samples = vowel(hertz := np.linspace(100, 220, pitch.sample_rate), pitch.sample_rate)
    found = np.exp(pitch.extract(samples)[:, 0])
    centres = (np.arange(len(found)) * pitch.step_ms + pitch.window_ms / 2) * pitch.sample_rate / 1000
    assert found == pytest.approx(hertz[centres.astype(int)], rel=0.03)
    for length in (0, 1, *np.random.RandomState(0).randint(200, 2000, 20)):
        assert len(pitch.extract(samples[:length])) == len(LogMel(20, **framing).extract(samples[:length]))


def test_the_pitch_of_a_pause_lies_between_its_neighbours():
    samples = np.concatenate([vowel(np.full(4800, 100), 16000), noise(4800), vowel(np.full(4800, 200), 16000)])
    found = np.exp(LogPitch().extract(samples)[:, 0])
    assert found[[10, 44, 80]] == pytest.approx([100, 141, 200], rel=0.05)
    assert np.exp(LogPitch().extract(np.zeros(4800, np.float32))) == pytest.approx(150)


@pytest.mark.parametrize("framing", FRAMINGS)
def test_the_vocoder_gives_audio_with_the_features_and_the_pitch_of_the_original(framing):
    frontend = LogMel(64, normalization="none", **framing)
    rate = frontend.sample_rate
    features = frontend.extract(np.concatenate([noise(rate // 5), vowel(np.full(rate // 2, 180), rate)]))
    samples = GriffinLim(frontend, 32)(features)
    differences = [frontend.extract(each) - features for each in (samples, GriffinLim(frontend, 1)(features))]
    decibels, after_one_pass = (10 / np.log(10) * np.abs(each - np.median(each)).mean() for each in differences)
    assert decibels < 1.5 < after_one_pass
    assert np.exp(np.median(LogPitch(**framing).extract(samples))) == pytest.approx(180, rel=0.02)
    assert np.abs(samples).max() == pytest.approx(PEAK)
    assert np.array_equal(samples, GriffinLim(frontend, 32)(features))


@pytest.mark.parametrize("features", [np.zeros((0, 40)), np.zeros((1, 40)), np.tile([[1e4], [-1e4]], (4, 40))])
def test_the_vocoder_takes_no_frames_one_frame_and_any_range(features):
    samples = GriffinLim(LogMel(40), 8)(np.float32(features))
    assert len(samples) == 400 + 160 * max(len(features) - 1, 0) and np.abs(samples).max() <= PEAK + 1e-6
