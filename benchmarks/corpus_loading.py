"""The CPU time of `asr.get_corpus` on a corpus of LibriSpeech's size, each time in a new process.

.venv/bin/python benchmarks/corpus_loading.py [--utterances 281000] [FORMAT ...]

Each audio file has a few bytes, so the first load, which reads all audio, is far shorter than with real speech.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

FORMATS = ("table", "librispeech", "kaldi")
WORDS_PER_UTTERANCE = 33
UTTERANCES_PER_CHAPTER = 50
RUNS = 3

LOAD = """
import resource, sys, time
from recipe.asr.corpus import get_corpus
start = time.process_time()
get_corpus("corpus", train=f"{sys.argv[1]}/train{sys.argv[2]}", test=f"{sys.argv[1]}/test{sys.argv[2]}")
print(time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def write_corpus(folder: Path, split: str, numbers: range) -> None:
    """One set of audio files, listed in each format. Kaldi's wav.scp decodes them with flac, as its recipe does."""
    generator = random.Random(split)
    words = ["".join(generator.choices("ETAOINSHRDLU", k=generator.randint(2, 7))) for _ in range(5000)]
    lists: dict[Path, list[str]] = defaultdict(list)
    lists[folder / f"table/{split}.tsv"].append("audio\ttext\tspeaker")
    for number in numbers:
        speaker, chapter = number // (2 * UTTERANCES_PER_CHAPTER), number // UTTERANCES_PER_CHAPTER
        name, text = f"{speaker}-{chapter}-{number}", " ".join(generator.choices(words, k=WORDS_PER_UTTERANCE))
        audio = folder / f"librispeech/{split}/{speaker}/{chapter}/{name}.flac"
        audio.parent.mkdir(parents=True, exist_ok=True)
        audio.write_text(name)
        lists[audio.with_name(f"{speaker}-{chapter}.trans.txt")].append(f"{name} {text}")
        lists[folder / f"table/{split}.tsv"].append(f"../{audio.relative_to(folder)}\t{text}\t{speaker}")
        for file, value in {"wav.scp": f"flac -c -d -s {audio} |", "text": text, "utt2spk": speaker}.items():
            lists[folder / f"kaldi/{split}/{file}"].append(f"{name} {value}")
    for path, lines in lists.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(lines) + "\n")


def load(setup: Path, form: str) -> tuple[float, float]:
    """CPU seconds, and the peak memory in MiB."""
    command = [sys.executable, "-c", LOAD, form, ".tsv" if form == "table" else ""]
    seconds, memory = map(float, subprocess.check_output(command, cwd=setup).split())
    return seconds, memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", metavar="FORMAT", help=", ".join(FORMATS))
    parser.add_argument("--utterances", type=int, default=281_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        setup, count = Path(folder), arguments.utterances
        write_corpus(setup / "corpus", "train", range(count))
        write_corpus(setup / "corpus", "test", range(2 * count, 2 * count + count // 100))
        time.sleep(2.5)  # The digests of files that have only just been written are not cached.
        for form in arguments.formats or FORMATS:
            (first, _), *later = (load(setup, form) for _ in range(1 + RUNS))
            seconds, memory = sorted(later)[RUNS // 2]
            print(f"{form}: first load {first:.1f} s, later loads {seconds:.1f} s (median), {memory:.0f} MiB")


if __name__ == "__main__":
    main()
