import gzip
import zipfile
from pathlib import Path

import numpy as np
import pytest

from recipe.base.errors import BoulderError
from recipe.compat.audio import archive, utterances
from recipe.compat.audio.perturbation import Perturbation
from recipe.returnn.data.batching import InputFormat, collate
from recipe.returnn.data.options import parse_dataset
from tests.data import samples
from tests.data.samples import TEXTS, ogg_members, ogg_zip, read_all, write_folder, write_zip
from tests.returnn_reference.datasets import AUDIO

RAW = {"features": "raw", "peak_normalization": False}
# What RETURNN gives for the first chirp: the shape, three of the values, and the mean magnitude.
FEATURES = {
    "default": ((16, 40), [0.4628, -23.8839, -5.2825, 13.6282]),
    "mfcc": ((13, 13), [0.6596, 30.5743, -5.6205, 16.6208]),
    "odd window": ((12, 40), [0.023, -48.9443, 3.5103, 14.2527]),
    "log mel": ((16, 240), [1.3741, -6.2888, -0.0901, 2.0855]),
    "log log mel": ((16, 40), [1.6236, 7.6434, 7.6434, 6.5736]),
    "decibels": ((6, 120), [22.3805, -51.7028, -61.025, 47.2223]),
    "spectrogram": ((16, 256), [12.4594, 0.9972, 0.0691, 1.5036]),
    "raw": ((2400, 1), [0.0763, -0.5431, 0.4971, 0.3503]),
    "per sequence": ((16, 80), [-2.6521, -0.8812, 0.3705, 0.8561]),
}

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def one_file(content, **options):
    members = ogg_members(count=1) | {"train/0.wav": content}
    return ogg_zip(write_zip("train.zip", members), **options)


def epoch_texts(options, epoch):
    parsed = parse_dataset(options)
    with parsed.open() as dataset:
        order = dataset.epoch_order(parsed.ordering(), epoch=epoch)
        return [dataset.read(index, "orth").tobytes().decode() for index in order]


@pytest.mark.parametrize("name", AUDIO)
def test_features_have_returnns_values(name):
    (x,) = read_all(one_file(samples.encoded(samples.chirp()), audio=AUDIO[name])).values()
    shape, expected = FEATURES[name]
    assert (x.shape, x.dtype) == (shape, np.float32)
    assert [x[0, 0], x[len(x) // 2, shape[1] // 8], x[-1, -1], np.abs(x).mean()] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", AUDIO)
@pytest.mark.parametrize("length", [0, 1, 399, 400, 561])
def test_short_silence_gives_finite_features_of_the_planned_length(name, length):
    (features,) = read_all(one_file(samples.encoded(np.zeros(length)), audio=AUDIO[name])).values()
    assert features.shape[1] == FEATURES[name][0][1] and np.isfinite(features).all()


def test_channels_are_averaged():
    (signal,) = read_all(one_file(samples.encoded(np.tile([0.5, 0.25], (9, 1))), audio=RAW)).values()
    assert signal.tolist() == [[0.375]] * 9


def test_post_process_gets_the_features_and_the_tag():
    audio = RAW | {"post_process": lambda features, seq_name: features * len(seq_name)}
    (signal,) = read_all(one_file(samples.encoded(np.full(3, 0.5)), audio=audio)).values()
    assert signal.tolist() == [[3.5]] * 3


def test_the_layouts_of_an_ogg_zip_give_the_same():
    members = ogg_members(count=3)
    expected = {f"train/{number}": samples.chirp(number)[:, None] for number in range(3)}
    write_folder(".", members | {"train.txt.gz": gzip.compress(members["train.txt"].encode("utf-16"))})
    flat = {name.removeprefix("train/"): content for name, content in members.items()}
    for options in [
        ogg_zip("train"),
        ogg_zip([write_zip("train.zip", members | {"train.txt": "[]"}), "train.txt.gz"]),
        ogg_zip(write_zip("renamed.zip", members, zipfile.ZIP_DEFLATED), content_name="train"),
        ogg_zip([write_zip("other.zip", members)], content_name=["train"]),
        ogg_zip(write_zip("flat.zip", flat), content_name="train", zip_audio_files_have_name_as_prefix=False),
    ]:
        signals = read_all(options | {"audio": RAW})
        assert list(signals) == list(expected)
        np.testing.assert_allclose(np.vstack(list(signals.values())), np.vstack(list(expected.values())), atol=1e-4)


def test_targets_and_segments_of_several_zips():
    paths = [write_zip(f"{name}.zip", ogg_members(name, count=2)) for name in ("a", "b")]
    Path("segments").write_text("b/0\r\n\r\na/1\r\n")
    options = ogg_zip(paths, segment_file="segments", targets=samples.bpe("."), targets_post_process=[str.strip])
    labels = {tag: [samples.PIECES[index] for index in ids] for tag, ids in read_all(options, "classes").items()}
    assert labels == {"a/1": ["NEW@@", "EST"], "b/0": ["LOW", "LOW@@", "ER"]}
    assert list(map(len, read_all(options).values())) == [41, 16]


@pytest.mark.parametrize("use_zip", [False, True])
def test_librispeech_is_sorted_by_numbers(use_zip):
    options = samples.librispeech("corpus", use_zip=use_zip, audio=RAW, orth_post_process="lowercase")
    texts = read_all(options, "orth")
    assert list(texts)[3:5] == ["train-clean-100-19-5-0009", "train-clean-100-103-5-0003"] and len(texts) == 12
    for tag, signal in read_all(options).items():
        assert texts[tag].tobytes().decode() == TEXTS[int(tag[-1])].lower()
        np.testing.assert_allclose(signal[:, 0], samples.chirp(int(tag[-1])), atol=1e-4)


def test_epoch_wise_filter():
    stages = {
        (1, 1): {"max_mean_len": 4, "use_new_filter": True},
        (2, 2): {"max_mean_len": 9},
        (None, 2): {"subdirs": ["train-clean-100"]},
    }
    options = samples.librispeech("corpus", audio=None, epoch_wise_filter=stages)
    assert epoch_texts(options, 1) == ["NEWEST", "LOW", "NEW", "WE SOW"]
    assert epoch_texts(options, 2) == ["LOW", "NEW", "NEWEST", "WE SOW", "LOW LOWER"]
    assert len(epoch_texts(options, 3)) == 12
    joined = {"class": "MetaDataset", "datasets": {"a": options}, "data_map": {"orth": ("a", "orth")}}
    assert epoch_texts(joined | {"seq_order_control_dataset": "a"}, 2) == epoch_texts(options, 2)


def test_fixed_random_subset():
    options = ogg_zip(write_zip("train.zip", ogg_members()), fixed_random_subset=0.3)
    assert list(read_all(options, "orth")) == ["train/8", "train/1", "train/5"]


def speed_up(audio, sample_rate, random_state):
    return audio[: -random_state.randint(1, sample_rate // 10)]


@pytest.mark.parametrize("augmentation", [{"random_permute": True}, {"pre_process": speed_up}])
def test_augmentation_follows_from_seed_epoch_and_tag(augmentation):
    inner = ogg_zip(write_zip("train.zip", ogg_members(count=2)), audio=RAW | augmentation, unique_seq_tags=True)
    options = {"class": "MetaDataset", "datasets": {"a": inner}, "data_map": {"data": ("a", "data")}}

    def first(indices, draw):
        with parse_dataset(options | {"context_window": 3}).open_chunks(["data"]) as dataset:
            batch = collate(dataset, indices, {"data": InputFormat(shape=(1,), dtype="float32")}, draw=draw)
        padded, lengths = batch["data"]
        return padded[indices.index(0), : lengths[indices.index(0)]].tobytes()

    assert first([0], (0, 1)) == first([1, 0], (0, 1))
    assert len({first([0], draw) for draw in [(0, 1), (0, 2), (1, 1)]}) == 3


@pytest.mark.parametrize(
    "change, amount, length, hertz",
    [("zoom", 1.25, 20000, 400), ("stretch", 1.25, 12800, 500), ("pitch", 12, 16000, 1000)],
)
def test_perturbations(change, amount, length, hertz):
    switches = {f"rnd_{name}_switch": float(name == change) for name in ("zoom", "stretch", "pitch")}
    perturbation = Perturbation(**switches, **{f"rnd_{change}_lower": amount, f"rnd_{change}_upper": amount})
    changed = perturbation.apply(np.sin(2 * np.pi * 500 * np.arange(16000) / 16000), np.random.RandomState(0))
    assert len(changed) == length
    assert np.abs(np.fft.rfft(changed)).argmax() * 16000 / length == pytest.approx(hertz, abs=2)


@pytest.mark.parametrize(
    "members, options, message",
    [
        ({"train.txt": "[\n{'text': open('ran', 'w')}]"}, {}, r"train.zip/train.txt, line 2: .* is never run"),
        ({"train.txt": "[\n\n{'text': 'a', 'file': '0.wav'}]"}, {}, "line 3: 'duration' must be a number"),
        ({"train.txt": "[{'text': 'a', 'seq_name': 'a', 'duration': 1}]"}, {}, "'file' must be a string"),
        ({"train.txt": ""}, {}, "train.txt: is empty"),
        ({"train.txt": "{}"}, {}, "train.txt, line 1: expected a list"),
        ({"train.txt": "[{'text': '', 'file': 'x', 'duration': 1}]"}, {}, "lacks 1 of 1 files, such as 'train/x'"),
        ({"train/0.wav": b"RIFF"}, {}, "train.zip/train/0.wav cannot be read as audio"),
        ({}, {"content_name": "dev"}, "train.zip: has no dev.txt. If it was renamed, set content_name to 'train'"),
        ({}, {"audio": {"sample_rate": 8000}}, "0.wav: has 16000 samples a second, but sample_rate is 8000"),
        ({}, {"audio": {"window_len": 25, "step_len": 10}}, "0.wav: .* window_len is 400000 samples"),
        ({}, {"audio": {"norm_mean": [1, 2]}}, "norm_mean: has 2 numbers, but the features have 40"),
        ({}, {"audio": {"norm_std_dev": 0}}, "norm_std_dev: must be finite and above 0"),
        ({}, {"audio": {"features": "raw", "feature_options": {"fmin": 9}}}, "fmin doesn't apply"),
        ({}, {"audio": {"raw_ogg_opts": {}, "num_channels": 2}}, "'raw_ogg_opts', 'num_channels' are not supported"),
        ({}, {"audio": {"post_process": lambda x, seq_name: x.T}}, r"post_process must return an array \[frames, 40"),
        ({}, {"content_name": ["a", "b"]}, "one name for each path"),
        ({}, {"audio": {"pre_process": speed_up}, "chunking": 4}, "'train/0' changes its length"),
        ({}, {"epoch_wise_filter": {(5, 1): {}}}, r"pairs of a first and a last epoch, not \(5, 1\)"),
        ({}, {"targets_post_process": "english_cleaners"}, "targets_post_process must be a function"),
        ({}, {"targets": {"labels": ["LOW"]}}, "sequence 'train/0': 'LOWER' is not in the vocabulary"),
    ],
)
def test_errors_name_their_cause(members, options, message):
    options = ogg_zip(write_zip("train.zip", ogg_members(count=1) | members), **options)
    formats = {"data": InputFormat(shape=(40,), dtype="float32"), "classes": InputFormat(shape=(), dtype="int32")}
    with pytest.raises(BoulderError, match=message), parse_dataset(options).open_chunks(["data"]) as dataset:
        collate(dataset, [0], formats)
    assert not Path("ran").exists()


def test_mistakes_in_librispeech():
    options = samples.librispeech("corpus", prefix="dev")
    with pytest.raises(BoulderError, match=r"corpus/test\*/: there is no such subset"):
        read_all(options | {"prefix": "test"})
    Path("corpus/dev-clean/84/5/84-5-0004.flac").write_bytes(samples.encoded(samples.chirp(4), "FLAC")[:3000])
    with pytest.raises(BoulderError, match=r"84-5-0004\.flac"):
        read_all(options)
    for text, message in [
        ("", "txt: is empty"),
        ("84-5-4 A\nB", r"trans\.txt, line 2: expected"),
        ("84-5-4 A\n84-5-4 B", "two transcripts"),
    ]:
        Path("corpus/dev-clean/84/5/84-5.trans.txt").write_text(text)
        with pytest.raises(BoulderError, match=message):
            read_all(options)


def test_limits(monkeypatch):
    options = one_file(samples.encoded(np.zeros(50_000)))
    monkeypatch.setattr(utterances, "MAX_SAMPLES", 49_999)
    with pytest.raises(BoulderError, match=r"0\.wav: has more than the limit of 49999 samples"):
        read_all(options)
    monkeypatch.setattr(archive, "MAX_WHOLE_FILE_BYTES", 100_000)
    with pytest.raises(BoulderError, match=r"0\.wav: is larger than the limit"):
        read_all(options)
    with pytest.raises(BoulderError, match=r"train\.txt: must be stored or deflated"):
        read_all(ogg_zip(write_zip("train.zip", ogg_members(count=1), zipfile.ZIP_BZIP2)))


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_damaged_zip_is_named_or_gives_the_same(compression):
    members = ogg_members(count=1) | {"train/0.wav": samples.encoded(samples.chirp()[:20])}
    options = ogg_zip(write_zip("train.zip", members, compression), audio=RAW)
    content, expected, random = Path("train.zip").read_bytes(), read_all(options), np.random.default_rng(0)
    for _ in range(300):
        Path("train.zip").write_bytes(samples.damaged(content, random))
        try:
            np.testing.assert_equal(read_all(options), expected)
        except BoulderError as error:
            assert str(error).startswith("train.zip")
