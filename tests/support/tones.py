"""A tiny corpus of tones."""

import random
import struct
import wave

PERIODS = {"low": 64, "middle": 20, "high": 6}  # in samples


def write_corpus(folder, margin=0):
    """Each word is a square wave. Whole numbers throughout, so the files are the same on every machine.

    `margin` is the number of silent samples before and after the words.
    """
    rng = random.Random(0)
    folder.mkdir(parents=True)
    for split, count in {"train": 24, "dev": 4, "test": 4}.items():
        rows = ["audio\ttext"]
        for index in range(count):
            words = sorted(PERIODS, key=lambda _: rng.random())[: 2 + index % 2]
            samples = [0] * margin
            for word in words:
                samples += [8000 if t % PERIODS[word] < PERIODS[word] // 2 else -8000 for t in range(3200)] + [0] * 800
            samples += [0] * margin
            with wave.open(str(folder / f"{split}{index}.wav"), "wb") as file:
                file.setparams((1, 2, 16000, 0, "NONE", ""))
                file.writeframes(struct.pack(f"<{len(samples)}h", *(s + int(400 * rng.random()) for s in samples)))
            rows.append(f"{split}{index}.wav\t{' '.join(words)}")
        (folder / f"{split}.tsv").write_text("\n".join(rows) + "\n")
