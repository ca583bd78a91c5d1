"""Old configs that share weights through TensorFlow's own functions, and the toy task that such configs train on."""

import numpy as np
import pytest

from recipe.base.errors import BoulderError
from recipe.compat.toy_tasks import SYMBOLS, responses
from recipe.returnn.checkpoints.checkpoint import read_checkpoint
from recipe.returnn.checkpoints.history import read_history
from recipe.returnn.data.options import parse_dataset
from tests.legacy.engines import boulder
from tests.legacy.small import load, write

SHARED_CELL = """
num_inputs, num_outputs = 9, 2
train = {"class": "Task12AXDataset", "num_seqs": 250}
dev = {"class": "Task12AXDataset", "num_seqs": 20, "fixed_random_seed": 1}
adam, learning_rate, num_epochs, batch_size, max_seqs = True, 0.03, 4, 1000, 5

def from_the_loop(name, shape, **_):
    from returnn.tf.compat import v1 as tf
    from returnn.tf.util.basic import reuse_name_scope
    with reuse_name_scope("", absolute=True):
        return tf.get_variable("loop/rec/memory/rec/" + name, shape)

cell = {"class": "rnn_cell", "unit": "LSTMBlock", "n_out": 12}
network = {
    "loop": {"class": "rec", "from": "data", "unit": {
        "memory": dict(cell, **{"from": ["data:source", "prev:output"]}),
        "output": {"class": "softmax", "from": "memory", "loss": "ce", "target": "classes"},
    }},
    "second_pass": dict(cell, **{"from": ["data", "loop"]}, reuse_params={"custom": from_the_loop}),
    "output": {"class": "softmax", "from": "second_pass", "loss": "ce"},
}
"""


@pytest.mark.slow
def test_an_lstm_cell_that_is_shared_across_a_loops_boundary_learns_12ax(tmp_path):
    boulder(tmp_path, str(write(tmp_path, SHARED_CELL)))
    params = read_checkpoint(tmp_path / "model/epoch.004.h5").params
    assert [name for name in params if "kernel" in name] == ["loop/rec/memory/rec/lstm_cell/kernel"]
    with parse_dataset({"class": "Task12AXDataset", "num_seqs": 20, "fixed_random_seed": 1}).open() as dev:
        without_memory = np.concatenate([dev.read(index, "classes") for index in range(len(dev))]).mean()
    scores = read_history(tmp_path / "rates")[4].scores
    assert scores["dev_error_output"] < without_memory / 2


def test_tf_transpose_ties_weights(tmp_path):
    lines = """
import tensorflow as tf
back = {"reuse_layer": "hidden", "custom": lambda reuse_layer, **_: tf.transpose(reuse_layer.params["W"])}
network["back"] = {"class": "linear", "from": "hidden", "n_out": 10, "reuse_params": {"map": {"W": back, "b": None}}}
network["output"]["from"] = "back"
"""
    assert sorted(load(tmp_path, lines).network.params) == ["back/b", "hidden/W", "hidden/b", "output/W", "output/b"]


def test_tf_get_variable_makes_no_new_variable(tmp_path):
    lines = """
import tensorflow as tf
network["hidden"]["reuse_params"] = {"custom": lambda shape, **_: tf.get_variable("mine", shape)}
"""
    with pytest.raises(BoulderError, match="absolute=True"):
        load(tmp_path, lines)


def test_the_responses_of_12ax():
    assert np.flatnonzero(responses("AX1AXBY2BCYYAX1A3ZXX")).tolist() == [4, 10, 18]


@pytest.mark.parametrize(("seed", "is_new"), [(None, True), (1, False)])
def test_12ax_has_new_sequences_in_each_epoch_unless_its_seed_is_fixed(seed, is_new):
    with parse_dataset({"class": "Task12AXDataset", "num_seqs": 3, "fixed_random_seed": seed}).open() as dataset:
        first, second = (dataset.read_augmented(2, "data", (0, epoch)) for epoch in (1, 2))
        assert len(first) == len(second) == dataset.streams["data"].lengths[2]
        assert (first != second).any() == is_new
        text = "".join(SYMBOLS[index] for index in second.argmax(axis=1))
        assert dataset.read_augmented(2, "classes", (0, 2)).tolist() == responses(text)
