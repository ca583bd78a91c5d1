"""A config in RETURNN's style that uses the library, under `boulder run`."""

import numpy as np
import pytest
import tensorflow as tf

from recipe.returnn.checkpoints.history import read_history
from tests.support.setup_folder import SetupFolder

CONFIG = """
from returnn_common import nn

use_tensorflow = True
time, features, states = nn.SpatialDim("time"), nn.FeatureDim("features", 9), nn.FeatureDim("states", 2)
net = nn.Sequential(nn.Linear(features, states))
logits = net(nn.get_extern_data(nn.Data("data", dim_tags=[nn.batch_dim, time, features])))
targets = nn.get_extern_data(nn.Data("classes", dim_tags=[nn.batch_dim, time], sparse_dim=states))
nn.cross_entropy(target=targets, estimated=logits, estimated_type="logits").mark_as_loss("ce")
globals().update(nn.get_returnn_config().get_config_raw_dict(net))

train = {"class": "Task12AXDataset", "num_seqs": 4}
import_model_train_epoch1, model, learning_rate_file = "theirs", "models/epoch", "scores"
num_epochs, learning_rate, optimizer = 1, 1e-9, {"class": "adam"}
"""


@pytest.mark.slow
def test_a_config_starts_from_a_checkpoint_with_the_librarys_names(tmp_path):
    stored = {
        "0/weight/param": np.zeros((9, 2), "float32"),
        "0/bias/param": np.full(2, 7.0, "float32"),
        "random/state_var0/param": np.zeros(3, "int64"),
    }
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "theirs"),
        tensor_names=list(stored),
        shape_and_slices=[""] * 3,
        tensors=[*stored.values()],
    )
    setup = SetupFolder(tmp_path)
    (setup / "returnn.config").write_text(CONFIG)
    setup.boulder("run", "returnn.config")
    assert read_history(setup / "scores")[1].scores["train_score"] == pytest.approx(np.log(2), abs=1e-5)
