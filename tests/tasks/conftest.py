import numpy as np
import pytest

from recipe.returnn.data.hdf import HDFWriter
from recipe.workflow import input_path
from tests.support.jobs import enter_setup


@pytest.fixture(autouse=True)
def setup(tmp_path, monkeypatch):
    folder = tmp_path / "my $etup"
    folder.mkdir()
    enter_setup(monkeypatch, folder)
    return folder


@pytest.fixture
def values(setup):
    """The keys of a config that learns to read the labels a, b and c from one-hot frames."""
    rng = np.random.default_rng(0)
    with HDFWriter(setup / "features.hdf", 4) as features, HDFWriter(setup / "labels.hdf", 3, sparse=True) as labels:
        for index in range(12):
            classes = rng.permutation(3)[: 2 + index % 2]
            features.add(f"seq{index}", np.eye(4, dtype=np.float32)[np.repeat(classes, 2)])
            labels.add(f"seq{index}", classes)
    (setup / "words").write_text("a\nb\nc\n")
    parts = {
        name: {"class": "HDFDataset", "files": [input_path(setup / f"{name}.hdf")]} for name in ("features", "labels")
    }
    data_map = {"data": ("features", "data"), "classes": ("labels", "data")}
    dataset = {"class": "MetaDataset", "datasets": parts, "data_map": data_map}
    vocab = {"class": "Vocabulary", "vocab_file": input_path(setup / "words"), "unknown_label": None}
    return {
        "network": {
            "hidden": {"class": "linear", "from": "data", "n_out": 8, "activation": "tanh"},
            "output": {"class": "softmax", "from": "hidden", "loss": "ctc"},
        },
        "extern_data": {"data": {"dim": 4}, "classes": {"dim": 3, "sparse": True, "vocab": vocab}},
        "train": dataset,
        "dev": dataset,
        "batch_size": 12,
        "optimizer": "adam",
        "learning_rate": 0.05,
    }
