"""The data of the configs in configs/: six words, each with a sound of its own and a translation."""

import pickle

import h5py
import numpy as np

WORDS = {"</S>": 0, "<UNK>": 1} | {word: index for index, word in enumerate(["aa", "bb", "cc", "dd", "ee", "ff"], 2)}
BLANK = 7


def write_data(folder):
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    sounds, words = 2 * rng.standard_normal((7, 10)), list(WORDS)
    for part, size in (("train", 48), ("dev", 4)):
        # Each word is followed by one of the next two, which a language model can learn.
        sentences = [1 + np.cumsum([rng.integers(6), *rng.integers(1, 3, rng.integers(1, 4))]) % 6 for _ in range(size)]
        frames = [np.repeat(labels, 4) for labels in sentences]
        features = [(sounds[labels] + 0.3 * rng.standard_normal((len(labels), 10))).astype("f4") for labels in frames]
        _write_hdf(folder / f"speech.{part}.hdf", features, [np.append(labels, 0) for labels in sentences])
        _write_hdf(folder / f"frames.{part}.hdf", features, frames)
        alignments = [np.int32([[label, BLANK] for label in labels]).ravel() for labels in sentences]
        _write_hdf(folder / f"alignment.{part}.hdf", alignments, sentences)
        for side, shift in (("source", 0), ("target", 3)):
            lines = (" ".join(words[2 + (label + shift) % 6] for label in labels) + "\n" for labels in sentences)
            (folder / f"{side}.{part}").write_text("".join(lines))
            (folder / f"{side}.vocab.pkl").write_bytes(pickle.dumps(WORDS))
    (folder / "words.txt").write_text("".join(f"{word} {index}\n" for word, index in WORDS.items()))
    for size in (7, 8):
        (folder / f"{size}-labels.vocab").write_text(repr({str(index): index for index in range(size)}))
    return folder


def _write_hdf(path, inputs, classes):
    with h5py.File(path, "w") as file:
        file["inputs"] = np.concatenate(inputs)
        file.attrs["inputPattSize"] = 10 if inputs[0].ndim == 2 else BLANK + 1
        file["targets/data/classes"] = np.concatenate(classes).astype("i4")
        file["targets/labels/classes"] = np.array(list("0123456"), "S")
        file.create_group("targets/size").attrs["classes"] = 7
        file["seqLengths"] = np.int32([[len(x), len(y)] for x, y in zip(inputs, classes, strict=True)])
        file["seqTags"] = np.array([f"seq-{index}" for index in range(len(inputs))], "S")
