"""A small experiment. Run as a script, it prints its hashes, job ids and written config.

Its arguments: a seed for the order of its dicts and for what is built first, and a prefix for the names of its dims.
"""

import json
import random
import sys
from importlib.machinery import PathFinder
from pathlib import Path


class Placeholder(type):
    """Each attribute is an empty class. The experiment has no arrays, so a bare interpreter can run it."""

    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return Placeholder(name, (), {})


def stand_in_for_missing_libraries():
    missing = [name for name in ("numpy", "h5py", "psutil") if PathFinder.find_spec(name) is None]
    sys.modules.update({name: Placeholder(name, (), {}) for name in missing})
    if "numpy" in missing:  # Building the graph needs it, but no hash and no text comes from the graph.
        sys.modules["numpy.typing"] = Placeholder("typing", (), {})
        from recipe.tasks.config import ReturnnConfig

        ReturnnConfig.check = lambda self: None


SCALE = 0.5


def scaled(source, **kwargs):
    return source(0) * SCALE


def shuffled(value, rng):
    if not isinstance(value, dict):
        return value
    return {key: shuffled(value[key], rng) for key in rng.sample(list(value), len(value))}


def make_values(prefix):
    from recipe.returnn import Dim, batch_dim

    time, features, a, b = (Dim(n, name=prefix + x) for n, x in [(None, "time"), (4, "in"), (6, "a"), (6, "b")])
    network = {
        "a": {"class": "linear", "from": "data", "out_dim": a, "out_shape": {batch_dim, time, a}},
        "b": {"class": "linear", "from": "data", "out_dim": b, "out_shape": {batch_dim, time, b}},
        "both": {"class": "copy", "from": ["a", "b"]},
        "scaled": {"class": "eval", "from": "both", "eval": scaled},
        "shifted": {"class": "eval", "from": "scaled", "eval": lambda source, **kwargs: source(0) + 1},
        "weights": {"class": "softmax_over_spatial", "from": "shifted", "axis": time},
        "output": {"class": "softmax", "from": "weights", "loss": "ctc"},
    }
    inputs = {"data": {"dim_tags": [batch_dim, time, features]}, "classes": {"dim": 3, "sparse": True}}
    return {"network": network, "extern_data": inputs, "learning_rate": 1e-3, "optimizer": {"class": "adam"}}


def describe(seed, prefix):
    from recipe.returnn.identity.canonical import network_hash
    from recipe.tasks.config import ReturnnConfig
    from recipe.tasks.search import ReturnnSearchJobV2
    from recipe.tasks.training import ReturnnTrainingJob
    from recipe.workflow import input_path

    for index in range(seed):
        other = make_values(f"other{index}") | {"train": {"class": "HDFDataset", "files": ["other.hdf"]}}
        ReturnnTrainingJob(ReturnnConfig(other), num_epochs=index + 1)
    Path("data.hdf").write_text("data")
    data = {"class": "HDFDataset", "files": [input_path("data.hdf")]}
    values = shuffled(make_values(prefix) | {"train": data}, random.Random(seed))
    training = ReturnnTrainingJob(ReturnnConfig(values), num_epochs=2)
    search = ReturnnSearchJobV2(data, training.out_checkpoints[2], ReturnnConfig(values))
    training.returnn_config.write("written")
    return {
        "hashes": [network_hash(values["network"], values["extern_data"])[:16], training.job_id(), search.job_id()],
        "written": Path("written").read_bytes().hex(),
    }


if __name__ == "__main__":
    stand_in_for_missing_libraries()
    print(json.dumps(describe(int(sys.argv[1]), sys.argv[2])))
