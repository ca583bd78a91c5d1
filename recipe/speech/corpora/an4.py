"""CMU's AN4, and any corpus in its layout."""

import re
from pathlib import Path, PurePosixPath

from recipe.base.errors import BoulderError, DataError
from recipe.speech.corpora.listing import Entry, Listing
from recipe.speech.text import tidy

COMMIT = "b567d132f43304e70a2b2eca6077f22255311812"
URL = f"https://github.com/cmusphinx/an4/archive/{COMMIT}.tar.gz"
CONTENT = (
    "etc/an4_train.fileids",
    "etc/an4_train.transcription",
    "etc/an4_test.fileids",
    "etc/an4_test.transcription",
    "wav/**/*.wav",
)
DIGEST = "ee8383d84f8f04bf0808377b194c31742f481f325b700ffa3d869bd13a1e12b6"
NUM_TRAIN = 948

_TRANSCRIPT_LINE = re.compile(r"(?P<text>.*)\((?P<id>[^()]+)\)")
_SILENCE_MARKS = ("<s>", "</s>", "<sil>")


def has_an4_layout(folder: Path) -> bool:
    return (folder / "etc" / "an4_train.fileids").exists()


def list_an4_corpus(folder: Path) -> Listing:
    listing = Listing(folder)
    for split in ("train", "test"):
        try:
            _read_split(listing, split, f"etc/an4_{split}.fileids", f"etc/an4_{split}.transcription")
        except BoulderError as error:
            listing.problems.append(str(error))
    return listing


def _read_split(listing: Listing, split: str, fileids: str, transcription: str) -> None:
    transcripts: dict[str, tuple[str, str]] = {}
    for place, line in listing.lines(transcription):
        match = _TRANSCRIPT_LINE.fullmatch(tidy(line))
        if not match:
            listing.problems.append(f"{place}: expected words and then an id in round brackets")
        elif (name := match["id"].strip()) in transcripts:
            listing.problems.append(f"{place}: {name!r} is already listed ({transcripts[name][0]})")
        else:
            transcripts[name] = place, " ".join(word for word in match["text"].split() if word not in _SILENCE_MARKS)

    recordings = listing.lines(fileids)
    if not recordings:
        raise DataError(f"{fileids} lists no utterances")
    unused = dict(transcripts)
    for place, line in recordings:
        recording = PurePosixPath(line.strip().replace("\\", "/"))
        name = tidy(recording.name)
        if name in transcripts:
            unused.pop(name, None)
            speaker = recording.parent.name or None
            audio = listing.find_audio(f"wav/{recording}.wav", place)
            listing.add(split, Entry(name, audio, transcripts[name][1], speaker, place))
        else:
            listing.problems.append(f"{place}: {name!r} is not in {transcription}")
    listing.problems += [f"{place}: {name!r} is not in {fileids}" for name, (place, _) in unused.items()]
