"""The questions about layer classes, units and losses: one for each case of `returnn_cases.py`."""

import numpy as np

from recipe.returnn import Dim
from tests.engine.returnn_cases import CASES, EXTERN_DATA, FORWARD_ONLY, RENAMED, VERSIONED
from tests.returnn_reference.recording import RECORDINGS, Question, Recordings
from tests.support.networks import linear, make_model, probe

RECORDED = Recordings(RECORDINGS / "layers.jsonl")
CLASS_NAMES = ("names of the classes", Question("class_names"))
OPTIONS = ("names of the options", Question("options"))
# By the name of its recording, a case and a behavior version.
RUNS = {name: (name, 0) for name in CASES} | {f"{name}, version 21": (name, 21) for name in VERSIONED}


def net_of(name):
    case = CASES[name]
    net = {"x": linear("data", 6), **({"y": case} if "class" in case else case)}
    return net | {"y": net["y"] | {"is_output_layer": True}}


def _sequence(length, labels):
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
SEQUENCES = [_sequence(7, [2, 2, 1, 0]), _sequence(4, [3, 0])]


def _portable(value):
    if isinstance(value, Dim):
        return {"$dim": value.name, "size": value.size}
    if isinstance(value, dict):
        return {key: _portable(item) for key, item in value.items()}
    return type(value)(map(_portable, value)) if isinstance(value, list | tuple) else value


def renamed(name, by_parameter):
    return {RENAMED.get(name, {}).get(key, key): value for key, value in by_parameter.items()}


def our_model(name, version):
    return make_model(net_of(name) | {"probe": probe("y")}, EXTERN_DATA, behavior_version=version)


def question(name, version, model):
    return Question(
        "run",
        net=_portable(net_of(name)),
        extern_data=_portable(EXTERN_DATA),
        version=version,
        params=renamed(name, model.get_params()),
        trains=name not in FORWARD_ONLY,
        sequences=SEQUENCES,
    )


def questions():
    return dict([CLASS_NAMES, OPTIONS]) | {case: question(*run, our_model(*run)) for case, run in RUNS.items()}
