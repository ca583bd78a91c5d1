"""The task "forward": a layer's output for each sequence, written to HDF in corpus order."""

import logging
import os
from collections.abc import Sequence

import numpy as np

from recipe.base.errors import BoulderError, NetworkError
from recipe.returnn.backend import Model
from recipe.returnn.backend.model import Result
from recipe.returnn.data.hdf import HDFWriter
from recipe.returnn.run.config.options import Config, EvalOptions, ForwardOptions
from recipe.returnn.run.loader import Loader

log = logging.getLogger(__name__)


def forward(config: Config[ForwardOptions], model: Model) -> None:
    """Writes `output_file`, and the files of `hdf_dump` layers."""
    write_dumps(config, model, "forward_data")
    _write_layer(config, model, "forward_data", config.options.forward_output_layer, config.options.output_file)


def write_dumps(config: Config[ForwardOptions | EvalOptions], model: Model, name: str) -> None:
    """Writes the files that the network's `hdf_dump` layers ask for, from the dataset `name`."""
    for dump in config.network.dumps:
        if callable(dump.filename):
            path = dump.filename(dataset_name=name)
        else:
            path = dump.filename.replace("{dataset_name}", name) if dump.per_dataset else dump.filename
        _write_layer(config, model, name, dump.layer, path, dump.extra)


def _write_layer(
    config: Config[ForwardOptions | EvalOptions],
    model: Model,
    name: str,
    layer: str,
    path: str,
    extra: Sequence[str] = (),
) -> None:
    options = config.options
    if os.path.exists(path) and not options.forward_override_hdf_output:
        raise BoulderError(f"{path}: exists already, and forward_override_hdf_output is False")
    layers = [layer, *(f"{layer}/{key}" for key in extra)]
    types = dict(zip(layers, map(config.network.layer_type, layers), strict=True))
    for each, output in types.items():
        vectors = 0 if output.sparse_dim is not None else 1
        if len(output.batch_dims) != 1 or len(output.dynamic_dims) > 1 or len(output.static_dims) > vectors:
            raise NetworkError(f"an HDF file holds sequences of vectors or labels, not {output}", each)
    output = types[layer]
    dim = output.sparse_dim or output.feature
    sparse = output.sparse_dim is not None
    size = 1 if dim is None or dim.size is None else dim.size

    with (
        Loader(config, name, config.network.required_inputs(layers)) as loader,
        HDFWriter(path, size, sparse) as writer,
    ):
        plan = loader.plan(np.arange(len(loader.dataset)), options.forward_batch_size)
        for indices, batch in loader.batches(plan, dict):
            with loader.computing(indices, key="forward_batch_size" if options.forward_batch_size else "batch_size"):
                results = model.forward(batch, layers, capacity=loader.capacity(batch))
            for row, index in enumerate(indices):
                values, *others = (_frames(results[each], row) for each in layers)
                values = np.reshape(values, (-1,) if sparse else (-1, size))
                writer.add(loader.dataset.tags[index], values, dict(zip(extra, others, strict=True)))
    log.info("Wrote %s", path)


def _frames(result: Result, row: int) -> np.ndarray:
    """One sequence's values. Without a time axis they are a single frame."""
    return result.values[row : row + 1] if result.lengths is None else result.values[row][: result.lengths[row]]
