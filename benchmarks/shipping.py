"""The size, start, speed and WER of exported models, and the same beside sherpa-onnx.

    python benchmarks/shipping.py MANIFEST MODEL ... [--sherpa PYTHON] [--limit N]

MANIFEST lists whole files. PYTHON has sherpa-onnx and soundfile. Run it on one core, as with `taskset -c 0`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

from recipe.returnn.run.search.ctc import greedy_search
from recipe.speech.audio.reading import joined, read_utterance
from recipe.speech.inference import Transcriber
from recipe.speech.inference.runner import ModelRunner, open_model
from recipe.speech.manifest import Utterance, read_manifest
from recipe.speech.scoring.normalizer import Comparison
from recipe.speech.scoring.score import score_texts
from recipe.speech.text import tidy

# Linux's own count of the peak, since `getrusage` would include the parent's.
START = """
import re, sys, time
from recipe.commands import main
main(["transcribe", *sys.argv[1:]])
print(time.process_time(), re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def measure(folder: Path, utterances: list[Utterance], manifest: Path) -> None:
    size = sum(file.stat().st_size for file in folder.iterdir())
    command = [sys.executable, "-c", START, folder, utterances[0].audio]
    start, peak = map(float, subprocess.check_output(command, text=True).splitlines()[-1].split())
    transcriber, files = Transcriber(folder), [each.audio for each in utterances]
    transcriber.transcribe(files[0])
    started = time.process_time()
    texts = [each.text for each in transcriber.transcribe_many(files)]
    speed = sum(each.duration for each in utterances) / (time.process_time() - started)
    with tempfile.TemporaryDirectory() as scratch:
        triples = [(each.id, each.text, text) for each, text in zip(utterances, texts, strict=True)]
        score = score_texts(triples, Path(scratch, "alignments"), Comparison(None, manifest), case_sensitive=False)
    print(
        f"{folder}: {size / 1e6:.1f} MB, first text after {start:.2f} CPU s in {peak * 1024 / 1e6:.0f} MB,"
        f" {speed:.1f} times real time, WER {score.words.error_rate:.2f} %"
    )


def compare_with_sherpa(folder: Path, utterances: list[Utterance], python: str) -> None:
    """Both read the files and decode greedily, one by one."""
    runner, seconds = ModelRunner(open_model(folder)), sum(each.duration for each in utterances)
    started, texts = time.process_time(), []
    for each in utterances:
        (log_probs,) = runner.log_probs([joined(read_utterance(each, runner.model.features.sample_rate))])
        texts.append(tidy(runner.model.vocabulary.decode(greedy_search(log_probs).labels)))
    ours = time.process_time() - started
    command = [python, Path(__file__).with_name("sherpa_side.py"), folder, *(each.audio for each in utterances)]
    theirs = json.loads(subprocess.check_output(command))
    same = sum(a == b for a, b in zip(texts, theirs["texts"], strict=True))
    print(
        f"  greedy: {seconds / ours:.0f} times real time, and sherpa-onnx {seconds / theirs['seconds']:.0f};"
        f" {same} of {len(texts)} texts are the same"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("manifest", type=Path)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--sherpa", metavar="PYTHON")
    parser.add_argument("--limit", type=int, help="take only the first so many utterances")
    arguments = parser.parse_args()
    chosen = list(islice(read_manifest(arguments.manifest), arguments.limit))
    for model in arguments.models:
        measure(model, chosen, arguments.manifest)
        if arguments.sherpa and (model / "tokens.txt").exists():
            compare_with_sherpa(model, chosen, arguments.sherpa)
