"""An exported model in ONNX, run by ONNX Runtime."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from recipe.base.errors import BoulderError, DataError, NetworkError
from recipe.base.files import reason
from recipe.base.forking import usable_cores
from recipe.base.options import Positive, check_option
from recipe.returnn.data.batching import padded
from recipe.speech.frontends.log_mel import LogMel
from recipe.speech.inference.description import Description, interpreting, read_description, reads_frames

NETWORK = "model.onnx"
_ONLY_FATAL = 4  # Other errors come as exceptions too.


@dataclass(frozen=True, kw_only=True)
class OnnxModel(Description):
    """An exported model whose network is in `model.onnx`.

    Args:
        subsampling: How many frames of features make one of the network's output.
        is_quantized: Whether its matmuls are in int8.
    """

    subsampling: float
    is_quantized: bool


def read_onnx_model(folder: Path, stored: dict[str, Any]) -> OnnxModel:
    """Checks the folder whose `model.json` holds `stored`."""
    description = read_description(folder, stored)
    with interpreting(folder):
        if not reads_frames(description.decoder):
            raise BoulderError("needs a decoder of the kind 'prefix' or 'lexicon'")
        subsampling = check_option("subsampling", stored["subsampling"], Positive)
        return OnnxModel(**vars(description), subsampling=subsampling, is_quantized=stored["quantized"] is True)


class OnnxNetwork:
    """Computes the log-probabilities for the samples of several utterances at once."""

    why_no_times = None

    def __init__(self, model: OnnxModel, device: str) -> None:
        import onnxruntime

        provider = "CUDAExecutionProvider" if device == "gpu" else "CPUExecutionProvider"
        if provider not in onnxruntime.get_available_providers():
            raise BoulderError("to run an ONNX model on a GPU, install onnxruntime-gpu in place of onnxruntime")
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = _ONLY_FATAL, usable_cores()
        # Between two runs the features and the search need the cores, on which idle threads would otherwise spin.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._model, self.subsampling, path = model, model.subsampling, model.folder / NETWORK
        try:
            self._session = onnxruntime.InferenceSession(path, options, [provider])
        except Exception as error:  # Its exceptions have no base class of their own.
            raise DataError(f"{path}: ONNX Runtime can't load it: {reason(error)}") from None
        self._inputs = [each.name for each in self._session.get_inputs()]
        labels = model.vocabulary.size + ("topology_file" not in model.decoder)
        shapes = [
            [each.shape[2:] for each in ends] for ends in (self._session.get_inputs(), self._session.get_outputs())
        ]
        if shapes != [[[model.features.dim], []], [[labels], []]]:
            raise DataError(f"{path}: doesn't go from {model.features.dim} features to {labels} labels, as it should")
        # The network normalises log-mel features itself, so that other programs can feed it Kaldi's.
        features = model.features
        self._frontend = replace(features, normalization="none") if isinstance(features, LogMel) else features

    def log_probs(self, utterances: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The CTC or HMM output of each utterance, as [frames, labels]."""
        if self._model.is_quantized and len(utterances) > 1:
            # Activations are scaled to int8 by the range of a whole batch, on which a result must not depend.
            return [self.log_probs([samples])[0] for samples in utterances]
        features, lengths = padded([self._frontend.extract(samples) for samples in utterances])
        try:
            values, lengths = self._session.run(
                None, dict(zip(self._inputs, (features, lengths.astype(np.int64)), strict=True))
            )
        except Exception as error:
            raise NetworkError(f"ONNX Runtime failed: {reason(error)}") from None
        return [row[:length] for row, length in zip(values, lengths, strict=True)]
