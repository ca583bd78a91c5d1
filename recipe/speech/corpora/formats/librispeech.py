"""LibriSpeech, and any corpus in its layout: SUBSET/SPEAKER/CHAPTER/ with FLAC files and a .trans.txt."""

import os
from pathlib import Path

from recipe.speech.corpora.formats.kaldi import keyed_lines
from recipe.speech.corpora.listing import Block, Entry, Listing
from recipe.speech.text import tidy

URL = "https://www.openslr.org/resources/12"
# The SHA-256 of each archive, as torchaudio publishes them in torchaudio/datasets/librispeech.py.
CHECKSUMS = {
    "train-clean-100": "d4ddd1d5a6ab303066f14971d768ee43278a5f2a0aa43dc716b0e64ecbbbf6e2",
    "dev-clean": "76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3",
    "test-clean": "39fde525e59672dc6d1551919b1478f724438a95aa55f874b576be21967e6c23",
}
NUM_TRAIN = 28_539


def has_librispeech_layout(subset: Path) -> bool:
    return os.path.isdir(subset) and any(subset.glob("*/*/[!.]*.trans.txt"))


def read_librispeech(listing: Listing, split: str, name: str) -> None:
    for speaker, chapter in sorted(path.parts[-2:] for path in (listing.folder / name).glob("*/*")):
        files = listing.files_in(folder := os.path.join(name, speaker, chapter))
        for file in sorted(file for file in files if file.endswith(".trans.txt") and file[0] != "."):
            _read_chapter(listing, split, os.path.join(folder, file), speaker)


def _read_chapter(listing: Listing, split: str, transcripts: str, speaker: str) -> None:
    folders = [os.path.dirname(transcripts)]
    if not (lines := keyed_lines(listing, transcripts)):
        return
    numbers, texts = zip(*lines.values(), strict=True)
    block = Block(transcripts, numbers, [f"{key}.flac" for key in lines], texts, list(lines), [speaker] * len(lines))
    if not listing.add_clean_block(split, block, folders):
        for key, audio, number, text in zip(lines, block.audio, numbers, texts, strict=True):
            with listing.row(place := f"{transcripts}, line {number}"):
                listing.add(split, Entry(key, listing.find_audio(audio, folders), tidy(text), speaker, place))
