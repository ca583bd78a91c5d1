"""sherpa-onnx's side of shipping.py, which runs it in another environment. It imports nothing of Boulder's."""

import json
import sys
import time
from pathlib import Path

import sherpa_onnx
import soundfile


def main(folder: Path, files: list[str]) -> None:
    features = json.loads((folder / "model.json").read_text())["features"]
    recognizer = sherpa_onnx.OfflineRecognizer.from_fire_red_asr_ctc(
        str(folder / "model.onnx"), str(folder / "tokens.txt")
    )
    recognizer.config.feat_config.feature_dim = features["num_mel_bins"]
    recognizer.recognizer = type(recognizer.recognizer)(recognizer.config)
    texts, started = [], time.process_time()
    for file in files:
        samples, rate = soundfile.read(file, dtype="float32")
        (stream := recognizer.create_stream()).accept_waveform(rate, samples)
        recognizer.decode_stream(stream)
        texts.append(" ".join(stream.result.text.split()))
    print(json.dumps({"seconds": time.process_time() - started, "texts": texts}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
