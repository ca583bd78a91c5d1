"""Each dataset against RETURNN's on the same files. RETURNN_PYTHON needs librosa and sentencepiece too."""

import os
import pickle
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import sentencepiece

from recipe.compat.audio.perturbation import change_tempo
from recipe.returnn.data.hdf import HDFWriter
from recipe.returnn.data.options import parse_dataset
from recipe.returnn.data.vocabulary import load_vocabulary
from tests.data import samples

pytestmark = pytest.mark.skipif("RETURNN_PYTHON" not in os.environ, reason="RETURNN_PYTHON names no RETURNN")

AUDIO = {
    "default": {},
    "mfcc": {"num_feature_filters": 13, "feature_options": {"n_mels": 30, "fmin": 60, "fmax": 7600, "center": False}},
    "odd window": {"window_len": 0.0251, "step_len": 0.0125, "preemphasis": 0.97, "peak_normalization": False},
    "log mel": {"features": "log_mel_filterbank", "num_feature_filters": 80, "with_delta": 2},
    "log log mel": {"features": "log_log_mel_filterbank", "norm_mean": 1.5, "norm_std_dev": 2},
    "decibels": {"features": "db_mel_filterbank", "feature_options": {"fmin": 60, "min_amp": 1e-5}, "join_frames": 3},
    "spectrogram": {"features": "linear_spectrogram", "num_feature_filters": 256},
    "raw": {"features": "raw", "sample_rate": 16000, "preemphasis": 0.9},
    "per sequence": {"norm_mean": "per_seq", "norm_std_dev": "per_seq", "with_delta": True},
}
ORDERS = ["sorted_reverse", "random", "laplace:3", "laplace:.4", "sort_bin_shuffle:.3", "sort_bin_shuffle_x2:4"]
CUTS = {
    "overlap": {"chunking": "8:3"},
    "gaps": {"chunking": (4, 6), "seq_ordering": "random", "partition_epoch": 2},
    "least size": {"chunking": "8", "min_chunk_size": 3},
    "context": {"chunking": "8:4", "context_window": 4},
    "context alone": {"context_window": {"data": 5}},
    "sides": {"chunking": 6, "context_window": ({"data": 1, "classes": 0}, {"data": 3, "classes": 2})},
    "by key": {"chunking": ({"data": 12, "slow": 4}, {"data": 6, "slow": 2})},
    "least by key": {"chunking": ({"data": 9, "slow": 3}, None), "min_chunk_size": {"data": 1, "slow": 1}},
}
FILTERS = {
    "old filter": {(1, 2): {"max_mean_len": 6, "subdirs": ["train-clean-100"]}, (2, None): {"max_mean_len": 9}},
    "new filter": {(1, 1): {"max_mean_len": 6, "use_new_filter": True}, (2, 2): {"subdirs": ["train-other-500"]}},
}
OTHERS = ["vorbis", "several zips", "folder", "librispeech", "zipped", "cache", "phonemes", "meta"]
BPE_HEADERS = {"0.1": "", "0.2": "#version: 0.2\n"}
EPOCHS = 3


def audio_cases(folder):
    members = samples.ogg_members()
    path = samples.write_zip(folder / "train.zip", members)
    vorbis = samples.write_zip(folder / "dev.zip", samples.ogg_members("dev", "OGG"), zipfile.ZIP_DEFLATED)
    samples.write_folder(folder, members | {"segments": "dev/3\ntrain/1\ntrain/4\ndev/0\ndev/7\n"})
    np.savetxt(folder / "mean", np.linspace(-3, 3, 40))
    np.savetxt(folder / "deviation", np.linspace(1, 9, 40))
    statistics = {"norm_mean": str(folder / "mean"), "norm_std_dev": str(folder / "deviation")}
    with (folder / "pieces").open("wb") as model:
        options = {"vocab_size": 16, "minloglevel": 2, "num_threads": 1}
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(samples.TEXTS), model_writer=model, **options)
    pieces = {"class": "SentencePieces", "model_file": str(folder / "pieces"), "add_eos": True}
    characters = samples.CHARACTERS | {"vocab_file": None}
    bpe, raw = samples.bpe(folder) | {"seq_postfix": [0]}, {"features": "raw"}
    cases = {name: samples.ogg_zip(path, audio=audio, targets=bpe) for name, audio in AUDIO.items()}
    for order in ORDERS:
        cases[order] = samples.ogg_zip(path, audio=raw, targets=characters, seq_ordering=order, partition_epoch=2)
    for name, stages in FILTERS.items():
        options = {"epoch_wise_filter": stages, "seq_ordering": "laplace:2", "fixed_random_subset": 11}
        cases[name] = samples.librispeech(folder / "plain", audio=raw, bpe=bpe, **options)
    return cases | {
        "vorbis": samples.ogg_zip(
            vorbis,
            audio=statistics,
            targets=pieces,
            seq_ordering="random",
            epoch_wise_filter={(1, 2): {"max_mean_len": 25}},
        ),
        "several zips": samples.ogg_zip(
            [path, vorbis], targets=bpe, segment_file=str(folder / "segments"), fixed_random_subset=0.8
        ),
        "folder": samples.ogg_zip(str(folder / "train"), targets=characters, targets_post_process="lowercase"),
        "librispeech": samples.librispeech(folder / "plain", audio=statistics, bpe=bpe, seq_ordering="sorted"),
        "zipped": samples.librispeech(folder / "zips", use_zip=True, use_ogg=True, targets=pieces, prefix="dev"),
    }


def frame_cases(folder):
    random = np.random.default_rng(0)
    steps = {"data": 1, "classes": 1, "slow": 3}
    for key, step in steps.items():
        with HDFWriter(folder / key, 5, sparse=key != "data") as writer:
            for length in range(4, 26):
                frames = random.integers(5, size=(length, 5) if key == "data" else -(-length // step))
                writer.add(f"seq-{length}", frames)
    joined = {
        "class": "MetaDataset",
        "datasets": {key: {"class": "HDFDataset", "files": [str(folder / key)]} for key in steps},
        "data_map": {key: (key, "data") for key in steps},
    }
    features, states = samples.hybrid_corpus()
    entries = {tag: samples.feature_entry(frames) for tag, frames in features.items()}
    alignments = {tag: samples.alignment_entry(pairs) for tag, pairs in states.items()}
    tied = samples.labeling(folder)
    untied = tied | {"state_tying_file": None, "phoneme_file": str(folder / "phonemes")}
    data = {"filename": samples.write_cache(folder / "features", entries, packed=True)}
    classes = {"filename": samples.write_cache(folder / "alignments", alignments)}
    caches = {
        name: {
            "class": "SprintCacheDataset",
            "data": {"data": data, "classes": classes | {"allophone_labeling": labels}},
            "seq_ordering": "laplace:2",
        }
        for name, labels in {"cache": tied, "phonemes": untied}.items()
    }
    return {name: joined | cut for name, cut in CUTS.items()} | caches | {"meta": joined}


def bpe_case(folder, version):
    """Random merges, of whose results the vocabulary has only some, and random words."""
    random = np.random.default_rng(1)
    inner, last = list("abc"), ["</w>"] if version == "0.1" else ["a</w>", "b</w>", "c</w>"]
    merges = []
    for _ in range(60):
        left, right = random.choice(inner[:9]), random.choice(inner[:9] + last[:9])
        merges.append(f"{left} {right}")
        (last if right.endswith("</w>") else inner).append(left + right)
    results = sorted({f"{piece}@@" for piece in inner} | {piece.removesuffix("</w>") for piece in last} - {""})
    pieces = ["UNK", "$name", "{", *(piece for piece in results if len(piece.strip("@")) < 2 or random.random() < 0.6)]
    words = ["".join(random.choice(list("abc"), random.integers(1, 9))) for _ in range(500)]
    texts = [*words, "abc $name { abc cab } abc", "$ abd $name abc { abc"]
    return samples.bpe(folder / version, merges, BPE_HEADERS[version], pieces), texts


def keys_of(name):
    return ["data", "slow" if name.endswith("by key") else "classes"]


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """The arguments of each request, and RETURNN's answer."""
    folder = tmp_path_factory.mktemp("returnn")
    datasets = audio_cases(folder) | frame_cases(folder)
    requests = {name: ("epochs", options, keys_of(name), EPOCHS) for name, options in datasets.items()}
    requests |= {version: ("encode", *bpe_case(folder, version)) for version in BPE_HEADERS}
    requests["written"] = ("write_cache", str(folder / "written"), samples.hybrid_corpus()[0])
    requests["tempo"] = ("change_tempo", samples.chirp(1), 1.13)
    (folder / "requests").write_bytes(pickle.dumps(requests))
    script = Path(__file__).with_name("returnn_reader.py")
    subprocess.run([os.environ["RETURNN_PYTHON"], script, "requests", "answers"], cwd=folder, check=True)
    answers = pickle.loads((folder / "answers").read_bytes())
    return {name: (request[1:], answers[name]) for name, request in requests.items()}


@pytest.mark.parametrize("name", [*AUDIO, *ORDERS, *CUTS, *FILTERS, *OTHERS])
def test_epochs_have_the_same_items_in_the_same_order(compared, name):
    (options, keys, _), epochs = compared[name]
    parsed = parse_dataset(options)
    with parsed.open_chunks(keys) as dataset:
        for epoch, items in enumerate(epochs, 1):
            order = dataset.epoch_order(parsed.ordering(), epoch=epoch)
            assert items and [dataset.tags[index] for index in order] == [tag for tag, _ in items]
            for key in keys:
                assert dataset.streams[key].lengths[order].tolist() == [len(values[key]) for _, values in items]
                for index, (_, values) in zip(order, items, strict=True):
                    np.testing.assert_allclose(dataset.read(index, key), values[key], rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("version", BPE_HEADERS)
def test_byte_pair_encoding(compared, version):
    (options, texts), expected = compared[version]
    assert list(map(load_vocabulary(options).encode, texts)) == expected


def test_a_cache_that_returnn_wrote(compared):
    (path, features), _ = compared["written"]
    np.testing.assert_equal(
        samples.read_all({"class": "SprintCacheDataset", "data": {"data": {"filename": path}}}), features
    )


def test_change_of_tempo(compared):
    arguments, expected = compared["tempo"]
    np.testing.assert_allclose(change_tempo(*arguments), expected, atol=1e-4)
