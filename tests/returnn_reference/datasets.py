"""The questions about datasets and vocabularies. Their files are written to the current folder."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import sentencepiece

from recipe.returnn.data.hdf import HDFWriter
from tests.data import samples
from tests.returnn_reference.recording import RECORDINGS, Question, Recordings, digest

RECORDED = Recordings(RECORDINGS / "datasets.jsonl.xz")
# Vorbis's encoder and SentencePiece's trainer give other results on other machines, so their files are kept.
KEPT_INPUTS = RECORDINGS / "inputs"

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
ORDERS += ["random_sample", "default_every_n:3"]
# Orders that change between the recorded epochs, which here are whole passes.
PASSES = {order: {"seq_ordering": order} for order in ("random:2", "laplace:2:2", "sort_bin_shuffle:.1:2")}
PASSES["repeated"] = {"seq_ordering": "random", "repeat_epoch": 2, "window": 1, "chunking_variance": 0}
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


def write_kept_inputs():
    KEPT_INPUTS.mkdir()
    samples.write_zip(KEPT_INPUTS / "dev.zip", samples.ogg_members("dev", "OGG"), zipfile.ZIP_DEFLATED)
    samples.librispeech("ogg", use_zip=True, use_ogg=True)
    shutil.copy("ogg/dev-clean.zip", KEPT_INPUTS)
    with (KEPT_INPUTS / "pieces.model").open("wb") as model:
        # The default normalization would add a table of 240 kB.
        options = {"vocab_size": 16, "minloglevel": 2, "num_threads": 1, "normalization_rule_name": "identity"}
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(samples.TEXTS), model_writer=model, **options)


def audio_cases(folder):
    members = samples.ogg_members()
    path = samples.write_zip(folder / "train.zip", members)
    few = samples.write_zip(folder / "few.zip", samples.ogg_members("few", count=4))  # for small recordings
    vorbis = str(shutil.copy(KEPT_INPUTS / "dev.zip", folder))
    samples.write_folder(folder, members | {"segments": "dev/3\ntrain/1\ntrain/4\ndev/0\ndev/7\n"})
    np.savetxt(folder / "mean", np.linspace(-3, 3, 40))
    np.savetxt(folder / "deviation", np.linspace(1, 9, 40))
    statistics = {"norm_mean": str(folder / "mean"), "norm_std_dev": str(folder / "deviation")}
    model_file = str(shutil.copy(KEPT_INPUTS / "pieces.model", folder))
    pieces = {"class": "SentencePieces", "model_file": model_file, "add_eos": True}
    characters = samples.CHARACTERS | {"vocab_file": None}
    bpe, raw = samples.bpe(folder) | {"seq_postfix": [0]}, {"features": "raw"}
    cases = {name: samples.ogg_zip(few, audio=audio, targets=bpe) for name, audio in AUDIO.items()}
    for order in ORDERS:
        cases[order] = samples.ogg_zip(path, audio=raw, targets=characters, seq_ordering=order, partition_epoch=2)
    for name, options in PASSES.items():
        cases[name] = samples.ogg_zip(few, audio=raw, targets={"class": "Utf8ByteTargets"}, **options)
    for name, stages in FILTERS.items():
        options = {"epoch_wise_filter": stages, "seq_ordering": "laplace:2", "fixed_random_subset": 11}
        cases[name] = samples.librispeech(folder / "plain", audio=raw, bpe=bpe, **options)
    zipped = samples.librispeech(folder / "zips", use_zip=True, use_ogg=True, targets=pieces, prefix="dev")
    shutil.copy(KEPT_INPUTS / "dev-clean.zip", folder / "zips")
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
        "folder": samples.ogg_zip(f"{folder}/train", targets=characters, targets_post_process="lowercase"),
        "librispeech": samples.librispeech(folder / "plain", audio=statistics, bpe=bpe, seq_ordering="sorted"),
        "zipped": zipped,
    }


def random_frames():
    """By key and tag. The key `slow` has a third of the others' rate."""
    random = np.random.default_rng(0)
    return {
        key: {f"seq-{n}": random.integers(5, size=(n, 5) if key == "data" else -(-n // step)) for n in range(4, 26)}
        for key, step in {"data": 1, "classes": 1, "slow": 3}.items()
    }


def frame_cases(folder):
    streams = random_frames()
    for key, sequences in streams.items():
        with HDFWriter(folder / key, 5, sparse=key != "data") as writer:
            for tag, frames in sequences.items():
                writer.add(tag, frames)
    joined = {
        "class": "MetaDataset",
        "datasets": {key: {"class": "HDFDataset", "files": [str(folder / key)]} for key in streams},
        "data_map": {key: (key, "data") for key in streams},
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
    options = samples.bpe(folder / version, merges, BPE_HEADERS[version], pieces)
    return Question("encode", files=digest([merges, BPE_HEADERS[version], pieces]), options=options, texts=texts)


def keys_of(name):
    return ["data", "slow" if name.endswith("by key") else "classes"]


def write_cases():
    """Writes the files, and gives the questions by case."""
    folder, corpus = Path(), samples.hybrid_corpus()
    kept = [path.read_bytes().hex() for path in sorted(KEPT_INPUTS.iterdir())]
    chirps = [samples.chirp(number) for number in range(len(samples.TEXTS))]
    audio = digest([kept, chirps, samples.TEXTS, samples.MERGES, samples.PIECES])
    frames = digest([random_frames(), corpus, samples.ALLOPHONES])
    cases = {
        name: Question("epochs", files=files, options=options, keys=keys_of(name), count=EPOCHS)
        for files, datasets in ((audio, audio_cases(folder)), (frames, frame_cases(folder)))
        for name, options in datasets.items()
    }
    cases |= {f"bpe {version}": bpe_case(folder, version) for version in BPE_HEADERS}
    return cases | {
        "written": Question("write_cache", features=corpus[0]),
        "tempo": Question("change_tempo", samples=samples.chirp(1), tempo=1.13),
    }


def questions():
    if not KEPT_INPUTS.exists():
        write_kept_inputs()
    return write_cases()
