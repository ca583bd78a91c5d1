"""An exported model for the engine: a folder of data, which docs/shipping.md describes. Opening it runs no code."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recipe.base.errors import DataError, NetworkError
from recipe.base.files import FilePath
from recipe.returnn.checkpoints.checkpoint import read_checkpoint
from recipe.returnn.data.vocabulary import Vocabulary
from recipe.returnn.graph.core import ancestors
from recipe.returnn.graph.ops.loops import Loop
from recipe.returnn.graph.ops.pointwise import Opaque
from recipe.returnn.identity.writing.json_form import from_json
from recipe.returnn.run.config.check import check_config
from recipe.returnn.run.config.options import Config
from recipe.speech.frontends import Frontend
from recipe.speech.inference.description import (
    FORMAT,
    Description,
    interpreting,
    read_description,
    read_json,
    reads_frames,
)

WEIGHTS = "weights.h5"
# The config keys that decide the best hypothesis.
SEARCH_KEYS = (
    "behavior_version",
    "beam_size",
    "optimize_move_layers_out",
    "precision",
    "search_output_layer",
    "target",
    "extern_data",
    "network",
)


@dataclass(frozen=True, kw_only=True)
class ExportedModel(Description):
    """An exported model with its net dicts and weights.

    Args:
        search: The config of the search that gives the text.
        ctc: A config whose output layer is CTC's or an HMM's, for word times. None if the model has no such layer.
        why_no_times: Why `ctc` is None.
        params: The parameters of both networks, by name.
    """

    search: Config
    ctc: Config | None
    why_no_times: str
    params: dict[str, np.ndarray]


def read_model(folder: FilePath) -> ExportedModel:
    """Reads and checks an exported model, without TensorFlow."""
    stored = read_json(folder := Path(folder))
    if stored["format"] != FORMAT:
        raise DataError(f"{folder}: is in ONNX already. Give the model that it was exported from.")
    description = read_description(folder, stored)
    params = read_checkpoint(folder / WEIGHTS, optimizer=False).params
    with interpreting(folder):
        model = ExportedModel(
            **vars(description),
            search=search_config(from_json(stored["search"])),
            ctc=None if stored["ctc"] is None else search_config(from_json(stored["ctc"])),
            why_no_times=stored["why_no_times"],
            params=params,
        )
        for config in filter(None, (model.search, model.ctc)):
            check_fit(config, model.features, model.vocabulary, params, model.decoder)
    return model


def search_config(keys: Mapping[str, Any]) -> Config:
    """The checked search for those of `keys` that are `SEARCH_KEYS`. A network that would run code is refused."""
    config = check_config({"task": "search", **{key: keys[key] for key in SEARCH_KEYS if key in keys}})
    output = config.network.tensor(config.options.search_output_layer)
    nodes = ancestors(filter(None, (output, config.network.scores(output))))
    while nodes:
        node = nodes.pop()
        if isinstance(node.op, Opaque):
            raise NetworkError("it runs code of its own, and an export holds only data", node.layer)
        if isinstance(node.op, Loop):
            nodes += node.op.body
    return config


def check_fit(
    config: Config, features: Frontend, vocabulary: Vocabulary, params: Mapping[str, Any], decoder: Mapping[str, Any]
) -> None:
    """Raises a `NetworkError` unless the search reads these features, gives these labels and has all its parameters."""
    network, layer = config.network, config.options.search_output_layer
    inputs = [network.inputs[key] for key in network.required_inputs([layer])]
    if [[dim.size for dim in each.dims] for each in inputs] != [[None, None, features.dim]]:
        raise NetworkError(f"it must read one input, with {features.dim} features a frame", layer)
    output = network.layer_type(layer)
    gives_frames = config.decodes_ctc or reads_frames(decoder)
    labels = output.feature if gives_frames else output.sparse_dim
    has_blank = gives_frames and "topology_file" not in decoder
    if labels is None or labels.size != vocabulary.size + has_blank or len(output.dynamic_dims) != 1:
        raise NetworkError(f"it gives {output}, which doesn't fit a vocabulary of {vocabulary.size} labels", layer)
    for name, shape in network.param_shapes.items():
        if name not in params or params[name].shape != shape:
            raise NetworkError(f"the weights have no parameter {name!r} of the shape {list(shape)}")


def subsampling(config: Config) -> float:
    """The subsampling factor: how many feature frames make one frame of the search's output layer."""
    network, layer = config.network, config.options.search_output_layer
    (key,) = network.required_inputs([layer])
    time, frames = network.inputs[key].time, network.layer_type(layer).time
    assert time is not None and frames is not None
    size, long = frames.expression.resolved(), 10**9
    if set(size.symbols()) != set(time.expression.symbols()):
        cause = f"its length, {frames}, doesn't follow from the input's length, so its frames have no fixed duration"
        raise NetworkError(cause, layer)
    return round(long / size.evaluate(lambda _: long), 4)
