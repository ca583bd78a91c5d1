"""What needs TensorFlow. It runs in another process, since a child's peak memory starts from its parent's."""

import os
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks.comparison.nets import BEHAVIOR_VERSION, NETS
from recipe.compat.tf_checkpoints import write_variables
from recipe.returnn import Network
from recipe.returnn.checkpoints.checkpoint import Checkpoint, write_checkpoint
from recipe.returnn.run.runtime import prepare_environment, start_tensorflow

END_LABEL_BIAS = "output/rec/output_prob/b"


def start(threads: int) -> None:
    os.environ["OMP_NUM_THREADS"] = str(threads)
    prepare_environment()
    start_tensorflow("cpu")


def write_weights(net: str, folder: Path, *, never_end: bool) -> None:
    """Untrained weights in both engines' formats. The noise makes biases and statistics count."""
    random = np.random.RandomState(0)
    network = Network(NETS[net].layers, NETS[net].extern_data, behavior_version=BEHAVIOR_VERSION)
    params = {
        name: (param.initial_value(0) + random.normal(0, 0.05, param.shape)).astype(np.float32)
        for name, param in network.params.items()
    }
    if never_end:
        params[END_LABEL_BIAS][0] = -1e4
    folder.mkdir()
    write_checkpoint(folder / "weights.h5", Checkpoint(params=params))
    write_variables(folder / "weights.001", params)


def peak_flops(size: int = 2048, repeats: int = 12) -> float:
    """The best rate of a large float32 matrix product."""
    import tensorflow as tf

    matrix, seconds = tf.random.normal([size, size]), []
    for _ in range(repeats):
        started = perf_counter()
        tf.matmul(matrix, matrix)
        seconds.append(perf_counter() - started)
    return 2 * size**3 / min(seconds)
