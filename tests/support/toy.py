"""A task that a tiny CTC model learns in seconds: each letter is three noisy frames of its own feature."""

import numpy as np

from recipe.returnn.checkpoints.checkpoint import checkpoint_path, read_checkpoint
from recipe.returnn.data.hdf import HDFWriter
from recipe.returnn.run.main import run

LETTERS = "abc"
EXTERN_DATA = {
    "data": {"dim": 4},
    "classes": {"dim": 3, "sparse": True, "vocab": {"class": "CharacterTargets", "labels": list(LETTERS)}},
}
NETWORK = {
    "hidden": {"class": "linear", "from": "data", "n_out": 8, "activation": "tanh"},
    "output": {"class": "softmax", "from": "hidden", "loss": "ctc", "target": "classes", "dropout": 0.1},
}
# Much quicker to trace than CTC.
AUTOENCODER = {
    "hidden": NETWORK["hidden"],
    "output": {"class": "linear", "from": "hidden", "n_out": 4, "loss": "mse", "target": "data", "dropout": 0.1},
}
# Everything that has a state: batch statistics, dropout, Adam, Newbob, and gradients accumulated across epochs.
STATEFUL = {
    "network": AUTOENCODER | {"hidden": NETWORK["hidden"] | {"batch_norm": True}},
    "num_epochs": 5,
    "accum_grad_multiple_step": 3,
    "learning_rate_control": "newbob",
    "newbob_relative_error_threshold": -0.9,
    "learning_rate_schedule": {"class": "warmup", "steps": 12},
}


def utterances(count, seed):
    """Tag to features and text."""
    random = np.random.default_rng(seed)
    result = {}
    for number in range(count):
        labels = random.integers(0, 3, random.integers(1, 5))
        frames = np.eye(4)[[index for label in labels for index in (label, label, label, 3)]]
        noisy = frames + random.normal(0, 0.05, frames.shape)
        result[f"seq-{number}"] = noisy, "".join(LETTERS[label] for label in labels)
    return result


def write_dataset(prefix, corpus):
    files = {"features": f"{prefix}.features.hdf", "labels": f"{prefix}.labels.hdf"}
    with HDFWriter(files["features"], 4) as features, HDFWriter(files["labels"], 3, sparse=True) as labels:
        for tag, (frames, text) in corpus.items():
            features.add(tag, frames)
            labels.add(tag, [LETTERS.index(letter) for letter in text])
    return {
        "class": "MetaDataset",
        "datasets": {name: {"class": "HDFDataset", "files": [file]} for name, file in files.items()},
        "data_map": {"data": ("features", "data"), "classes": ("labels", "data")},
    }


def config_values(folder="unused", **changes):
    return {
        "network": NETWORK,
        "extern_data": EXTERN_DATA,
        "train": {"class": "HDFDataset", "files": ["unused.hdf"]},
        "model": f"{folder}/models/epoch",
        "learning_rate_file": f"{folder}/learning_rates",
        "num_epochs": 2,
        "learning_rate": 0.05,
        "optimizer": {"class": "adam"},
        "batch_size": 60,
        "batching": "laplace:.10",
        "device": "cpu",
        **changes,
    }


def write_config(folder, **changes):
    folder.mkdir(exist_ok=True)
    path = folder / "returnn.config"
    path.write_text("".join(f"{key} = {value!r}\n" for key, value in config_values(folder, **changes).items()))
    return path


def run_config(folder, **changes):
    run(write_config(folder, **changes))


def checkpoint(folder, epoch, **kind):
    return read_checkpoint(checkpoint_path(folder / "models/epoch", epoch, **kind))


def assert_same_end(folder, other, epoch=5):
    np.testing.assert_equal(vars(checkpoint(folder, epoch)), vars(checkpoint(other, epoch)))
    assert (folder / "learning_rates").read_text() == (other / "learning_rates").read_text()
