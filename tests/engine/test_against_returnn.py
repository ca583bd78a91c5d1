"""Every class that RETURNN has too gives the same parameters, outputs, losses and gradients there.

RETURNN_PYTHON=/path/to/python pytest tests/engine/test_against_returnn.py
"""

import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from recipe.returnn import Dim
from recipe.returnn.layers.losses import LOSSES
from recipe.returnn.layers.registry import LAYER_CLASSES
from tests.engine.helpers import assert_close, classes_in, linear, make_model, probe
from tests.engine.returnn_cases import CASES, EXTERN_DATA, FORWARD_ONLY, RENAMED, VERSIONED

pytestmark = pytest.mark.skipif(
    not os.environ.get("RETURNN_PYTHON"), reason="RETURNN_PYTHON names no interpreter that has RETURNN"
)
RUNS = [*((name, 0) for name in CASES), *((name, 21) for name in VERSIONED)]


def net_of(name):
    case = CASES[name]
    net = {"x": linear("data", 6), **({"y": case} if "class" in case else case)}
    return net | {"y": net["y"] | {"is_output_layer": True}}


def sequence(length, labels):
    rng = np.random.default_rng(length)
    inputs = {
        "data": rng.normal(size=(length, 3)).astype("float32"),
        "classes": np.array(labels, "int32"),
        "history": np.arange(length + 1, dtype="int32") % 4,
        "frames": rng.integers(4, size=length, dtype="int32"),
        "soft": rng.dirichlet(np.ones(4), length).astype("float32"),
    }
    return {key: (values[None], [len(values)]) for key, values in inputs.items()}


# One at a time, since RETURNN's results in a batch depend on the batch.
SEQUENCES = [sequence(7, [2, 2, 1, 0]), sequence(4, [3, 0])]


def portable(value):
    if isinstance(value, Dim):
        return {"$dim": value.name, "size": value.size}
    if isinstance(value, dict):
        return {key: portable(item) for key, item in value.items()}
    return type(value)(map(portable, value)) if isinstance(value, list | tuple) else value


def renamed(name, by_parameter):
    return {RENAMED.get(name, {}).get(key, key): value for key, value in by_parameter.items()}


def our_model(name, version):
    return make_model(net_of(name) | {"probe": probe("y")}, EXTERN_DATA, behavior_version=version)


@pytest.fixture(scope="module")
def returnn(request, tmp_path_factory):
    """RETURNN's classes, and its results for all the selected cases from one process."""
    chosen = [item.callspec.params for item in request.session.items if item.originalname == "test_same_as_in_returnn"]
    cases = {
        (run["name"], run["version"]): {
            "net": portable(net_of(run["name"])),
            "extern_data": portable(EXTERN_DATA),
            "version": run["version"],
            "params": renamed(run["name"], our_model(**run).get_params()),
            "trains": run["name"] not in FORWARD_ONLY,
            "sequences": SEQUENCES,
        }
        for run in chosen
    }
    folder = tmp_path_factory.mktemp("returnn")
    (folder / "cases").write_bytes(pickle.dumps(cases))
    command = [os.environ["RETURNN_PYTHON"], Path(__file__).with_name("returnn_side.py"), "cases", "results"]
    # RETURNN's grouped convolutions have a gradient only with oneDNN, which is off by default on some CPUs.
    environment = os.environ | {"DISABLE_CUDA": "1", "TF_ENABLE_ONEDNN_OPTS": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return pickle.loads((folder / "results").read_bytes())


def test_every_class_that_both_have_and_every_loss_is_compared(returnn):
    shared = {entry.name for name, entry in LAYER_CLASSES.items() if name in returnn[0]}
    assert len(shared) > 50 and shared - classes_in(CASES) == set()
    losses = {layer.get("loss") for name in CASES for layer in net_of(name).values()}
    assert LOSSES.keys() - losses == {"transducer"}  # RETURNN has none


@pytest.mark.parametrize(("name", "version"), RUNS)
def test_same_as_in_returnn(returnn, name, version):
    theirs, model = returnn[1][name, version], our_model(name, version)
    assert "failure" not in theirs, theirs["failure"]
    assert renamed(name, model.network.param_shapes) == theirs["shapes"]
    for batch, expected in zip(SEQUENCES, theirs["sequences"], strict=True):
        values = model.forward(batch, ["y"])["y"].values
        # RETURNN folds a beam into the batch.
        assert_close(values[0] if model.network.layer_type("y").beam else values, np.array(expected["y"]))
        if name in FORWARD_ONLY:
            continue
        losses, gradients = model.losses_and_gradients(batch)
        assert_close(renamed(name, gradients), {key: np.array(x) for key, x in expected["gradients"].items()})
        del losses["probe"]
        assert_close(losses, expected["errors"] | expected["losses"])
        # For a regression, RETURNN counts the frames whose largest feature differs. We count nothing.
        if expected["errors"] and name not in ("mse", "mean_l1"):
            feed = tf.nest.map_structure(tf.constant, model.feed(batch, batch))
            errors = model.evaluate(feed, train=True, step=tf.constant(0, tf.int64), errors=True).errors
            assert_close(errors, expected["errors"])
