"""Writes the compiled steps as StableHLO, with the loss and gradients that Boulder computes op by op.

.venv/bin/python -m benchmarks.gpu.export FOLDER [--cases CASE ...] [--sequences N]

`benchmarks.gpu.replay` runs that folder. It is a few megabytes, since the weights are drawn again from a seed.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf

from benchmarks.gpu.cases import CASES, Case, adamw
from benchmarks.gpu.recording import PRECISIONS, drawn_params, sampled
from recipe.returnn.backend import Model, devices
from recipe.returnn.backend.feed import own_capacity
from recipe.returnn.data.batching import Batch
from recipe.returnn.run.train.optimization.compiled_steps import StepParts


def stablehlo(model: Model, batch: Batch) -> bytes:
    """The training's own compiled gradients. It takes the parameters and then the batch, each sorted by name."""
    parts, feed = StepParts(model, adamw(model)), model.feed(batch, batch)

    def whole_batch() -> tuple:
        """Made within the trace, these are constants. Made outside, they would be further arguments."""
        return tf.constant(0, tf.int64), tf.constant(0), tf.constant(1.0), {}

    with mock.patch.object(devices, "on_gpu", lambda: True):  # so that loops are unrolled as they are for a GPU
        step, _ = parts.gradients.traced(model, feed, own_capacity(model.network.inputs, batch, batch), *whole_batch())

    @tf.function(jit_compile=True, autograph=False)
    def run(params: dict[str, tf.Tensor], feed: dict) -> tuple[tf.Tensor, list[tf.Tensor]]:
        results = parts.vector.unpack(step(params, feed, tf.constant(feed["data"][1].shape[0]), *whole_batch())[0])
        return results["objective"], tf.nest.flatten(results["gradients"])

    arguments = tf.nest.map_structure(tf.convert_to_tensor, (model.get_params(), feed))
    return run.experimental_get_compiler_ir(*arguments)(stage="stablehlo_serialized")


def export(case: Case, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    network = case.network()
    model, batch = Model(network), case.batch(network)
    # Constant initial values, such as a norm's scale, stay the mean. With zeros alone, most gradients would be zero.
    specs = {
        name: {"shape": values.shape, "mean": float(values.mean()), "deviation": max(float(values.std()), 0.02)}
        for name, values in sorted(model.get_params().items())
    }
    model.set_params(drawn_params(specs))
    losses, gradients = model.losses_and_gradients(batch)
    loss = sum(network.losses[name].scale * value for name, value in losses.items())
    (folder / "params.json").write_text(json.dumps(specs))
    arrays = {
        f"{key}{part}": values for key in batch for part, values in zip(("", "_lengths"), batch[key], strict=True)
    }
    np.savez(folder / "recorded.npz", **arrays, loss=loss, gradients=sampled(tf.nest.flatten(gradients)))
    for precision in PRECISIONS:
        (folder / f"{precision}.stablehlo").write_bytes(stablehlo(Model(network, precision=precision), batch))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--sequences", type=int, choices=range(1, 1000), metavar="N", help="fewer, to suit a CPU")
    arguments = parser.parse_args()
    for name in arguments.cases:
        export(replace(CASES[name], sequences=arguments.sequences or CASES[name].sequences), arguments.folder / name)
