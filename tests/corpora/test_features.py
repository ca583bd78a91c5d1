from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from recipe.base.errors import DataError
from recipe.returnn.data.hdf import HDFDataset
from recipe.speech.audio.reading import read_blocks
from recipe.speech.frontends.extraction import write_features
from recipe.speech.frontends.log_mel import NORMALIZATIONS, LogMel
from recipe.speech.manifest import Utterance
from tests.support.jobs import write_tone

RAW = LogMel(normalization="none")
NOISE = np.random.default_rng(0).normal(0, 0.1, 8000).astype(np.float32)


def test_equals_the_textbook_computation():
    frames = np.lib.stride_tricks.sliding_window_view(NOISE * 32768.0, 400)[::160]
    frames = frames - frames.mean(axis=1, keepdims=True)
    frames = (frames - 0.97 * np.hstack([frames[:, :1], frames[:, :-1]])) * np.hanning(400) ** 0.85
    mels = 1127 * np.log1p(np.fft.rfftfreq(512, 1 / 16000) / 700)
    edges = np.linspace(1127 * np.log1p(20 / 700), mels[-1], 42)
    triangles = np.array([np.interp(mels, edges[index : index + 3], [0, 1, 0]) for index in range(40)])
    expected = np.log(np.abs(np.fft.rfft(frames, 512)) ** 2 @ triangles.T)
    np.testing.assert_allclose(RAW.extract(NOISE), expected, atol=2e-3)


def test_blocks_do_not_matter_and_nothing_is_random(monkeypatch):
    whole = RAW.extract(NOISE)
    monkeypatch.setattr("recipe.speech.frontends.log_mel.SAMPLES_PER_BLOCK", 333)
    np.testing.assert_array_equal(RAW.extract(NOISE), whole)


def test_normalizations():
    raw = RAW.extract(NOISE)
    centred = raw - raw.mean(axis=0)
    np.testing.assert_allclose(LogMel(normalization="mean").extract(NOISE), centred, atol=1e-4)
    np.testing.assert_allclose(LogMel().extract(NOISE), centred / raw.std(axis=0), atol=1e-4)


def test_framing_options():
    options = LogMel(num_mel_bins=24, sample_rate=8000, window_ms=50, step_ms=20)
    assert options.extract(NOISE).shape == (48, 24)


@pytest.mark.parametrize("normalization", NORMALIZATIONS)
@pytest.mark.parametrize(("length", "frames"), [(0, 1), (1, 1), (399, 1), (400, 1), (8000, 48)])
@pytest.mark.parametrize("volume", [0, 1])
def test_short_and_silent_audio_stays_finite(normalization, length, frames, volume):
    features = LogMel(normalization=normalization).extract(NOISE[:length] * volume)
    assert features.shape == (frames, 40) and np.abs(features).max() < 30


@pytest.mark.parametrize(
    ("name", "rate", "channels", "speed"),
    [("a.wav", 8000, 1, 1), ("a.flac", 44100, 2, 1), ("a.wav", 16000, 1, 0.9), ("a.flac", 48000, 1, 1.1)],
)
def test_rates_channels_and_speeds(tmp_path, name, rate, channels, speed):
    path = write_tone(tmp_path / name, seconds=7, rate=rate, channels=channels)
    samples = np.concatenate(list(read_blocks(path, 16000, speed=speed)))
    assert len(samples) == round(7 * 16000 / speed)
    expected = 0.3 * np.sin(2 * np.pi * 1000 * speed * np.arange(len(samples)) / 16000)
    np.testing.assert_allclose(samples[500:-500], expected[500:-500], atol=2e-3)


def test_channels_are_averaged(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.stack([0 * NOISE, NOISE], axis=1), 16000, subtype="FLOAT")
    np.testing.assert_array_equal(np.concatenate(list(read_blocks(tmp_path / "a.wav", 16000))), NOISE / 2)


@pytest.mark.slow
def test_several_cpus_write_the_same(tmp_path):
    audio = write_tone(tmp_path / "a.wav")
    utterances = [Utterance(str(n), audio=audio, text="a", duration=1, speed=1 + n / 200) for n in range(150)]
    for cpus in (1, 2):
        write_features(tmp_path / f"{cpus}.hdf", utterances, RAW, cpus=cpus)
    one, two = HDFDataset([tmp_path / "1.hdf"]), HDFDataset([tmp_path / "2.hdf"])
    assert one.tags == two.tags == [str(index) for index in range(150)]
    assert all(np.array_equal(one.read(index, "data"), two.read(index, "data")) for index in range(150))


@pytest.mark.parametrize("cpus", [1, 2])
@pytest.mark.parametrize("name", ["nan.wav", "cut.flac", "gone.wav"])
def test_bad_audio_names_its_utterance_and_writes_nothing(tmp_path, name, cpus):
    soundfile.write(tmp_path / "nan.wav", NOISE * np.nan, 16000, subtype="FLOAT")
    soundfile.write(tmp_path / "whole.flac", NOISE, 16000)
    (tmp_path / "cut.flac").write_bytes((tmp_path / "whole.flac").read_bytes()[:-3000])
    with pytest.raises(DataError, match=f"utterance 'u': .*{name}"):
        write_features(
            tmp_path / "f.hdf", [Utterance("u", audio=tmp_path / name, text="a", duration=1)], RAW, cpus=cpus
        )
    assert not list(tmp_path.glob("*.hdf*"))


@pytest.mark.parametrize("option", [{"normalization": "global"}, {"num_mel_bins": 40.0}, {"step_ms": 0.01}])
def test_bad_options_are_named(option):
    with pytest.raises(DataError, match=next(iter(option))):
        LogMel(**option)


@pytest.mark.parametrize("sample_rate", [8000, 16000, 22050])
@pytest.mark.parametrize("window_ms", [10, 25, 32])
def test_too_many_bins_are_refused_exactly_where_the_library_would_fail(sample_rate, window_ms):
    values = {**vars(RAW), "sample_rate": sample_rate, "window_ms": window_ms}
    with pytest.raises(DataError, match="is too many"):
        for bins in range(3, 257):
            values["num_mel_bins"] = bins
            most = LogMel(**values)
    assert most.extract(NOISE).min() > 0
    with pytest.raises(ValueError, match="num_mel_bins"):
        LogMel.extract(SimpleNamespace(**values), NOISE)
