"""The CPU seconds that loading an experiment takes: config/librispeech.py, and a sweep over its learning rate.

    .venv/bin/python benchmarks/loading.py

Each measurement is a fresh process in an empty setup folder. No job runs, and nothing is downloaded.
An untimed first run compiles the modules to bytecode, as installing them does.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def measure(num_points: int) -> dict[str, float]:
    """Loads the experiment, and then a training and a search for `num_points` other learning rates."""
    from config import librispeech
    from recipe import asr
    from recipe.workflow.embedded.loader import load_config

    imported = time.process_time()
    load_config("config.librispeech.py")  # as the manager does
    loaded = time.process_time()
    corpus = asr.get_corpus("librispeech-100")
    data = asr.prepare(corpus, frontend=asr.LogMel(80), tokenizer=asr.Bpe(1000), speeds=[0.9, 1.0, 1.1])
    lm = asr.train_lm("librispeech/lm", librispeech.LM, data, librispeech.LM_TRAINING)
    for point in range(1, num_points + 1):
        training = replace(librispeech.TRAINING, learning_rate=point * 1e-4)
        system = asr.train(f"sweep/{point}", librispeech.MODEL, data, training)
        asr.recognize(system, data, asr.BeamSearch(12, lm=lm, scales=librispeech.SCALES))
    return {
        "start and imports": imported,
        "the experiment": loaded - imported,
        "whole process": loaded,
        "each further point of a sweep": (time.process_time() - loaded) / num_points,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--points", type=int, default=4, help="the further points of the sweep")
    parser.add_argument("--repeats", type=int, default=3, help="the fastest of these counts")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        print(json.dumps(measure(arguments.points)))
        return
    command = [sys.executable, __file__, "--child", f"--points={arguments.points}"]
    with tempfile.TemporaryDirectory() as folder:
        settings = {"ASR_CORPUS": "", "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{folder}/bytecode"}
        environment = os.environ | settings | {"PYTHONPATH": str(ROOT)}
        subprocess.check_output([*command, "--points=1"], cwd=folder, env=environment)
        outputs = [subprocess.check_output(command, cwd=folder, env=environment) for _ in range(arguments.repeats)]
    runs = [json.loads(output.splitlines()[-1]) for output in outputs]
    for name in runs[0]:
        print(f"{name:32}{min(run[name] for run in runs):6.2f} s")


if __name__ == "__main__":
    main()
