"""The CPU time and memory for a large n-gram model: to estimate it, to read it, and to make its decoding graph.

.venv/bin/python benchmarks/ngrams.py [--words N] [--graph]

The text is drawn from 50,000 random words by Zipf's law. The default gives a trigram of 10 million n-grams.
"""

import argparse
import multiprocessing
import resource
import string
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from recipe.returnn.data.vocabulary import load_vocabulary
from recipe.speech.decoding.options import Scales
from recipe.speech.decoding.search import GraphSearch
from recipe.speech.decoding.topologies import Ctc
from recipe.speech.lexicons.spelling import spell_by_letters
from recipe.speech.ngrams import read_arpa, write_arpa
from recipe.speech.ngrams.arpa import read_arpa_words
from recipe.speech.ngrams.kneser_ney import estimate

VOCABULARY, SENTENCE = 50_000, 20


def write_text(path: Path, count: int) -> None:
    random = np.random.default_rng(0)
    letters = list(string.ascii_uppercase)
    words = np.array(["".join(random.choice(letters, random.integers(3, 10))) for _ in range(VOCABULARY)], object)
    weights = 1 / np.arange(1, VOCABULARY + 1)
    sentences = random.choice(words, (count // SENTENCE, SENTENCE), p=weights / weights.sum())
    path.write_text("".join(" ".join(sentence) + "\n" for sentence in sentences))


def estimate_and_write(folder: Path) -> None:
    write_arpa(estimate(folder / "text", 3), folder / "lm.arpa")


def read(folder: Path) -> None:
    count = sum(len(table.keys) for table in read_arpa(folder / "lm.arpa").tables)
    print(f"{count:,} n-grams in {(folder / 'lm.arpa').stat().st_size / 1e6:.0f} MB")


def read_and_make_graph(folder: Path) -> None:
    labels = [" ", *string.ascii_uppercase]
    topology = Ctc(load_vocabulary({"class": "CharacterTargets", "labels": labels, "unknown_label": None}))
    lexicon, ngram = spell_by_letters(read_arpa_words(folder / "lm.arpa")), read_arpa(folder / "lm.arpa")
    search = GraphSearch(topology, lexicon, ngram, hotwords={}, beam=16, max_active=7000)
    search.search(np.zeros((1, len(labels) + 1), np.float32), Scales())


def measure(work: Callable[[Path], None], folder: Path) -> None:
    started = time.process_time()
    work(folder)
    seconds, peak = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{work.__name__.replace('_', ' ')}: {seconds:.1f} CPU seconds, {peak:.0f} MiB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--words", type=int, default=7_500_000, metavar="N", help="the length of the text")
    parser.add_argument("--graph", action="store_true", help="make the decoding graph too")
    arguments = parser.parse_args()
    # Each step has a fresh process, so that its peak memory is its own.
    processes = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as scratch, processes:
        processes.submit(write_text, Path(scratch, "text"), arguments.words).result()
        for step in (estimate_and_write, read, *([read_and_make_graph] if arguments.graph else [])):
            processes.submit(measure, step, Path(scratch)).result()
