"""The questions about old configs: what RETURNN writes when it runs each, and the networks of its own pretraining."""

from pathlib import Path

import h5py

from tests.legacy.corpus import write_data
from tests.legacy.engines import CONFIGS, NAMES, PRIORS, SCORES, SEARCH, as_arguments
from tests.returnn_reference.recording import RECORDINGS, Question, Recordings

RECORDED = Recordings(RECORDINGS / "configs.jsonl.xz")
EPOCHS = 3
ALONE = {"max_seqs": 1}  # RETURNN's results in a batch depend on the batch.
# These two would learn the corpus by heart, and scores near zero agree whatever the network computes.
FEWER_UPDATES = {name: {"accum_grad_multiple_step": 32} for name in ("hybrid", "transducer")}

CONSTRUCTION_ALGOS = ["from_output", "from_input", "no_network_modifications"]
STACK = {
    "window": {"class": "window", "window_size": 3, "trainable": False},
    "a1": {"class": "linear", "from": ["window"]},
    "b1": {"class": "linear", "from": ["window"]},
    "pool": {"class": "pool", "from": ["a1", "b1"], "trainable": False},
    "a2": {"class": "linear", "from": ["pool"]},
    "a3": {"class": "linear", "from": ["a2"]},
    "output": {"class": "softmax", "from": ["a3"]},
}


def uses_of(name):
    """The overrides of each run that uses the trained model."""
    tasks = [PRIORS, SCORES] if name == "hybrid" else [SEARCH | {"search_output_layer": "output"}]
    return [task | ALONE | {"load_epoch": EPOCHS} for task in tasks]


def _content(path):
    """HDF files with the same content have other bytes in other versions of the library."""
    if path.suffix != ".hdf":
        return path.read_bytes().hex()
    with h5py.File(path) as file:
        return [file[key][:] for key in ("inputs", "targets/data/classes", "seqLengths")]


def training_question(name, data):
    """`data` is a folder with just the corpus, which RETURNN finds in a folder of the same name."""
    return Question(
        "train_and_use",
        files={path.name: _content(path) for path in data.iterdir()},
        data=data.name,
        config=(CONFIGS / f"{name}.config").read_text(),
        training=as_arguments(ALONE | {"num_epochs": EPOCHS} | FEWER_UPDATES.get(name, {})),
        uses=[as_arguments(use) for use in uses_of(name)],
        results=["rates", f"model/*.{EPOCHS:03}.*", "found", "priors", "scores.hdf"],
    )


def pretraining_question(algo):
    return Question("pretraining", network=STACK, construction_algo=algo, repetitions=2)


def questions():
    data = write_data(Path("data"))
    trainings = {name: training_question(name, data) for name in NAMES}
    return trainings | {algo: pretraining_question(algo) for algo in CONSTRUCTION_ALGOS}
