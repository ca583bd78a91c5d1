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

# Lines that put a function named `transform` before the network.
CALLBACK = """
code = "self.network.get_config().typed_value('transform')(source(0, as_data=True), self.network)"
network["source"] = {"class": "eval", "eval": code}
network["hidden"]["from"] = "source"
"""
# As TensorFlow 1 had it: a vector chooses rows, and each round of the loop must draw anew.
MASKING = """
def transform(data, network):
    import tensorflow as tf
    from TFUtil import where_bc
    def body(i, x):
        position = tf.random_uniform((tf.shape(x)[0], 1, 1), 0, data.dim, dtype=tf.int32)
        tf.summary.scalar("position", position)
        masked = where_bc(tf.equal(tf.range(data.dim), position), 0., x)
        return i + 1, tf.where(data.get_sequence_lengths() > 2, masked, x)
    x = data.placeholder
    return network.cond_on_train(lambda: tf.while_loop(lambda i, _: i < 4, body, (0, x))[1], lambda: x)
"""


def write(folder, lines=""):
    (folder / "old.config").write_text(SOURCE + lines)
    return folder / "old.config"


def load(folder, lines="", *arguments):
    return load_config(write(folder, lines), parse_overrides(arguments))
