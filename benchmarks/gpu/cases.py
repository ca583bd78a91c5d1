"""The two models whose steps are counted and replayed, and their batches."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.comparison.nets import BEHAVIOR_VERSION, NETS
from config import librispeech
from recipe.models.networks import training_net
from recipe.returnn import Network, nn
from recipe.returnn.backend import Model
from recipe.returnn.data.batching import Batch
from recipe.returnn.run.config.optimization import OptimizerOptions
from recipe.returnn.run.train.optimization.optimizer import Optimizer

LIBRISPEECH_DIMS = nn.FeatureDim("features", 80), nn.FeatureDim("labels", 1000)


@dataclass(frozen=True)
class Case:
    """A network, and the padded shape of its batch."""

    network: Callable[[], Network]
    sequences: int
    frames: int
    labels: int

    def batch(self, network: Network) -> Batch:
        """Random inputs, whose lengths go down to four fifths of the padded ones."""
        random, shares = np.random.RandomState(0), np.linspace(1, 0.8, self.sequences)
        features, classes = network.inputs["data"].static_dims[0], network.inputs["classes"].sparse_dim
        data = random.standard_normal((self.sequences, self.frames, features.size)).astype(np.float32)
        labels = random.randint(1, classes.size, (self.sequences, self.labels), np.int32)
        return {"data": (data, np.int32(shares * self.frames)), "classes": (labels, np.int32(shares * self.labels))}


def _conformer_ctc() -> Network:
    net = NETS["conformer_ctc"]
    return Network(net.layers, net.extern_data, behavior_version=BEHAVIOR_VERSION)


CASES = {
    "conformer_ctc": Case(_conformer_ctc, 16, 250, 25),
    "librispeech": Case(lambda: training_net(librispeech.MODEL, *LIBRISPEECH_DIMS).network(), 20, 1500, 72),
}


def adamw(model: Model) -> Optimizer:
    """The optimiser of `asr.Training`, with its clipping."""
    options = OptimizerOptions(optimizer={"class": "adamw", "weight_decay": 0.01}, gradient_clip_global_norm=5)
    trainable = {name: variable for name, variable in model.variables.items() if variable.trainable}
    return Optimizer(trainable, options.update_rule, options)
