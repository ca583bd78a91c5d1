"""A small old config that tests add lines to."""

from recipe.compat.configs import load_config, parse_overrides

SOURCE = """#!rnn.py
use_tensorflow = True
num_inputs = 10
num_outputs = 7
train = {"class": "HDFDataset", "files": ["frames.train.hdf"]}
dev = {"class": "HDFDataset", "files": ["frames.dev.hdf"]}
network = {
    "hidden": {"class": "linear", "activation": "tanh", "n_out": 4},
    "output": {"class": "softmax", "from": ["hidden"], "loss": "ce"},
}
model = "model/epoch"
learning_rate_file = "rates"
num_epochs = 3
batch_size = 200
learning_rate = 0.01
"""
FIRST_OWN_LINE = SOURCE.count("\n") + 1


def write(folder, lines=""):
    (folder / "old.config").write_text(SOURCE + lines)
    return folder / "old.config"


def load(folder, lines="", *arguments):
    return load_config(write(folder, lines), parse_overrides(arguments))
