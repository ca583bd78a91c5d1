"""Small corpora in the formats that labs have."""

import gzip
import io
import itertools
import struct
import zipfile
from pathlib import Path

import numpy as np
import soundfile

from recipe.returnn.data.options import parse_dataset

TEXTS = ["LOW LOWER", "NEWEST", "WIDEST LOW", "LOWEST NEW WIDE", "NEW", "WE SOW", "SLOW WEST", "WIDER", "NO", "LOW"]
MERGES = ["E S", "ES T</w>", "L O", "LO W", "N E", "NE W", "W I", "WI D", "LO W</w>", "E R</w>", "NEW EST</w>"]
LETTERS = sorted(set("".join(TEXTS)) - {" "})
PIECES = ["</s>", "UNK", "LOW", "LOW@@", "EST", "NEW@@", "WID@@", "ER", *LETTERS, *(f"{c}@@" for c in LETTERS)]
CHARACTERS = {"class": "CharacterTargets", "labels": ["@", " ", *LETTERS]}
ALLOPHONES = ["[SILENCE]{#+#}@i@f", "a{#+b}@i", "b{a+#}@f"]


def read_all(options, key="data"):
    """By tag, in corpus order. The lengths that plans go by must be the true ones."""
    with parse_dataset(options).open() as dataset:
        values = [dataset.read(index, key) for index in range(len(dataset))]
        assert dataset.streams[key].lengths[:].tolist() == [len(value) for value in values]
        return dict(zip(dataset.tags, values, strict=True))


def damaged(content, random):
    """`content` cut off, or with a few bytes changed."""
    if random.random() < 0.3:
        return content[: random.integers(len(content))]
    changed = bytearray(content)
    for position in random.integers(len(content), size=random.integers(1, 4)):
        changed[position] = random.choice([0, 1, 127, 255, random.integers(256)])
    return bytes(changed)


def chirp(number=0, rate=16000):
    times = np.arange(int(rate * (0.15 + 0.037 * (number * 7 % 10)))) / rate
    noise = np.random.RandomState(number).normal(0, 0.01, len(times))
    return 0.4 * np.sin(2 * np.pi * (200 + 100 * number + 4000 * times) * times) + noise


def encoded(samples, kind="WAV", rate=16000):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=kind)
    return file.getvalue()


def write_zip(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return str(path)


def write_folder(folder, members):
    for name, content in members.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(content.encode() if isinstance(content, str) else content)
    return str(folder)


def ogg_members(name="train", kind="WAV", count=10):
    entries, members = [], {}
    for number, text in enumerate(TEXTS[:count]):
        file, samples = f"{number}.{kind.lower()}", chirp(number)
        entries.append({"text": text, "file": file, "duration": len(samples) / 16000, "seq_name": f"{name}/{number}"})
        members[f"{name}/{file}"] = encoded(samples, kind)
    return {f"{name}.txt": "[\n" + "".join(f"{entry!r},\n" for entry in entries) + "]\n", **members}


def ogg_zip(path, **options):
    return {"class": "OggZipDataset", "path": path, "audio": {}, "targets": CHARACTERS, **options}


def librispeech(folder, *, use_zip=False, use_ogg=False, **options):
    Path(folder).mkdir(exist_ok=True)
    for subset, speakers in {"train-other-500": [7], "train-clean-100": [103, 19], "dev-clean": [84]}.items():
        members = {}
        for speaker in speakers:
            stem = f"{subset}/{speaker}/5/{speaker}-5"
            numbers = [(speaker + step) % 10 for step in range(4)]
            members[f"{stem}.trans.txt"] = "".join(f"{speaker}-5-{n:04} {TEXTS[n]}\n" for n in numbers)
            for n in numbers:
                members[f"{stem}-{n:04}.flac" + ".ogg" * use_ogg] = encoded(chirp(n), "OGG" if use_ogg else "FLAC")
        if use_zip:
            write_zip(Path(folder, f"{subset}.zip"), {f"LibriSpeech/{name}": data for name, data in members.items()})
        else:
            write_folder(folder, members)
    layout = {"path": str(folder), "use_zip": use_zip, "use_ogg": use_ogg}
    return {"class": "LibriSpeechCorpus", "prefix": "train", "audio": {}, **layout, **options}


def bpe(folder, merges=MERGES, header="#version: 0.2\n", pieces=PIECES):
    vocabulary = repr({piece: index for index, piece in enumerate(pieces)})
    write_folder(folder, {"bpe.codes": header + "".join(f"{merge}\n" for merge in merges), "bpe.vocab": vocabulary})
    return {"bpe_file": str(Path(folder, "bpe.codes")), "vocab_file": str(Path(folder, "bpe.vocab"))}


def _string(text):
    return struct.pack("<I", len(text)) + text.encode()


def feature_entry(frames):
    rows = (
        struct.pack(f"<I{len(frame)}f2d", len(frame), *frame, t / 100, t / 100 + 0.025)
        for t, frame in enumerate(frames)
    )
    return _string("vector-f32") + struct.pack("<I", len(frames)) + b"".join(rows)


def alignment_entry(states):
    """`states` are pairs of an allophone and its state."""
    runs = [(number + (state << 26), len(list(run))) for (number, state), run in itertools.groupby(states)]
    content = struct.pack("<bI", 0, 0)
    for single, group in itertools.groupby(runs, lambda run: run[1] == 1):
        values = list(group)
        if single:
            content += struct.pack(f"<b{len(values)}I", len(values), *(value for value, _ in values))
        else:
            content += b"".join(struct.pack("<bI", -count, value) for value, count in values)
    return _string("flow-alignment") + struct.pack("<I8sI", 1, b"ALIGNRLE", len(states)) + content


def write_cache(path, entries, *, packed=False, table=True):
    content, listing = b"SP_ARC1\0" + bytes([table]), b""
    entries = entries | {f"{name}.attribs": b"<flow-attributes/>" for name in entries}
    for name, plain in entries.items():
        stored = gzip.compress(plain, mtime=0) if packed else plain
        content += struct.pack("<I", 0xAA55AA55) + _string(name)
        listing += _string(name) + struct.pack("<QII", len(content), len(plain), len(stored) * packed)
        content += struct.pack("<III", len(plain), len(stored) * packed, 0) + stored + struct.pack("<I", 0x55AA55AA)
    if table:
        content += struct.pack("<I", len(entries)) + listing + struct.pack("<IQQ", 0, 0, len(content))
    Path(path).write_bytes(content)
    return str(path)


def labeling(folder):
    """The label of a state is 3 * its allophone + its number."""
    tying = "".join(f"{name}.{state} {3 * n + state}\n" for n, name in enumerate(ALLOPHONES) for state in range(3))
    files = {
        "allophones": "# 3 allophones\n" + "\n".join(ALLOPHONES) + "\n",
        "tying": tying,
        "phonemes": "b\na\n[SILENCE]",
    }
    write_folder(folder, files)
    paths = {"allophone_file": str(Path(folder, "allophones")), "state_tying_file": str(Path(folder, "tying"))}
    return {"silence_phone": "[SILENCE]", **paths}


def hybrid_corpus(count=6, dim=3):
    """Features and allophone states by tag."""
    random = np.random.default_rng(0)
    lengths = {f"corpus/rec/{number}": length for number, length in enumerate(random.permutation(count) + 4)}
    features = {tag: random.normal(size=(length, dim)).astype(np.float32) for tag, length in lengths.items()}
    states = {tag: [tuple(pair) for pair in random.integers(2, size=(n, 2)).tolist()] for tag, n in lengths.items()}
    return features, states
