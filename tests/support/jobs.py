"""Running a job's tasks without a manager, and small corpora to run them on."""

from pathlib import Path

import numpy as np
import soundfile

from recipe.speech.manifest import Utterance, write_manifest
from recipe.workflow import gs, input_path
from recipe.workflow.embedded import job as embedded_job
from recipe.workflow.embedded.toolkit import targets


def enter_setup(monkeypatch, folder):
    """As if a new process had started in `folder`."""
    monkeypatch.setattr(gs, "BASE_DIR", str(folder))
    monkeypatch.setattr(embedded_job, "_jobs_by_id", {})
    monkeypatch.setattr(targets, "outputs", {})
    monkeypatch.setattr(targets, "callbacks", [])


def run(job):
    Path(job._sis_file(gs.JOB_OUTPUT)).mkdir(parents=True, exist_ok=True)
    for task in job.tasks():
        for task_id in task.task_ids():
            for arguments in task.calls(task_id):
                getattr(job, task.name())(*arguments)
    return job


def write_tone(path, *, hertz=1000, seconds=0.2, rate=16000, channels=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    tone = 0.3 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)
    soundfile.write(path, np.tile(tone[:, None], channels), rate)
    return path


def write_tsv_corpus(folder):
    """Six training utterances of three speakers, and one to test."""
    for index in range(7):
        write_tone(folder / f"{index}.wav", hertz=300 + 100 * index)
    rows = "".join(f"{index}.wav\tsay {'ab'[index % 2]}\ts{index // 2}\n" for index in range(6))
    (folder / "train.tsv").write_text("audio\ttext\tspeaker\n" + rows)
    (folder / "test.tsv").write_text("audio\ttext\n6.wav\tsay z\n")
    return folder


def write_an4_corpus(folder):
    (folder / "etc").mkdir(parents=True)
    for split, names in {"train": ["ann/a1", "ann/a2", "bob/b1"], "test": ["cy/c1"]}.items():
        for name in names:
            write_tone(folder / "wav" / split / f"{name}.wav")
        (folder / f"etc/an4_{split}.fileids").write_text("".join(f"{split}/{name}\n" for name in names))
        lines = [f"<s> GO {name[-1]} </s> ({name[-2:]})\n" for name in names]
        (folder / f"etc/an4_{split}.transcription").write_text("".join(lines))
    return folder


def write_librispeech(folder, counts):
    """Subsets with these numbers of utterances, each a tone that its transcript names."""
    for speaker, (subset, count) in enumerate(counts.items(), start=100):
        chapter = folder / subset / str(speaker) / "7"
        lines = []
        for index in range(count):
            name, (word, hertz) = f"{speaker}-7-{index:04}", [("LOW", 300), ("HIGH", 3000)][index % 2]
            write_tone(chapter / f"{name}.flac", hertz=hertz, seconds=0.4)
            lines.append(f"{name} {word} TONE\n")
        (chapter / f"{speaker}-7.trans.txt").write_text("".join(lines))
    return folder


def text_manifest(path, texts):
    """A job input with these transcripts by id, and no audio behind them."""
    write_manifest(path, [Utterance(tag, audio=path, text=text, duration=1) for tag, text in texts.items()])
    return input_path(path)
