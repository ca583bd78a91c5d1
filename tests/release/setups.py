"""Setup folders for the tests and for `record.py`."""

import gzip
import os
import pickle
import pickletools
import shutil
import struct
import subprocess
import sys
import wave
from pathlib import Path

HERE = Path(__file__).resolve().parent
ARCHIVE = HERE / "stored.tar.xz"
PLACEHOLDER = "/SETUP"  # stands for the setup's own path in the archive

# For each file in ids/, the command that lists it and ASR_CORPUS.
LISTINGS = {
    **{name: (["list_jobs.py", name], "") for name in ("asr", "an4", "attention", "compare", "librispeech", "tagger")},
    "asr-on-an4": (["list_jobs.py", "asr"], "an4"),
    "asr-on-librispeech": (["list_jobs.py", "asr"], "librispeech-100"),
    "asr-on-a-folder": (["list_jobs.py", "asr"], "tones"),
    "others": (["list_jobs.py", "others", "--attributes"], ""),
    "networks": (["list_network_hashes.py"], ""),
}

PERIODS = {"low": 80, "middle": 20, "high": 8}  # in samples
SENTENCES = ["low high", "middle low high", "high middle", "low middle high", "middle high low", "high low"]


class Setup:
    """A copy of `setup/` with a corpus of tones. `commands` is the bin folder of a virtual environment."""

    def __init__(self, path, commands=None):
        self.path, self.commands = Path(path).resolve(), commands or Path(sys.executable).parent
        shutil.copytree(HERE / "setup", self.path, ignore=shutil.ignore_patterns("__pycache__"))
        write_tones(self.path / "tones")

    def __truediv__(self, name):
        return self.path / name

    def run(self, command, *arguments, status=0, **variables):
        """Runs `python`, `boulder` or `sis` in the setup, and gives its standard output."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("ASR_", "SIS_"))}
        own = {"SIS_MANAGER": "embedded", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
        call = [self.commands / command, *arguments]
        done = subprocess.run(
            call, cwd=self.path, env=inherited | own | variables, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == status, f"{call} ended with {done.returncode}:\n{done.stdout}{done.stderr}"
        return done.stdout

    def listing(self, name):
        arguments, corpus = LISTINGS[name]
        self.run("python", *arguments, **({"ASR_CORPUS": corpus} if corpus else {}))
        return (self / "listing.txt").read_text(encoding="utf-8")


def write_tones(folder):
    """Each word is a square wave. Whole numbers throughout, so the files are the same on every machine."""
    folder.mkdir()
    for split, count, loudness in (("train", 12, 8000), ("dev", 2, 8300), ("test", 3, 8600)):
        rows = ["audio\ttext\tspeaker"]
        for index in range(count):
            text, level, samples = SENTENCES[index % len(SENTENCES)], loudness + 100 * (index // 6), []
            for period in map(PERIODS.get, text.split()):
                samples += [level if t % period < period // 2 else -level for t in range(2400)] + [0] * 800
            with wave.open(str(folder / f"{split}{index}.wav"), "wb") as file:
                file.setparams((1, 2, 16000, 0, "NONE", ""))
                file.writeframes(struct.pack(f"<{len(samples)}h", *samples))
            rows.append(f"{split}{index}.wav\t{text}\t{split}-speaker")
        (folder / f"{split}.tsv").write_text("\n".join(rows) + "\n")


def replace_everywhere(folder, old, new):
    """Replaces text in the links, text files and pickled jobs below a folder."""
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            if path.is_symlink():
                target = os.readlink(path).replace(old, new)
                path.unlink()
                path.symlink_to(target)
            elif path.name == "job.save":
                path.write_bytes(gzip.compress(_replace_in_pickle(gzip.decompress(path.read_bytes()), old, new), 0))
            elif path.is_file() and old.encode() in (content := path.read_bytes()) and b"\0" not in content:
                path.write_bytes(content.replace(old.encode(), new.encode()))


def _replace_in_pickle(data, old, new):
    """Opcode by opcode, so that the pickle still names the release's classes. Frames are optional, and are dropped."""
    opcodes = list(pickletools.genops(data))
    ends = [start for _, _, start in opcodes[1:]] + [len(data)]
    parts = []
    for (opcode, value, start), end in zip(opcodes, ends, strict=True):
        if "BINUNICODE" in opcode.name and old in value:
            text = value.replace(old, new).encode()
            parts.append(pickle.BINUNICODE + struct.pack("<I", len(text)) + text)
        elif opcode.name != "FRAME":
            parts.append(data[start:end])
    return b"".join(parts)
