"""Counts the launches and copies of a training step and of a search, on a mock GPU.

MOCK .venv/bin/python -m benchmarks.gpu.launches [--cases CASE ...] [--op-by-op]

MOCK is a launcher that replaces NVIDIA's libraries, and gives Python the module `gpu_counts`.
"""

import argparse
import logging
import time
from collections.abc import Callable
from unittest import mock

import numpy as np
from gpu_counts import Counts, counting

from benchmarks.gpu.cases import CASES, LIBRISPEECH_DIMS, Case, adamw
from config import librispeech
from recipe.models.networks import search_net
from recipe.returnn import Network
from recipe.returnn.backend import Model
from recipe.returnn.backend.devices import on_device
from recipe.returnn.backend.feed import own_capacity
from recipe.returnn.backend.stepping.device_loop import DeviceLoop
from recipe.returnn.run.evaluate import Padded
from recipe.returnn.run.train.optimization.compiled_steps import CompiledSteps
from recipe.returnn.run.train.optimization.steps import Steps

SUBSAMPLING = 4


def counted(step: Callable[[], object]) -> Counts:
    for _ in range(2):  # The first call compiles, and the second records the CUDA graphs.
        step()
    with counting() as counts:
        step()
    return counts


def launches(counts: Counts) -> int:
    return counts.kernels + counts.cublas + counts.cudnn + counts.graphs


def count_training(name: str, case: Case, compile: bool) -> None:
    """A whole step: the batch's way to the device, the gradients, the update, and reading the scores."""
    started, model = time.process_time(), Model(case.network(), precision="tf32", compile=compile)
    steps, batch = (CompiledSteps if compile else Steps)(model, adamw(model)), case.batch(model.network)

    def step() -> None:
        feed = on_device(steps.feed(batch))
        steps.train(Padded(feed, own_capacity(model.network.inputs, batch, feed)) if compile else feed, **rate)

    rate = {"step": 3000, "learning_rate": 1e-3}
    counts = counted(step)
    print(
        f"{name}, {'compiled' if compile else 'op by op'}: {launches(counts)} launches, of which {counts.graphs} are"
        f" CUDA graphs with {counts.graph_nodes} nodes; {counts.to_host} copies to the host, {counts.to_device} to the"
        f" device; {counts.peak_bytes / 2**30:.2f} GiB; {time.process_time() - started:.0f} CPU seconds in all"
    )


def count_search(sequences: int = 8, labels: tuple[int, int] = (20, 60)) -> None:
    """On the mock no hypothesis ends, so a search takes a step for each frame. Two lengths give the cost of one."""
    net = search_net(librispeech.MODEL, *LIBRISPEECH_DIMS, beam_size=12, lm=librispeech.LM)
    # Lengths that the mock computes are junk. So only the scores are fetched, and the loop's lengths are its limits.
    scores = {"class": "choice_get_beam_scores", "from": "output", "is_output_layer": True}
    model = Model(Network({**net.net_dict, "scores": scores}, net.extern_data, search=True))
    all_steps = DeviceLoop._all_steps

    def to_the_limits(loop: DeviceLoop, state: tuple, shapes: tuple) -> tuple:
        index, _, *rest = all_steps(loop, state, shapes)
        return index, loop.limit, *rest

    def search(steps: int) -> Counts:
        data = np.zeros((sequences, SUBSAMPLING * steps, LIBRISPEECH_DIMS[0].size), np.float32)
        return counted(lambda: model.search({"data": (data, np.full(sequences, data.shape[1]))}, ["scores"]))

    with mock.patch.object(DeviceLoop, "_all_steps", to_the_limits):
        short, long = map(search, labels)

    def per_label(count: Callable[[Counts], int]) -> float:
        return (count(long) - count(short)) / (labels[1] - labels[0])

    transfers = per_label(lambda counts: counts.to_host + counts.to_device)
    print(f"search, for each label: {transfers:.1f} transfers and {per_label(launches):.0f} launches")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", nargs="+", choices=[*CASES, "search"], default=[*CASES, "search"])
    parser.add_argument("--op-by-op", action="store_true", help="train without XLA")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    for chosen in arguments.cases:
        if chosen == "search":
            count_search()
        else:
            count_training(chosen, CASES[chosen], not arguments.op_by_op)
