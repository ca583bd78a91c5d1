"""How far word times lie from known ones, for the aligners of config/hybrid.py and for exported models.

    ASR_CORPUS=an4 .venv/bin/python benchmarks/word_times.py output/hybrid/model output/an4/seed0/model

Run it in the setup folder, after config/hybrid.py. The one-word utterances of the dev and test sets are cut to their
speech by its energy, and joined in fours with pauses of their own background noise. So each word's times are known.
"""

import argparse
import difflib
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile

sys.path.insert(0, str(Path(__file__).parents[1]))

from config import hybrid
from recipe import asr
from recipe.speech.audio.reading import read_utterance
from recipe.speech.manifest import Utterance, read_manifest, write_manifest
from recipe.speech.scoring.ctm import TimedWord, read_word_times
from recipe.workflow import input_path, tk

FOLDER, OUTPUT = Path("work/word-times").absolute(), Path("output/word-times")
RATE, FRAME, ROUNDS, WORDS = 16000, 80, 6, 4
ABOVE_NOISE_DB, BELOW_PEAK_DB, LONGEST_CLOSURE = 12, 35, 0.15
PAUSES = 0.1, 0.5


def py() -> None:
    """The experiment that gives the corpus's manifests and, once there is joined speech, aligns that."""
    corpus = asr.get_corpus(os.environ.get("ASR_CORPUS") or "an4")
    for split in ("dev", "test"):
        tk.register_output(f"word-times/{split}.jsonl", getattr(corpus, split))
    if (manifest := FOLDER / "manifest.jsonl").exists():
        joined = replace(corpus, test=input_path(manifest))
        for name, system in zip(("flat-start", "blstm"), hybrid.train(corpus), strict=True):
            alignment = asr.align(system, joined, splits=["test"], name=f"word-times/{name}")
            tk.register_output(f"word-times/{name}/times.jsonl", alignment.word_times["test"])


def speech_and_noise(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The loud stretch around a recording's peak, and its quietest 0.1 s."""
    frames = np.diff(samples, prepend=samples[0])[: len(samples) // FRAME * FRAME].reshape(-1, FRAME)
    power = (frames**2).mean(1) + 1e-12
    level, slow = 10 * np.log10(np.convolve(power, np.ones(3) / 3, "same")), np.convolve(power, np.ones(20), "valid")
    loud = np.flatnonzero(level > max(np.percentile(level, 10) + ABOVE_NOISE_DB, level.max() - BELOW_PEAK_DB))
    stretches = np.split(loud, np.flatnonzero(np.diff(loud) > LONGEST_CLOSURE * RATE / FRAME) + 1)
    word = max(stretches, key=lambda stretch: power[stretch].sum())
    return samples[word[0] * FRAME : (word[-1] + 1) * FRAME], samples[slow.argmin() * FRAME :][: 20 * FRAME]


def joined_words(recordings: list[Utterance]) -> Iterator[tuple[Utterance, list[TimedWord]]]:
    """Writes the audio of the joined utterances, and gives each with its words' times."""
    generator = np.random.default_rng(0)
    cut = [(each.text, *speech_and_noise(np.concatenate([*read_utterance(each, RATE)]))) for each in recordings]
    order = np.concatenate([generator.permutation(len(cut)) for _ in range(ROUNDS)])
    for number, picks in enumerate(np.array_split(order, len(order) // WORDS)):
        samples, words = np.empty(0), []
        for word, speech, noise in (cut[pick] for pick in picks):
            before, after = (round(generator.uniform(*PAUSES) * RATE / 2) for _ in range(2))
            background = np.pad(noise, (0, max(before, after)), "reflect")
            start = len(samples) + before
            words.append(TimedWord(word, start / RATE, (start + len(speech)) / RATE))
            samples = np.concatenate([samples, background[:before], speech, background[:after]])
        soundfile.write(audio := FOLDER / f"{number}.wav", samples, RATE)
        text = " ".join(word.word for word in words)
        yield Utterance(str(number), audio=audio, text=text, duration=len(samples) / RATE), words


def report(name: str, known: dict[str, list[TimedWord]], found: dict[str, list[TimedWord]]) -> None:
    """Prints the errors of the words that were recognised correctly."""
    errors = []
    for tag, words in known.items():
        others = found.get(tag, [])
        matcher = difflib.SequenceMatcher(None, [word.word for word in words], [word.word for word in others])
        for first, second, count in matcher.get_matching_blocks():
            pairs = zip(words[first : first + count], others[second : second + count], strict=True)
            errors += [(other.start - word.start, other.end - word.end) for word, other in pairs]
    signed = 1000 * np.array(errors).reshape(-1, 2)
    cells = (*np.median(signed, 0), np.median(abs(signed)), abs(signed).mean(), 100 * (abs(signed) <= 50).mean())
    print(name, f"{len(errors)} of {sum(map(len, known.values()))}", *(f"{cell:.0f}" for cell in cells), sep=" | ")


def run_manager() -> None:
    subprocess.run([Path(__file__).resolve().parents[1] / "sis", "manager", __file__], check=True, stdout=sys.stderr)


def main() -> None:
    from recipe.speech.inference import Transcriber

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path, help="folders for `boulder transcribe`")
    models = parser.parse_args().models
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / "manifest.jsonl").unlink(missing_ok=True)
    run_manager()
    utterances = [each for split in ("dev", "test") for each in read_manifest(OUTPUT / f"{split}.jsonl")]
    if len(recordings := [each for each in utterances if len(each.text.split()) == 1]) < WORDS:
        sys.exit(f"The dev and test sets need at least {WORDS} utterances of one word.")
    joined = dict(joined_words(recordings))
    write_manifest(FOLDER / "manifest.jsonl", joined)
    run_manager()

    known = {utterance.id: words for utterance, words in joined.items()}
    print(f"{len(recordings)} recordings in {len(joined)} utterances. Errors are in ms, and positive if too late.")
    print("system | words | median at start | median at end | median size | mean size | % within 50 ms")
    for name in ("flat-start", "blstm"):
        report(f"alignment, {name}", known, read_word_times(OUTPUT / name / "times.jsonl"))
    for model in models:
        transcriber = Transcriber(model)
        found = {each.id: list(transcriber.transcribe(each.audio, word_times=True).words or ()) for each in joined}
        report(str(model), known, found)


if __name__ == "__main__":
    main()
