"""How a task uses the cores of a CPU: each takes a share of the batch, or all work together on each op."""

import logging
import math
import os
import platform
import sys

from recipe.base.forking import usable_cores
from recipe.returnn.graph.coupling import coupling
from recipe.returnn.run.compiling import compiles
from recipe.returnn.run.config.options import Config, DataOptions, TrainOptions
from recipe.returnn.run.runtime import import_tensorflow, would_use_gpu

log = logging.getLogger(__name__)

# Each share has its own gradients, and reads all weights. Beyond this, ops are large enough to split among threads.
_MOST_PARAMETERS_TIMES_CORES = 128_000_000
# oneDNN sets up a kernel for each new shape. That costs small layers more than it gains.
_FEWEST_WEIGHTS_FOR_ONEDNN = 2**19


def choose_kernels(config: Config) -> None:
    """Switches oneDNN on for a network with a large layer. TensorFlow does that only on CPUs with AVX-512 or AMX.

    Like `share_cores`, it takes the first epoch's config. It has no effect once TensorFlow is imported.
    """
    largest = max(map(math.prod, config.network.param_shapes.values()), default=0)
    if largest >= _FEWEST_WEIGHTS_FOR_ONEDNN and platform.machine() == "x86_64" and "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def share_cores(config: Config) -> int:
    """Sets up TensorFlow's threads for the config's task, and returns the number of shares of a batch.

    Call it before TensorFlow computes anything. A training passes its first epoch's config wherever it resumes, since
    the last bits of its results depend on this choice.
    """
    cores = usable_cores()
    if cores == 1 or config.options.cpu_parallelism == "ops" or would_use_gpu(config.options.device):
        return 1
    if reason := _why_not_shared(config, cores):
        log.info("The cores don't share batches, since %s.", reason)
        return 1
    threading = import_tensorflow().config.threading
    try:
        threading.set_intra_op_parallelism_threads(1)
        threading.set_inter_op_parallelism_threads(cores)
    except RuntimeError:
        log.info("The cores don't share batches, since TensorFlow has computed in this process already.")
        return 1
    log.info("Each batch is shared among %d cores", cores)
    return cores


def _why_not_shared(config: Config, cores: int) -> str | None:
    options, network = config.options, config.network
    if compiles(options, on_gpu=False):
        return "compile is set"
    if isinstance(options, TrainOptions) and options.num_replicas > 1:
        return "replicas do"
    if options.cpu_parallelism is None:
        if isinstance(options, DataOptions) and options.max_seqs in range(1, cores):
            return f"max_seqs is {options.max_seqs}"
        if cores * sum(map(math.prod, network.param_shapes.values())) > _MOST_PARAMETERS_TIMES_CORES:
            return f"the network is large enough for {cores} threads in each op"
    if isinstance(options, TrainOptions):
        return coupling(network.training_tensors(), train=True).obstacle
    outputs = [network.tensor(layer) for layer in options.output_layers]
    return coupling(outputs or network.loss_tensors(), train=False).obstacle
