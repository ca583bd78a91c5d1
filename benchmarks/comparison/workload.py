"""Random data in one HDF file, and the configs that both engines run on it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from benchmarks.comparison.nets import BEHAVIOR_VERSION, EXTERN_DATA, LABELS, NETS
from recipe.returnn.data.batching import plan_batches
from recipe.returnn.data.hdf import HDFDataset
from recipe.returnn.data.ordering import Ordering


@dataclass(frozen=True)
class Workload:
    """`lengths` has the frames and labels of each sequence, and `batches` the indices of each batch's sequences."""

    net: str
    task: str
    data: Path
    lengths: np.ndarray
    batches: list[np.ndarray]

    def config(self, folder: Path) -> dict[str, Any]:
        data = {"class": "HDFDataset", "files": [str(self.data)]}
        keys_of_task: dict[str, dict[str, Any]] = {
            "train": {"train": data, "model": str(folder / "model"), "num_epochs": 1},
            "eval": {"eval": data, "max_seqs": 1, "eval_output_file": str(folder / "scores")},
            "search": {"search_data": data, "search_do_eval": False, "search_output_file": str(folder / "found")},
        }
        vocab = {"class": "Vocabulary", "vocab_file": str(self.data.with_suffix(".vocab")), "unknown_label": None}
        return {
            "use_tensorflow": True,
            "device": "cpu",
            "behavior_version": BEHAVIOR_VERSION,
            "task": self.task,
            "network": NETS[self.net].layers,
            "extern_data": NETS[self.net].extern_data | {"classes": {**EXTERN_DATA["classes"], "vocab": vocab}},
            "search_output_layer": "decision",
            "batch_size": NETS[self.net].inputs.batch_size,
            "cache_size": "0",  # RETURNN fills its cache in a thread, and can read labels before they are there
            "optimizer": {"class": "adam"},
            "learning_rate": 1e-3,
            "log_verbosity": 5,  # a line for each batch
            **keys_of_task[self.task],
        }


def make_workload(net: str, task: str, num_sequences: int, folder: Path) -> Workload:
    """The file is in the order in which the engines read it, so that they form the same batches."""
    inputs, random = NETS[net].inputs, np.random.RandomState(0)
    frames = random.randint(inputs.shortest, inputs.longest + 1, num_sequences)
    ordering = Ordering(seq_ordering="laplace:.100" if task == "train" else "sorted_reverse")
    frames = frames[ordering.indices(frames, epoch=1)]
    lengths = np.stack([frames, frames // inputs.frames_per_label], axis=1)
    labels = random.randint(1, LABELS, lengths[:, 1].sum())
    labels[np.cumsum(lengths[:, 1]) - 1] = 0
    path = folder / f"{net}-{task}.hdf"
    with h5py.File(path, "w") as file:
        file["inputs"] = random.standard_normal((frames.sum(), inputs.features)).astype(np.float32)
        file["targets/data/classes"] = labels.astype(np.int32)
        file["seqLengths"] = lengths.astype(np.int32)
        file["seqTags"] = [f"seq-{index}".encode() for index in range(num_sequences)]
        file["targets/labels/classes"] = [str(label).encode() for label in range(LABELS)]
        file.create_group("targets/size").attrs["classes"] = (LABELS, 1)
        file.attrs.update(inputPattSize=inputs.features, numSeqs=num_sequences)
    path.with_suffix(".vocab").write_text(repr({str(label): label for label in range(LABELS)}))
    with HDFDataset([path]) as dataset:
        batches = plan_batches(dataset, np.arange(num_sequences), frames={"data": inputs.batch_size})
    return Workload(net, task, path, lengths, batches)
