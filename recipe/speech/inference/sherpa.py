"""What lets stock sherpa-onnx run a log-mel CTC model: it takes ours for one of its family FireRedASR CTC."""

from pathlib import Path

import onnx

from recipe.base.files import write_text
from recipe.returnn.data.vocabulary.classes import ByteLevelBpe, Utf8Bytes
from recipe.speech.frontends.log_mel import LogMel
from recipe.speech.fusion.scorer import label_texts
from recipe.speech.inference.description import Description
from recipe.speech.tokenizers.labels import WORD_START

TOKENS = "tokens.txt"
_WINDOW_AND_STEP_MS = (25, 10)


def prepare_for_sherpa(folder: Path, network: onnx.ModelProto, model: Description, subsampling: float) -> None:
    """Adds that family's metadata to `network` and writes `tokens.txt`, if the model is of a kind that it can run."""
    features = model.features
    if not isinstance(features, LogMel) or (features.window_ms, features.step_ms) != _WINDOW_AND_STEP_MS:
        return
    if "topology_file" in model.decoder or isinstance(model.vocabulary, Utf8Bytes | ByteLevelBpe):
        return
    if any(" " in label.strip(" ") for label in model.vocabulary.labels):
        return
    metadata = {
        "model_type": "fire-red-asr-2-ctc",
        "subsampling_factor": str(max(round(subsampling), 1)),
        # The network normalises its input itself.
        "cmvn_mean": ",".join("0" * features.dim),
        "cmvn_inv_stddev": ",".join("1" * features.dim),
    }
    onnx.helper.set_model_props(network, metadata)
    tokens = [text.replace(" ", WORD_START) for text in label_texts(model.vocabulary)]
    write_text(folder / TOKENS, "".join(f"{token} {index}\n" for index, token in enumerate([*tokens, "<blk>"])))
