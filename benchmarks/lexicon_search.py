"""The lexicon search against flashlight's, on the same CTC outputs, lexicon and trigram.

.venv/bin/python benchmarks/lexicon_search.py MODEL CORPUS --flashlight PYTHON

Run it where an experiment has searched CORPUS and exported MODEL, such as output/an4/seed0/model. PYTHON needs NumPy
and flashlight-text. Each search gets its own best scales on dev. docs/decoding.md has the figures.
"""

import argparse
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.flashlight_search import Result, timed
from recipe import asr
from recipe.speech.audio.reading import read_utterance
from recipe.speech.decoding.options import Scales
from recipe.speech.decoding.search import GraphSearch
from recipe.speech.decoding.topologies import Ctc
from recipe.speech.inference.folder import read_model
from recipe.speech.inference.runner import ModelRunner
from recipe.speech.lexicons.spelling import spell_by_labels
from recipe.speech.manifest import read_manifest
from recipe.speech.ngrams import write_arpa
from recipe.speech.ngrams.kneser_ney import estimate
from recipe.speech.ngrams.sentences import read_words
from recipe.speech.scoring.score import score_texts
from recipe.speech.tokenizers.labels import write_transcripts

# Pairs of `lm_scale` and `word_bonus`.
GRID = list(product([0.25, 0.5, 0.75, 1.0], [0.0, 1.0, 2.0, 3.0]))
# Boulder's beam is a margin of score. Flashlight's is a number of hypotheses and one of tokens. The last ones tune.
BEAMS = {"Boulder": [2, 4, 8, 16], "flashlight": [(2, 2), (4, 4), (8, 8), (16, 16), (50, 50)]}


class Split(NamedTuple):
    references: list[str]
    log_probs: list[np.ndarray]
    seconds: float


# From the network's outputs and a list of (beam, lm_scale, word_bonus) to the result of each.
Search = Callable[[Sequence[np.ndarray], Sequence[tuple]], list[Result]]


def forward(runner: ModelRunner, manifest: str) -> Split:
    utterances, rate = list(read_manifest(manifest)), runner.model.features.sample_rate
    outputs = [runner.log_probs([np.concatenate(list(read_utterance(each, rate)))])[0] for each in utterances]
    return Split([each.text for each in utterances], outputs, sum(each.duration for each in utterances))


def searches(runner: ModelRunner, manifest: str, python: str, folder: Path) -> dict[str, Search]:
    write_transcripts(text := folder / "text", read_manifest(manifest))
    write_arpa(ngram := estimate(text, 3), folder / "lm.arpa")
    topology, lexicon = Ctc(runner.model.vocabulary), spell_by_labels(read_words(text), runner.model.vocabulary)

    def boulder(outputs: Sequence[np.ndarray], settings: Sequence[tuple]) -> list[Result]:
        beams = {beam for beam, _, _ in settings}
        graphs = {
            beam: GraphSearch(topology, lexicon, ngram, hotwords={}, beam=beam, max_active=7000) for beam in beams
        }

        def run(beam: float, lm_scale: float, word_bonus: float) -> Result:
            scales = Scales(lm_scale=lm_scale, word_bonus=word_bonus)
            return timed(lambda output: " ".join(graphs[beam].search(output, scales)[0].words), outputs)

        return [run(*setting) for setting in settings]

    def flashlight(outputs: Sequence[np.ndarray], settings: Sequence[tuple]) -> list[Result]:
        spellings = {word: [topology.units[unit] for unit in each.units] for word, each in lexicon.entries()}
        task = str(folder / "lm.arpa"), spellings, topology.pause, [each.tolist() for each in outputs], settings
        command = [python, str(Path(__file__).with_name("flashlight_search.py"))]
        return pickle.loads(
            subprocess.run(command, input=pickle.dumps(task), stdout=subprocess.PIPE, check=True).stdout
        )

    return {"Boulder": boulder, "flashlight": flashlight}


def error_rate(split: Split, texts: Sequence[str], folder: Path) -> float:
    triples = (("", *pair) for pair in zip(split.references, texts, strict=True))
    return score_texts(triples, folder / "alignments", case_sensitive=False).words.error_rate


def main(arguments: argparse.Namespace, folder: Path) -> None:
    runner, corpus = ModelRunner(read_model(arguments.model)), asr.get_corpus(arguments.corpus)
    splits = {
        name: forward(runner, getattr(corpus, name).get_path()) for name in dict.fromkeys(["dev", arguments.split])
    }
    rows = []
    for name, search in searches(runner, corpus.train.get_path(), arguments.flashlight, folder).items():
        tried = search(splits["dev"].log_probs, [(BEAMS[name][-1], *scales) for scales in GRID])
        best = GRID[np.argmin([error_rate(splits["dev"], texts, folder) for texts, _ in tried])]
        results = [search(each.log_probs, [(beam, *best) for beam in BEAMS[name]]) for each in splits.values()]
        for beam, *found in zip(BEAMS[name], *results, strict=True):
            rates = [error_rate(split, texts, folder) for split, (texts, _) in zip(splits.values(), found, strict=True)]
            cost = 1000 * sum(seconds for _, seconds in found) / sum(each.seconds for each in splits.values())
            rows.append([name, str(best), str(beam), *(f"{rate:.2f}" for rate in rates), f"{cost:.3f}"])
    header = ["Search", "Scales", "Beam", *(f"{name} WER %" for name in splits), "CPU ms a second"]
    print("\n".join("".join(cell.ljust(16) for cell in row) for row in [header, *rows]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("corpus", metavar="CORPUS")
    parser.add_argument("--flashlight", metavar="PYTHON", required=True)
    parser.add_argument("--split", choices=["dev", "test"], default="test", help="dev leaves the test set out")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
