"""From a search's config and the files that it names to an exported model. It needs no TensorFlow."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from recipe.base.errors import BoulderError
from recipe.base.files import atomic_path, write_text
from recipe.returnn.checkpoints.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from recipe.returnn.data.vocabulary import load_vocabulary
from recipe.returnn.graph.core import ancestors
from recipe.returnn.network import Network
from recipe.returnn.run.config.options import Config
from recipe.returnn.run.weights import config_of_checkpoint, trained_params
from recipe.speech.frontends.log_mel import LogMel
from recipe.speech.inference.alignment import subsampling
from recipe.speech.inference.folder import DESCRIPTION, FORMAT, SEARCH_KEYS, VERSION, WEIGHTS, check_fit, search_config
from recipe.speech.inference.values import to_json


class NotExportable(BoulderError):
    """The model searches well, but a folder of data can't hold it."""


def export_model(
    folder: Path, config: Config, *, features: LogMel, max_seconds: float, training: Mapping[str, Any]
) -> None:
    """`training` has the keys of the training's config, whose network is the second place to look for CTC."""
    config = config_of_checkpoint(config)
    options, params = config.options, trained_params(config)
    assert options.load is not None
    if options.context_window:
        raise NotExportable("context_window is set, which only a dataset applies")
    keys = _without_vocab({key: getattr(options, key) for key in SEARCH_KEYS})
    target = config.network.layer_target(options.search_output_layer) or options.target
    if (vocab := options.extern_data.get(target, {}).get("vocab")) is None:
        raise NotExportable(f"extern_data[{target!r}] has no vocab")
    vocabulary = load_vocabulary(vocab)
    try:
        search = to_json(keys)
        check_fit(search_config(keys), features, vocabulary, params)
    except BoulderError as error:
        raise NotExportable(str(error)) from None

    stored = read_checkpoint(options.load, optimizer=False).params | params
    trained = [_without_vocab({key: training.get(key, keys[key]) for key in keys})] if "network" in training else []
    for candidate in (keys, *trained):
        try:
            aligning = candidate if candidate is keys and config.decodes_ctc else _with_ctc_output(candidate, target)
            aligner = search_config(aligning)
            check_fit(aligner, features, vocabulary, stored)
            subsampling(aligner)
            times = {"why_no_times": "", "ctc": to_json(aligning)}
        except BoulderError as error:
            times = {"why_no_times": str(error), "ctc": None}
        else:
            params |= {name: stored[name] for name in aligner.network.params}
            break

    write_checkpoint(folder / WEIGHTS, Checkpoint(params=params))
    description = {"format": FORMAT, "version": VERSION, "features": asdict(features), "max_seconds": max_seconds}
    description |= {"vocabulary": _copy_vocabulary(vocab, folder), "search": search, **times}
    write_text(folder / DESCRIPTION, json.dumps(description, indent=1) + "\n")


def _without_vocab(keys: Mapping[str, Any]) -> dict[str, Any]:
    inputs = keys["extern_data"].items()
    return {**keys, "extern_data": {key: {k: v for k, v in entry.items() if k != "vocab"} for key, entry in inputs}}


def _with_ctc_output(keys: Mapping[str, Any], target: str) -> dict[str, Any]:
    """Of several CTC losses on the target, the one with the most layers below it."""
    network = Network(keys["network"], keys["extern_data"], keys["target"], keys["behavior_version"])
    layers = [name for name, loss in network.losses.items() if loss.kind == "ctc"]
    if not (layers := [name for name in layers if network.layer_target(name) == target]):
        raise BoulderError(f"the network has no layer with the loss 'ctc' on {target!r}")
    return {**keys, "search_output_layer": max(layers, key=lambda name: len(ancestors([network.tensor(name)])))}


def _copy_vocabulary(vocab: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Gives its options, with the names of the copies."""
    options = {key: value for key, value in vocab.items() if not key.endswith("_file")}
    for key, source in vocab.items():
        if key.endswith("_file") and source is not None:
            # The ending says how to read it.
            options[key] = f"vocabulary-{key.removesuffix('_file')}{''.join(Path(source).suffixes)}"
            with atomic_path(folder / options[key]) as partial:
                shutil.copyfile(source, partial)
    return options
