"""An exported model: a folder of data, which docs/transcribing.md describes. Opening it runs no code from it."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recipe.base.errors import BoulderError, DataError, NetworkError
from recipe.base.files import FilePath, read_text
from recipe.returnn.checkpoints.checkpoint import read_checkpoint
from recipe.returnn.data.vocabulary import Vocabulary, load_vocabulary
from recipe.returnn.graph.core import ancestors
from recipe.returnn.graph.ops.loops import Loop
from recipe.returnn.graph.ops.pointwise import Opaque
from recipe.returnn.run.config.check import check_config
from recipe.returnn.run.config.options import Config
from recipe.speech.frontends.log_mel import LogMel
from recipe.speech.inference.values import from_json

FORMAT = "boulder-model"
VERSION = 1
DESCRIPTION, WEIGHTS, REFUSAL = "model.json", "weights.h5", "NOT_EXPORTED.txt"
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
class ExportedModel:
    """`ctc` is a search whose layer is a CTC output. Where it is None, `why_no_times` has the reason."""

    folder: Path
    features: LogMel
    max_seconds: float
    vocabulary: Vocabulary
    search: Config
    ctc: Config | None
    why_no_times: str
    params: dict[str, np.ndarray]


def read_model(folder: FilePath) -> ExportedModel:
    """Reads and checks all of it, without TensorFlow."""
    folder = Path(folder)
    stored = _read_description(folder)
    params = read_checkpoint(folder / WEIGHTS, optimizer=False).params
    try:
        model = ExportedModel(
            folder=folder,
            features=LogMel(**stored["features"]),
            max_seconds=checked_max_seconds(stored["max_seconds"]),
            vocabulary=load_vocabulary(_located(stored["vocabulary"], folder)),
            search=search_config(from_json(stored["search"])),
            ctc=None if stored["ctc"] is None else search_config(from_json(stored["ctc"])),
            why_no_times=stored["why_no_times"],
            params=params,
        )
        for config in filter(None, (model.search, model.ctc)):
            check_fit(config, model.features, model.vocabulary, params)
    except DataError:
        raise
    except BoulderError as error:
        raise DataError(f"{folder / DESCRIPTION}: {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise DataError(f"{folder / DESCRIPTION}: is damaged ({type(error).__name__}: {error})") from None
    return model


def checked_max_seconds(seconds: Any) -> float:
    if not (isinstance(seconds, int | float) and 1 <= seconds < math.inf):
        raise BoulderError(f"max_seconds must be a number from 1, not {seconds!r}")
    return seconds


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


def check_fit(config: Config, features: LogMel, vocabulary: Vocabulary, params: Mapping[str, Any]) -> None:
    """Raises unless the search goes from these features to these labels, with these parameters."""
    network, layer = config.network, config.options.search_output_layer
    inputs = [network.inputs[key] for key in network.required_inputs([layer])]
    if [[dim.size for dim in each.dims] for each in inputs] != [[None, None, features.num_mel_bins]]:
        raise NetworkError(f"it must read one input, with {features.num_mel_bins} features a frame", layer)
    output = network.layer_type(layer)
    labels = output.feature if config.decodes_ctc else output.sparse_dim
    if labels is None or labels.size != vocabulary.size + config.decodes_ctc or len(output.dynamic_dims) != 1:
        raise NetworkError(f"it gives {output}, which doesn't fit a vocabulary of {vocabulary.size} labels", layer)
    for name, shape in network.param_shapes.items():
        if name not in params or params[name].shape != shape:
            raise NetworkError(f"the weights have no parameter {name!r} of the shape {list(shape)}")


def _read_description(folder: Path) -> dict[str, Any]:
    path = folder / DESCRIPTION
    if not path.is_file():
        if (folder / REFUSAL).is_file():
            raise DataError(f"{folder}: the model could not be exported: {read_text(folder / REFUSAL).strip()}")
        raise DataError(f"{folder}: has no {DESCRIPTION}. Give an exported model, such as output/asr/model.")
    try:
        stored = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path}: is not JSON: {error}") from None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise DataError(f"{path}: is not the description of an exported model")
    if stored.get("version") != VERSION:
        raise DataError(f"{path}: has format version {stored.get('version')!r}; this Boulder reads version {VERSION}")
    return stored


def _located(vocabulary: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Its files are always those in the folder."""
    files = {key: str(folder / Path(name).name) for key, name in vocabulary.items() if key.endswith("_file")}
    return {**vocabulary, **files}
