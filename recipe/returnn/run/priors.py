"""The task "compute_priors": the mean of a layer's posteriors over the frames of the training data."""

import logging

import numpy as np

from recipe.base.errors import NetworkError
from recipe.base.files import write_text
from recipe.returnn.backend import Model
from recipe.returnn.run.config.options import Config, PriorsOptions
from recipe.returnn.run.loader import Loader

log = logging.getLogger(__name__)


def compute_priors(config: Config[PriorsOptions], model: Model) -> None:
    """Writes the natural logarithm of each label's prior on a line."""
    options, layer = config.options, config.options.forward_output_layer
    output = config.network.layer_type(layer)
    labels = output.sparse_dim or output.feature
    if labels is None or labels.size is None or len(output.dims) != (2 if output.sparse_dim else 3) or not output.time:
        raise NetworkError(f"priors come from sequences of posteriors or labels, not from {output}", layer)

    sums, frames = np.zeros(labels.size), 0
    with Loader(config, "train", config.network.required_inputs([layer])) as loader:
        for indices, batch in loader.batches(loader.epoch_plan(1), dict):
            with loader.computing(indices):
                result = model.forward(batch, [layer], capacity=loader.capacity(batch))[layer]
            assert result.lengths is not None
            values = result.values[np.arange(result.values.shape[1]) < result.lengths[:, None]]
            sums += np.bincount(values, minlength=labels.size) if output.sparse_dim else values.sum(0, np.float64)
            frames += len(values)
    if not (frames and np.all(sums >= 0) and np.isfinite(sums).all()):
        raise NetworkError("priors need probabilities, but it gives none, negative values or NaN", layer)
    with np.errstate(divide="ignore"):
        write_text(options.output_file, "".join(f"{value:.18e}\n" for value in np.log(sums / frames)))
    log.info("Wrote %s: priors over %d frames, whose sum is %.4f", options.output_file, frames, sums.sum() / frames)
