"""`AudioDataset`, and its augmentation."""

import multiprocessing
from dataclasses import dataclass

import numpy as np
import pytest
import soundfile

from recipe import asr
from recipe.base.errors import BoulderError
from recipe.returnn.data.hdf import HDFDataset
from recipe.returnn.data.options import parse_dataset
from recipe.speech.frontends.extraction import write_features
from recipe.speech.frontends.pretrained import Waveform, WhisperMel
from recipe.speech.manifest import Utterance, read_manifest, write_manifest
from tests.support.jobs import write_tone

SAMPLES = Waveform(normalize=False)
EVERYTHING = {"speed": (0.9, 1.1), "gain_db": (-6, 6), "noise": 1.0, "reverb": 1.0}


@pytest.fixture
def manifest(tmp_path):
    utterances = []
    for index, (seconds, rate) in enumerate([(0.5, 16000), (0.01, 8000), (1.237, 44100), (0.8, 22050)]):
        audio = write_tone(tmp_path / f"{index}.wav", hertz=500, seconds=seconds, rate=rate, channels=1 + index % 2)
        utterances.append(Utterance(f"u{index}", audio=audio, text="ab"[: index % 3], duration=seconds))
    write_manifest(tmp_path / "manifest", utterances)
    return tmp_path / "manifest"


def opened(manifest, frontend=SAMPLES, **options):
    return parse_dataset({"class": asr.AudioDataset, "manifest": manifest, "frontend": frontend, **options}).open()


def changed(manifest, epoch=1, **augmentation):
    """The first utterance as it is, and augmented."""
    with opened(manifest, augmentation=augmentation) as dataset:
        return dataset.read(0, "data")[:, 0], dataset.read_augmented(0, "data", (0, epoch))[:, 0]


def decibels(a, b):
    return 10 * np.log10(np.square(a).mean() / np.square(b).mean())


@pytest.mark.parametrize("frontend", [asr.LogMel(20, sample_rate=8000), Waveform(), WhisperMel()], ids=repr)
def test_it_gives_what_would_be_stored_and_plans_with_close_upper_bounds(manifest, tmp_path, frontend):
    write_features(tmp_path / "stored", read_manifest(manifest), frontend)
    vocab = {"class": "CharacterTargets", "labels": ["a", "b"]}
    with opened(manifest, frontend, vocab=vocab) as dataset, HDFDataset([tmp_path / "stored"]) as stored:
        rows = dataset.read_batch(range(4), ["data", "classes"], (0, 1))
        np.testing.assert_equal([row["data"] for row in rows], [stored.read(index, "data") for index in range(4)])
        assert [row["classes"].tolist() for row in rows] == [[], [0], [0, 1], []]
        planned, actual = dataset.sort_lengths, stored.sort_lengths
        assert (actual <= planned).all() and (planned <= 1.03 * actual + 3).all()


def test_draws_depend_only_on_seed_epoch_and_tag_also_in_workers(manifest, monkeypatch):
    @dataclass(frozen=True)
    class Local(Waveform):  # A class that can't be pickled, as one that was rebuilt from its code.
        pass

    def read(cores, indices, draw):
        monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", str(cores))
        others = set(multiprocessing.active_children())
        with opened(manifest, Local(), augmentation=EVERYTHING) as dataset:
            rows = [row["data"] for row in dataset.read_batch(indices, ["data"], draw)]
            assert len(set(multiprocessing.active_children()) - others) == (cores if cores > 1 else 0)
            assert all(len(row) <= dataset.sort_lengths[index] for row, index in zip(rows, indices, strict=True))
        assert set(multiprocessing.active_children()) <= others
        return rows

    alone = read(1, [0, 1, 2, 3], (7, 2))
    np.testing.assert_equal(read(2, [3, 2, 1, 0] * 3, (7, 2)), alone[::-1] * 3)
    assert not any(np.array_equal(read(1, [0], draw)[0], alone[0]) for draw in [(7, 3), (8, 2)])


def test_speed_and_gain(manifest):
    before, after = changed(manifest, speed=(1.25, 1.25), gain_db=(-6, -6))
    hertz = np.abs(np.fft.rfft(after)).argmax() * 16000 / len(after)
    assert (len(before) / len(after), hertz, decibels(after, before)) == pytest.approx((1.25, 625, -6), rel=0.01)


@pytest.mark.parametrize("seconds", [None, 0.1, 3])
def test_noise_has_the_ratio_that_was_asked_for(manifest, tmp_path, seconds):
    folder = (
        {"noise_folder": write_tone(tmp_path / "n/a/hum.flac", hertz=3000, seconds=seconds, rate=8000).parents[1]}
        if seconds
        else {}
    )
    before, after = changed(manifest, noise=1.0, snr_db=(12, 12), **folder)
    assert decibels(before, after - before) == pytest.approx(12, abs=0.01)
    assert not seconds or np.abs(np.fft.rfft(after - before)).argmax() * 2 == 3000


def test_reverberation_keeps_the_level_and_the_timing(manifest, tmp_path):
    (tmp_path / "rooms").mkdir()
    soundfile.write(tmp_path / "rooms/echo.wav", np.eye(900)[100] * 0.8 + np.eye(900)[804] * 0.4, 16000, "FLOAT")
    before, after = changed(manifest, reverb=1.0, reverb_folder=tmp_path / "rooms")
    expected = before + 0.5 * np.pad(before, (704, 0))[: len(before)]
    np.testing.assert_allclose(after, expected * 10 ** (decibels(before, expected) / 20), atol=1e-5)
    before, after = changed(manifest, reverb=1.0)
    assert decibels(before, after) == pytest.approx(0, abs=1e-3) and not np.allclose(before, after, atol=0.01)


def test_bad_input_names_the_utterance_the_file_or_the_option(manifest, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "2.wav").unlink()
    write_manifest(long := tmp_path / "long", [Utterance("talk", audio=tmp_path / "0.wav", text="", duration=31)])
    mistakes = {
        "utterance 'u2': there is no audio file": lambda: opened(manifest).read(2, "data"),
        "utterance 'u2': 'b' is not in the vocabulary": lambda: opened(
            manifest, vocab={"class": "CharacterTargets", "labels": ["a"]}
        ).read(2, "classes"),
        "utterance 'talk': Whisper takes at most 30 s": lambda: opened(long, WhisperMel()),
        "empty is no folder with audio files": lambda: changed(manifest, noise=1.0, noise_folder=tmp_path / "empty"),
        "noise_folder has no effect unless noise": lambda: asr.Augmentation(noise_folder="noises"),
        r"speed.*a pair \(low, high\) within 0.5 and 2": lambda: asr.Augmentation(speed=(1.1, 0.9)),
        "chunking": lambda: opened(manifest, chunking="10:5"),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(BoulderError, match=message):
            mistake()
