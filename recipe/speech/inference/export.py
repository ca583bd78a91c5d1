"""From a search's config and the files that it names to an exported model. It needs no TensorFlow."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recipe.base.errors import BoulderError
from recipe.returnn.checkpoints.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from recipe.returnn.data.vocabulary import load_vocabulary
from recipe.returnn.graph.core import ancestors
from recipe.returnn.identity.writing.json_form import to_json
from recipe.returnn.network import Network
from recipe.returnn.run.config.options import Config
from recipe.returnn.run.weights import config_of_checkpoint, trained_params
from recipe.speech.frontends.known import KnownFrontend
from recipe.speech.frontends.pretrained import MAX_WHISPER_SECONDS, WhisperMel
from recipe.speech.inference.description import FORMAT, reads_frames, write_description
from recipe.speech.inference.folder import SEARCH_KEYS, WEIGHTS, check_fit, search_config, subsampling


class NotExportable(BoulderError):
    """The search is valid but can't be exported, for example because its network has Python code."""


def export_model(
    folder: Path,
    config: Config,
    *,
    features: KnownFrontend,
    max_seconds: float,
    training: Mapping[str, Any],
    decoder: Mapping[str, Any] | None = None,
) -> None:
    """Writes the model that a search's config loads to `folder`, or raises `NotExportable`.

    Args:
        folder: An empty folder.
        config: The search's config.
        features: The front end that made the search's features.
        max_seconds: The default length above which `Transcriber` cuts a recording.
        training: The training's config keys. Word times come from its network if the search's has no CTC output.
        decoder: The options of what is done with the search's output. They may give the model's `vocabulary`.
    """
    config = config_of_checkpoint(config)
    options, params = config.options, trained_params(config)
    assert options.load is not None
    if options.context_window:
        raise NotExportable("context_window is set, which only a dataset applies")
    keys = _without_vocab({key: getattr(options, key) for key in SEARCH_KEYS})
    target = config.network.layer_target(options.search_output_layer) or options.target
    decoder = dict(decoder or {})
    if (vocab := decoder.pop("vocabulary", options.extern_data.get(target, {}).get("vocab"))) is None:
        raise NotExportable(f"extern_data[{target!r}] has no vocab")
    vocabulary = load_vocabulary(vocab)
    try:
        search = to_json(keys)
        check_fit(search_config(keys), features, vocabulary, params, decoder)
    except BoulderError as error:
        raise NotExportable(str(error)) from None

    stored = read_checkpoint(options.load, optimizer=False).params | params
    trained = [_without_vocab({key: training.get(key, keys[key]) for key in keys})] if "network" in training else []
    for candidate in [keys] if reads_frames(decoder) else [keys, *trained]:
        try:
            is_ready = candidate is keys and (config.decodes_ctc or reads_frames(decoder))
            aligning = candidate if is_ready else _with_ctc_output(candidate, target)
            aligner = search_config(aligning)
            check_fit(aligner, features, vocabulary, stored, decoder)
            subsampling(aligner)
            times = {"why_no_times": "", "ctc": to_json(aligning)}
        except BoulderError as error:
            times = {"why_no_times": str(error), "ctc": None}
        else:
            params |= {name: stored[name] for name in aligner.network.params}
            break

    write_checkpoint(folder / WEIGHTS, Checkpoint(params=params))
    max_seconds = MAX_WHISPER_SECONDS if isinstance(features, WhisperMel) else max_seconds
    write_description(
        folder,
        FORMAT,
        features=features,
        max_seconds=max_seconds,
        vocabulary=vocab,
        decoder=decoder,
        network={"search": search, **times},
    )


def _without_vocab(keys: Mapping[str, Any]) -> dict[str, Any]:
    inputs = keys["extern_data"].items()
    return {**keys, "extern_data": {key: {k: v for k, v in entry.items() if k != "vocab"} for key, entry in inputs}}


def _with_ctc_output(keys: Mapping[str, Any], target: str) -> dict[str, Any]:
    """The keys, with the CTC layer on `target` as the search's output. Of several such layers, the deepest."""
    network = Network(keys["network"], keys["extern_data"], keys["target"], keys["behavior_version"])
    layers = [name for name, loss in network.losses.items() if loss.kind == "ctc"]
    if not (layers := [name for name in layers if network.layer_target(name) == target]):
        raise BoulderError(f"the network has no layer with the loss 'ctc' on {target!r}")
    return {**keys, "search_output_layer": max(layers, key=lambda name: len(ancestors([network.tensor(name)])))}
