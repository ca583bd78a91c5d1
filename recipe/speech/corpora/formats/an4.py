"""CMU's AN4, and any corpus in its layout."""

import re
from pathlib import PurePosixPath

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
LEXICON = "etc/an4.dic"
NUM_TRAIN = 948
SOURCES = {"train": ["etc/an4_train.fileids"], "test": ["etc/an4_test.fileids"]}

_TRANSCRIPT_LINE = re.compile(r"(?P<text>.*)\((?P<id>[^()]+)\)")
_SILENCE_MARKS = ("<s>", "</s>", "<sil>")


def read_an4(listing: Listing, split: str, name: str) -> None:
    """Reads the list of recordings `name`, which ends in .fileids, and the .transcription file beside it."""
    transcription = name.removesuffix(".fileids") + ".transcription"
    transcripts: dict[str, tuple[str, str]] = {}
    for number, line in listing.lines(transcription):
        with listing.row(place := f"{transcription}, line {number}"):
            if not (match := _TRANSCRIPT_LINE.fullmatch(tidy(line))):
                raise ValueError("expected words and then an id in round brackets")
            if (key := match["id"].strip()) in transcripts:
                raise ValueError(f"{key!r} is already listed ({transcripts[key][0]})")
            transcripts[key] = place, " ".join(word for word in match["text"].split() if word not in _SILENCE_MARKS)

    unused = dict(transcripts)
    for number, line in listing.lines(name):
        with listing.row(place := f"{name}, line {number}"):
            recording = PurePosixPath(line.strip().replace("\\", "/"))
            if (key := tidy(recording.name)) not in transcripts:
                raise ValueError(f"{key!r} is not in {transcription}")
            unused.pop(key, None)
            audio = listing.find_audio(f"wav/{recording}.wav")
            listing.add(split, Entry(key, audio, transcripts[key][1], recording.parent.name or None, place))
    for key, (place, _) in unused.items():
        listing.reject(place, f"{key!r} is not in {name}")
