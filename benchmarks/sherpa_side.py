"""sherpa-onnx's side of shipping.py, which runs it in another environment. It imports nothing of Boulder's."""

import json
import sys
import time
from pathlib import Path

import sherpa_onnx
import soundfile
from sherpa_onnx.lib._sherpa_onnx import OfflineRecognizer


def main(folder: Path, threads: int, files: list[str]) -> None:
    features = json.loads((folder / "model.json").read_text())["features"]
    config = sherpa_onnx.OfflineRecognizerConfig(
        feat_config=sherpa_onnx.FeatureExtractorConfig(features["sample_rate"], features["num_mel_bins"]),
        model_config=sherpa_onnx.OfflineModelConfig(
            fire_red_asr_ctc=sherpa_onnx.OfflineFireRedAsrCtcModelConfig(str(folder / "model.onnx")),
            tokens=str(folder / "tokens.txt"),
            num_threads=threads,
        ),
    )
    recognizer, texts, started = OfflineRecognizer(config), [], time.process_time()
    for file in files:
        samples, rate = soundfile.read(file, dtype="float32")
        (stream := recognizer.create_stream()).accept_waveform(rate, samples)
        recognizer.decode_stream(stream)
        texts.append(" ".join(stream.result.text.split()))
    print(json.dumps({"seconds": time.process_time() - started, "texts": texts}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
