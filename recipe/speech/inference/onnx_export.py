"""From an exported model to one that runs without TensorFlow."""

import logging
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from recipe.base.errors import BoulderError, DataError, NetworkError
from recipe.base.files import FilePath, write_text, writing
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Softmax
from recipe.returnn.onnx import to_onnx
from recipe.speech.frontends import Frontend
from recipe.speech.frontends.log_mel import LOG_ENERGY_FLOOR, MIN_DEVIATION, LogMel
from recipe.speech.fusion.network import NGRAM_SCALES, choices_in
from recipe.speech.inference.description import ONNX_FORMAT, reads_frames, write_description
from recipe.speech.inference.folder import SEARCH_KEYS, ExportedModel, read_model, search_config, subsampling
from recipe.speech.inference.onnx_network import NETWORK
from recipe.speech.inference.runner import ModelRunner, open_model
from recipe.speech.inference.sherpa import prepare_for_sherpa

REQUIREMENTS = "requirements.txt"
MAX_WEIGHT_BYTES = 2 * 10**9  # An ONNX file is one protocol buffer, which holds 2 GiB.
_FEATURE_ENCODER = "encoder.features."  # of wav2vec2
_SAMPLE_SECONDS = (2.13, 0.37, 1.0)
_TOLERANCE = 0.01  # in a probability, and in the score of a search for each frame
_INT8_TOLERANCE = 0.25  # in a frame's total variation distance, on average


def export_onnx(source: FilePath, target: FilePath, *, int8: bool = False) -> str:
    """Writes the folder `target` from the exported model `source`, and returns a sentence on its check.

    The folder appears only once it has given TensorFlow's results on sample input.
    """
    model, target = read_model(source), Path(target)
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise DataError(f"{target}: exists already. Remove it, or name a new folder.")
    decoder, network = _decoder_of(model), _network_of(model)
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
            (folder := Path(scratch, "model")).mkdir()
            prepare_for_sherpa(folder, network, model, subsampling(model.ctc or model.search))
            write_text(folder / REQUIREMENTS, "".join(f"{name}>={_release(name)}\n" for name in _packages(model)))
            onnx.save(network, folder / NETWORK)
            # The convolutions on a waveform have few weights, and values whose range is too wide for int8.
            exact = [node.name for node in network.graph.node if node.name.startswith(_FEATURE_ENCODER)]
            del network
            _describe(folder, model, decoder, is_quantized=False)
            samples = _sample_input(model.features.sample_rate)
            expected, result = _check(folder, model, samples)
            if int8:
                _quantize(folder / NETWORK, exact)
                _describe(folder, model, decoder, is_quantized=True)
                result += _check_quantized(folder, samples, expected)
            folder.replace(target.resolve())
    return result


def _decoder_of(model: ExportedModel) -> Mapping[str, Any]:
    """The decoder that does outside the engine what the model's search does."""
    options = model.search.options
    if reads_frames(model.decoder):
        return model.decoder
    if model.search.decodes_ctc:
        return {"kind": "prefix", "beam_size": options.beam_size if options.beam_size > 1 else None}
    choices = choices_in(options.network)
    loop, name, choice = choices[0] if len(choices) == 1 else (options.search_output_layer, "", {})
    is_fused = not isinstance(sources := choice.get("from", ""), str) and len(sources) > 1
    if choice.get("merge") != "ctc" or is_fused or model.ctc is None:
        raise NetworkError(
            "its search runs a network for each label, as an attention decoder, a transducer or a neural language model"
            " does, and only CTC and hybrid models can be exported. For its CTC output, recognise with CtcSearch.",
            f"{loop}/{name}".rstrip("/"),
        )
    scales = {name: options.network[name]["value"] for name in NGRAM_SCALES if "ngram_file" in model.decoder}
    return {**model.decoder, "kind": "prefix", "beam_size": choice["beam_size"], "scales": scales}


def _network_of(model: ExportedModel) -> onnx.ModelProto:
    if model.ctc is None:
        raise BoulderError(f"{model.folder}: can't be exported: {model.why_no_times}")
    network, options = model.ctc.network, model.ctc.options
    if (size := sum(model.params[name].nbytes for name in network.params)) > MAX_WEIGHT_BYTES:
        raise BoulderError(f"{model.folder}: has {size / 1e9:.1f} GB of weights, and an ONNX file holds at most 2 GB")
    output = network.tensor(options.search_output_layer)
    if not reads_frames(model.decoder):
        output = Softmax(output.dims[-1], log=True)(output if options.ctc_gives_logits else F.safe_log(output))
    return to_onnx(output, model.params, lambda features: _normalized(features, model.features))


def _normalized(x: Tensor, frontend: Frontend) -> Tensor:
    """What `LogMel` does to Kaldi's filterbank energies."""
    if not isinstance(frontend, LogMel):
        return x
    x, time = F.apply("maximum", x, LOG_ENERGY_FLOOR), x.dims[1]
    if frontend.normalization != "none":
        x = F.sub(x, F.reduce("mean", x, time))
    if frontend.normalization == "utterance":
        x = F.div(x, F.apply("maximum", F.apply("sqrt", F.reduce("mean", F.mul(x, x), time)), MIN_DEVIATION))
    return x


def _describe(folder: Path, model: ExportedModel, decoder: Mapping[str, Any], *, is_quantized: bool) -> None:
    write_description(
        folder,
        ONNX_FORMAT,
        features=model.features,
        max_seconds=model.max_seconds,
        vocabulary=model.vocabulary_options,
        decoder=decoder,
        network={"subsampling": subsampling(model.ctc or model.search), "quantized": is_quantized},
        network_files=[NETWORK],
    )


def _packages(model: ExportedModel) -> Iterator[str]:
    """What transcribing with this model may import, also for hotwords and their pronunciations."""
    yield from (
        "defusedxml",
        "kaldi-decoder",
        "kaldifst",
        "numpy",
        "onnxruntime",
        "rich",
        "soundfile",
        "soxr",
        "xxhash",
    )
    if isinstance(model.features, LogMel):
        yield "kaldi-native-fbank"
    if model.vocabulary_options.get("class") == "SentencePieces":
        yield "sentencepiece"


def _release(package: str) -> str:
    return version(package).partition(".")[0]


def _sample_input(rate: int) -> list[np.ndarray]:
    """Sounds of different lengths, whose pitch and loudness vary as those of speech do."""
    random, sounds = np.random.default_rng(0), []
    for seconds in _SAMPLE_SECONDS:
        time = np.arange(round(seconds * rate)) / rate
        phase = 2 * np.pi * np.cumsum(random.uniform(100, 200) * (1 + 0.2 * np.sin(5 * time))) / rate
        voice = sum(np.sin(k * phase) * np.sin(random.uniform(2, 12) * time + k) ** 2 / k for k in range(1, 16))
        sounds.append((0.1 * voice * np.sin(9 * time) ** 2 + random.normal(0, 0.003, len(time))).astype(np.float32))
    return sounds


def _check(folder: Path, model: ExportedModel, samples: Sequence[np.ndarray]) -> tuple[list[np.ndarray], str]:
    """Compares a batch, and one sequence alone, with TensorFlow. Returns its output, and a sentence."""
    assert model.ctc is not None
    onnx.checker.check_model(folder / NETWORK)
    exact = [
        search_config({key: getattr(config.options, key) for key in SEARCH_KEYS} | {"precision": "float32"})
        for config in (model.search, model.ctc)
    ]
    engine, ours = ModelRunner(replace(model, search=exact[0], ctc=exact[1])), ModelRunner(open_model(folder))
    layer, expected, largest = model.ctc.options.search_output_layer, engine.log_probs(samples), 0.0
    for wanted, found in zip(
        [*expected, expected[1]], [*ours.log_probs(samples), *ours.log_probs(samples[1:2])], strict=True
    ):
        if wanted.shape != found.shape:
            raise NetworkError(f"it gives {len(found)} frames in ONNX, but {len(wanted)} in TensorFlow", layer)
        largest = max(largest, float(np.abs(np.exp(wanted) - np.exp(found)).max(initial=0)))
    if largest > _TOLERANCE:
        raise NetworkError(f"its probabilities in ONNX differ from TensorFlow's by up to {largest:.2g}", layer)
    if not reads_frames(model.decoder):
        for score, own, frames in zip(engine.scores(samples), ours.scores(samples), map(len, expected), strict=True):
            if abs(score - own) > _TOLERANCE * max(frames, 1) ** 0.5:
                cause = "its search is not CTC's plain prefix beam search, which is all that an ONNX export has"
                raise NetworkError(cause, model.search.options.search_output_layer)
    return expected, f"On sample input, its probabilities differ from TensorFlow's by at most {largest:.1g}."


def _quantize(path: Path, excluded: list[str]) -> None:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    logging.disable(logging.WARNING)  # It advises a preprocessing that these graphs don't need.
    try:
        # The reduced range keeps CPUs without VNNI from saturating their sums.
        options = {"weight_type": QuantType.QInt8, "per_channel": True, "reduce_range": True}
        quantize_dynamic(
            path, quantized := path.with_name("int8.onnx"), ["MatMul", "LSTM"], nodes_to_exclude=excluded, **options
        )
    finally:
        logging.disable(logging.NOTSET)
    shutil.move(quantized, path)


def _check_quantized(folder: Path, samples: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> str:
    found = np.concatenate(ModelRunner(open_model(folder)).log_probs(samples))
    moved = float(np.abs(np.exp(found) - np.exp(np.concatenate(expected))).sum(axis=1).mean()) / 2
    if moved > _INT8_TOLERANCE:
        raise BoulderError(f"int8 moves {moved:.0%} of this model's probability on sample input. Export it without.")
    return f" With int8, {moved:.1%} of a frame's probability moves on average."
