"""The peak memory and the time of training steps at real sizes, on the CPU. Each case has a fresh process.

.venv/bin/python benchmarks/real_sizes.py [CASE ...]
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from config import librispeech
from recipe import asr
from recipe.models.networks import MakeRecognizer, training_net
from recipe.returnn import Network, nn
from recipe.returnn.data.batching import Batch

FEATURES = 80
RANDOM = np.random.default_rng(0)


def speech(sequences: int, frames: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    return RANDOM.standard_normal((sequences, frames, features), np.float32), np.full(sequences, frames)


def recognizer(model: MakeRecognizer, labels: int, sequences: int, seconds: int) -> tuple[Network, Batch]:
    """There are three labels a second."""
    network = training_net(model, nn.FeatureDim("features", FEATURES), nn.FeatureDim("labels", labels)).network()
    classes = RANDOM.integers(1, labels, (sequences, 3 * seconds), np.int32), np.full(sequences, 3 * seconds)
    return network, {"data": speech(sequences, 100 * seconds, FEATURES), "classes": classes}


def positional_convolution() -> tuple[Network, Batch]:
    """That of wav2vec2 base, on 4 utterances of 5 s. The layer before it makes the input need a gradient."""
    conv = {"class": "conv", "from": "x", "n_out": 768, "filter_size": [128], "groups": 16, "padding": "same"}
    layers = {"x": {"class": "layer_norm", "from": "data"}, "output": {**conv, "loss": "as_is"}}
    return Network(layers, {"data": {"dim": 768}}), {"data": speech(4, 250, 768)}


CASES = {
    "transducer": (partial(recognizer, partial(asr.ConformerTransducer, num_layers=2, dim=144), 10_000, 8, 35), []),
    "librispeech": (partial(recognizer, librispeech.MODEL, 1000, 12, 15), []),
    "librispeech_recomputed": (partial(recognizer, librispeech.MODEL, 1000, 12, 15), ["encoder.layers.*"]),
    "grouped_convolution": (positional_convolution, []),
}


def measure(name: str) -> None:
    from recipe.returnn.backend import Model

    make, recompute = CASES[name]
    network, batch = make()
    model = Model(network, recompute=recompute)
    # The first call traces. A few frames keep it short.
    model.losses_and_gradients({key: (x[:1, :8], np.minimum(n[:1], 8)) for key, (x, n) in batch.items()})
    started = time.process_time()
    model.losses_and_gradients(batch)
    seconds, peak = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{name}: {seconds:.1f} CPU seconds a step, {peak:.2f} GB for the whole process", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    cases = parser.parse_args().cases or list(CASES)
    if unknown := set(cases) - CASES.keys():
        parser.error(f"there is no case {min(unknown)}")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        list(processes.map(measure, cases))
