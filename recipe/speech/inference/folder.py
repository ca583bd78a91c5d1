"""An exported model: a folder of data, which docs/transcribing.md describes. Opening it runs no code from it."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recipe.base.errors import BoulderError, DataError, NetworkError
from recipe.base.files import FilePath, read_text, sha256_of, write_text
from recipe.base.options import parse_options
from recipe.returnn.checkpoints.checkpoint import read_checkpoint
from recipe.returnn.data.vocabulary import Vocabulary, load_vocabulary
from recipe.returnn.graph.core import ancestors
from recipe.returnn.graph.ops.loops import Loop
from recipe.returnn.graph.ops.pointwise import Opaque
from recipe.returnn.identity.writing.json_form import from_json
from recipe.returnn.run.config.check import check_config
from recipe.returnn.run.config.options import Config
from recipe.speech.decoding.hotwords import checked_hotwords
from recipe.speech.decoding.options import LexiconOptions
from recipe.speech.frontends.log_mel import LogMel
from recipe.speech.fusion.network import FusionOptions

FORMAT = "boulder-model"
VERSION = 1
# A release that knows no decoder must refuse such a model, and can still read the others.
VERSION_WITH_DECODER = 2
DESCRIPTION, WEIGHTS, REFUSAL = "model.json", "weights.h5", "NOT_EXPORTED.txt"
# Unlike the hidden checksums of `base.files`, this one is copied by `cp folder/* elsewhere`.
CHECKSUMS = "SHA256SUMS"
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
# The options of each kind of decoder.
_DECODERS: dict[str, type] = {"lexicon": LexiconOptions, "fusion": FusionOptions}


@dataclass(frozen=True, kw_only=True)
class ExportedModel:
    """The checked contents of an exported model's folder.

    Args:
        folder: Where it was read from.
        features: The front end.
        max_seconds: The default length above which a recording is cut.
        vocabulary: The labels.
        search: The config of the search that gives the text.
        decoder: The options of what is done with its output outside the engine. Empty if the engine does it all.
        ctc: A config whose output layer is CTC's or an HMM's, for word times. None if the model has no such layer.
        why_no_times: Why `ctc` is None.
        params: The parameters of both networks, by name.
    """

    folder: Path
    features: LogMel
    max_seconds: float
    vocabulary: Vocabulary
    search: Config
    decoder: Mapping[str, Any]
    ctc: Config | None
    why_no_times: str
    params: dict[str, np.ndarray]


def read_model(folder: FilePath) -> ExportedModel:
    """Reads and checks an exported model, without TensorFlow."""
    folder = Path(folder)
    stored = _read_description(folder)
    _verify_checksums(folder)
    params = read_checkpoint(folder / WEIGHTS, optimizer=False).params
    try:
        model = ExportedModel(
            folder=folder,
            features=LogMel(**stored["features"]),
            max_seconds=checked_max_seconds(stored["max_seconds"]),
            vocabulary=load_vocabulary(_located(stored["vocabulary"], folder)),
            search=search_config(from_json(stored["search"])),
            decoder=_checked_decoder(_located(stored.get("decoder", {}), folder)),
            ctc=None if stored["ctc"] is None else search_config(from_json(stored["ctc"])),
            why_no_times=stored["why_no_times"],
            params=params,
        )
        for config in filter(None, (model.search, model.ctc)):
            check_fit(config, model.features, model.vocabulary, params, model.decoder)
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


def check_fit(
    config: Config, features: LogMel, vocabulary: Vocabulary, params: Mapping[str, Any], decoder: Mapping[str, Any]
) -> None:
    """Raises a `NetworkError` unless the search reads these features, gives these labels and has all its parameters."""
    network, layer = config.network, config.options.search_output_layer
    inputs = [network.inputs[key] for key in network.required_inputs([layer])]
    if [[dim.size for dim in each.dims] for each in inputs] != [[None, None, features.num_mel_bins]]:
        raise NetworkError(f"it must read one input, with {features.num_mel_bins} features a frame", layer)
    output = network.layer_type(layer)
    reads_frames = config.decodes_ctc or decoder.get("kind") == "lexicon"
    labels = output.feature if reads_frames else output.sparse_dim
    has_blank = reads_frames and "topology_file" not in decoder
    if labels is None or labels.size != vocabulary.size + has_blank or len(output.dynamic_dims) != 1:
        raise NetworkError(f"it gives {output}, which doesn't fit a vocabulary of {vocabulary.size} labels", layer)
    for name, shape in network.param_shapes.items():
        if name not in params or params[name].shape != shape:
            raise NetworkError(f"the weights have no parameter {name!r} of the shape {list(shape)}")


def write_checksums(folder: Path, names: Iterable[str]) -> None:
    """Lists the SHA-256 of these files of the folder, in the format of `sha256sum`."""
    write_text(folder / CHECKSUMS, "".join(f"{sha256_of(folder / name)}  {name}\n" for name in names))


def _verify_checksums(folder: Path) -> None:
    """A folder without the list passes, as the first release wrote none."""
    listing = folder / CHECKSUMS
    if not listing.exists():
        return
    entries = [re.fullmatch(r"([0-9a-f]{64}) [ *]([^/]+)", line) for line in read_text(listing).splitlines()]
    digests = {entry[2]: entry[1] for entry in entries if entry}
    if len(digests) != len(entries) or DESCRIPTION not in digests:
        raise DataError(f"{listing}: is damaged. Copy it again, or delete it to use the model unchecked.")
    for name, digest in digests.items():
        if not (folder / name).is_file():
            raise DataError(f"{folder / name}: is missing, though {CHECKSUMS} lists it")
        if sha256_of(folder / name) != digest:
            raise DataError(
                f"{folder / name}: is damaged: it has changed since the export. If you edited it, delete {listing}"
            )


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
    if stored.get("version") not in (VERSION, VERSION_WITH_DECODER):
        raise DataError(
            f"{path}: has format version {stored.get('version')!r}; this Boulder reads up to {VERSION_WITH_DECODER}"
        )
    return stored


def _checked_decoder(options: dict[str, Any]) -> dict[str, Any]:
    if options:
        if options["kind"] not in _DECODERS:
            raise BoulderError(f"has a decoder of the kind {options['kind']!r}, which this Boulder lacks")
        parse_options(_DECODERS[options["kind"]], options, "decoder")
        checked_hotwords(options.get("hotwords", {}))
    return options


def _located(options: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The options with full paths. Whatever they name, only files in `folder` are read."""
    files = {key: str(folder / Path(name).name) for key, name in options.items() if key.endswith("_file")}
    return {**options, **files}
