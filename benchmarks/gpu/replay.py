"""Runs Boulder's compiled steps without TensorFlow, checks their results, and times them beside PyTorch.

python -m benchmarks.gpu.replay FOLDER [--repeats N] [--no-torch]

FOLDER is from `benchmarks.gpu.export`. It needs only JAX, and PyTorch for the comparison. Both take a GPU if they
see one. A step is the forward and the backward pass, with the batch on the device.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import jax
import jax.extend
import numpy as np

from benchmarks.gpu.recording import PRECISIONS, drawn_params, sampled, worst_error

BATCH = "classes", "classes_lengths", "data", "data_lengths"


def milliseconds(step: Callable[[], object], repeats: int) -> float:
    """The median time of `step`, after a first call."""
    times = []
    for _ in range(1 + repeats):
        started = time.perf_counter()
        step()
        times.append(1000 * (time.perf_counter() - started))
    return median(times[1:])


def boulder_step(folder: Path, precision: str, recorded: Any) -> Callable[[], list]:
    device, params = jax.devices()[0], drawn_params(json.loads((folder / "params.json").read_text()))
    options = jax.extend.backend.get_compile_options(1, 1)
    program = device.client.compile_and_load((folder / f"{precision}.stablehlo").read_bytes(), [device], options)
    arguments = [jax.device_put(x, device) for x in (*params.values(), *(recorded[key] for key in BATCH))]
    return lambda: jax.block_until_ready(program.execute(arguments))


def torch_step(name: str, precision: str, recorded: Any) -> Callable[[], float]:
    import torch

    from benchmarks.comparison.torch_models import MODELS

    device = "cuda" if torch.cuda.is_available() else "cpu"
    # As in Boulder, "float32" means that nothing is rounded to TF32.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision != "float32"
    model = MODELS[name]().to(device)
    labels, num_labels, data, frames = (torch.from_numpy(recorded[key]) for key in BATCH)
    data, labels = data.to(device), labels.long().to(device)

    def step() -> float:
        model.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bfloat16"):
            loss = model.loss(data, frames, labels, num_labels)
        loss.backward()
        return loss.item()  # This waits for the device.

    return step


def main(arguments: argparse.Namespace) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs GPU memory too.
    folders, wrong = sorted(path.parent for path in arguments.folder.glob("*/recorded.npz")), []
    if not folders:
        sys.exit(f"{arguments.folder} has no step. Write some with benchmarks.gpu.export.")
    print(f"On {jax.devices()[0].device_kind}. The errors are relative, and the gradients' is the worst parameter's.")
    print(
        "| Model | Precision | Error of the loss | Of the gradients | Boulder, ms | PyTorch, ms |\n|---|---|"
        + "--:|" * 4
    )
    for folder in folders:
        recorded = np.load(folder / "recorded.npz")
        for precision in arguments.precisions:
            loss, *gradients = (step := boulder_step(folder, precision, recorded))()
            errors = abs(float(loss) / recorded["loss"] - 1), worst_error(sampled(gradients), recorded["gradients"])
            steps = [step, *([] if arguments.no_torch else [torch_step(folder.name, precision, recorded)])]
            times = [f"{milliseconds(each, arguments.repeats):.1f}" for each in steps]
            print("|", " | ".join([folder.name, precision, *(f"{error:.1e}" for error in errors), *times]), "|")
            if not np.all(np.array(errors) <= PRECISIONS[precision]):
                wrong.append(f"{folder.name} in {precision}")
    if wrong:
        sys.exit(f"The results differ from Boulder's: {', '.join(wrong)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=list(PRECISIONS))
    parser.add_argument("--repeats", type=int, choices=range(1, 1000), default=10, metavar="N")
    parser.add_argument("--no-torch", action="store_true", help="leave PyTorch out")
    main(parser.parse_args())
