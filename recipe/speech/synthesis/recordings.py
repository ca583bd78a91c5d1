"""From predicted features to WAV files and their manifest."""

from itertools import islice
from pathlib import Path

import numpy as np
import soundfile

from recipe.base.errors import DataError
from recipe.base.files import FilePath, atomic_path
from recipe.returnn.data.hdf import HDFDataset
from recipe.speech.audio.reading import read_header
from recipe.speech.frontends.log_mel import LogMel
from recipe.speech.manifest import Utterance, write_manifest
from recipe.speech.synthesis.sentences import read_script
from recipe.speech.synthesis.vocoder import GriffinLim


def write_audio(folder: FilePath, features: FilePath, frontend: LogMel, iterations: int, part: int, parts: int) -> None:
    """Writes a file for every `parts`-th sequence of `features`, from `part` on. One that is there already stays."""
    vocoder = GriffinLim(frontend, iterations)
    with HDFDataset([features]) as dataset:
        for index, tag in islice(enumerate(dataset.tags), part, None, parts):
            if (path := _audio_file(folder, index)).exists():
                continue
            log_mel = dataset.read(index, "data")
            if log_mel.shape[1:] != (frontend.dim,) or not np.isfinite(log_mel).all():
                raise DataError(f"{features}: sequence {tag!r} must have {frontend.dim} finite numbers in each frame")
            with atomic_path(path) as partial:
                soundfile.write(partial, vocoder(log_mel), frontend.sample_rate, "PCM_16", format="WAV")


def write_audio_manifest(path: FilePath, folder: FilePath, script: FilePath) -> None:
    """Lists the files of `write_audio`, with the text and the speaker that the script has for each."""

    def utterance(audio: Path, tag: str, text: str, speaker: str) -> Utterance:
        return Utterance(tag, audio=audio, text=text, duration=read_header(audio).seconds, speaker=speaker)

    write_manifest(path, (utterance(_audio_file(folder, i), *line) for i, line in enumerate(read_script(script))))


def _audio_file(folder: FilePath, index: int) -> Path:
    return Path(folder, f"{index + 1:05}.wav")
