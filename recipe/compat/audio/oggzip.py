"""OggZipDataset: NAME.zip holds the list NAME.txt, and the audio files in the folder NAME."""

import dataclasses
import os
from array import array
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from recipe.base.errors import ConfigError, DataError
from recipe.base.files import decode_text, read_text
from recipe.base.literals import list_items
from recipe.compat.audio.archive import ZipArchive
from recipe.compat.audio.curriculum import Stage
from recipe.compat.audio.utterances import UtteranceOptions, Utterances
from recipe.returnn.data.common_options import Files
from recipe.returnn.data.tags import PackedStrings, Strings, listed_positions
from recipe.returnn.data.text.cleaners import PostProcess, post_process

_SEPARATE_LIST = ".txt.gz"
_MAX_DURATION = 1e12  # Durations only order the entries, so some corpora don't give them in seconds.


@dataclass(frozen=True, kw_only=True)
class OggZipOptions(UtteranceOptions):
    path: str | Files
    targets: dict[str, Any] | None
    targets_post_process: PostProcess = None
    segment_file: str | None = None
    content_name: str | list[str] | None = None
    resolve_symlink_for_name: bool = False
    zip_audio_files_have_name_as_prefix: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.content_name, list) and len(self.content_name) != len(self._paths):
            raise ConfigError("a list as content_name needs one name for each path")
        if any(stage.subdirs is not None for stage in self._stages().values()):
            raise ConfigError("epoch_wise_filter: subdirs is for LibriSpeechCorpus only")

    def _vocabulary(self) -> Mapping[str, Any] | None:
        return self.targets

    def _stages(self) -> Mapping[Any, Stage]:
        return {epochs: dataclasses.replace(stage, use_new_filter=True) for epochs, stage in super()._stages().items()}

    @property
    def _paths(self) -> list[str]:
        return [self.path] if isinstance(self.path, str) else self.path

    def _name(self, path: str) -> str:
        if isinstance(self.content_name, list):
            return self.content_name[self._paths.index(path)]
        name = os.path.basename(os.path.realpath(path) if self.resolve_symlink_for_name else os.path.normpath(path))
        return self.content_name or name.removesuffix(".zip").removesuffix(_SEPARATE_LIST)

    def _list(self, files: ExitStack) -> Utterances:
        paths = self._paths
        lists = {self._name(path): path for path in paths if path.endswith(_SEPARATE_LIST)}
        if unpaired := lists.keys() - {self._name(path) for path in paths if not path.endswith(_SEPARATE_LIST)}:
            raise DataError(f"{lists[min(unpaired)]}: path has no zip archive of the same name")
        entries = _Entries(needs_audio=self.audio is not None)
        for path in paths:
            name = self._name(path)
            prefix = f"{name}/" if self.zip_audio_files_have_name_as_prefix else ""
            if os.path.isdir(path):
                entries.add_folder(os.path.dirname(os.path.normpath(path)), prefix, lists.get(name), name)
            elif not path.endswith(_SEPARATE_LIST):
                entries.add_archive(files.enter_context(closing(ZipArchive(path))), prefix, lists.get(name), name)
        corpus = Utterances(
            tags=entries.tags,
            texts=Strings(len(entries.texts), lambda i: post_process(entries.texts[i], self.targets_post_process)),
            original_texts=entries.texts,
            sort_lengths=np.array(entries.centiseconds, np.int64),
            audio=entries.audio,
        )
        return corpus if self.segment_file is None else corpus.select(listed_positions(corpus.tags, self.segment_file))


class _Entries:
    """Collects the utterances of several archives or folders."""

    def __init__(self, *, needs_audio: bool) -> None:
        self._needs_audio = needs_audio
        self.tags, self.texts, self.centiseconds = PackedStrings(), PackedStrings(), array("q")
        self._starts: list[int] = []
        self._sources: list[tuple[ZipArchive, np.ndarray] | Sequence[str]] = []

    def add_folder(self, parent: str, prefix: str, list_file: str | None, name: str) -> None:
        list_file = list_file or os.path.join(parent, f"{name}.txt")
        self._sources.append(self._add(read_text(list_file), list_file, os.path.join(parent, prefix)))

    def add_archive(self, archive: ZipArchive, prefix: str, list_file: str | None, name: str) -> None:
        if list_file is None:
            (number,) = archive.find([f"{name}.txt"])
            if number < 0:
                found = next((member for member in archive.names if member.endswith(".txt")), None)
                hint = f" If it was renamed, set content_name to {found.removesuffix('.txt')!r}." if found else ""
                raise DataError(f"{archive.path}: has no {name}.txt.{hint}")
            list_file = archive.place(number)
            names = self._add(decode_text(archive.read(number), list_file), list_file, prefix)
        else:
            names = self._add(read_text(list_file), list_file, prefix)
        self._sources.append((archive, archive.require(names)))

    def _add(self, text: str, path: str, prefix: str) -> Sequence[str]:
        """Adds the entries of a list. Returns the names of their audio files, unless no audio is needed."""
        self._starts.append(len(self.tags))
        names = PackedStrings()
        for line, entry in list_items(text, path):
            if cause := self._entry_error(entry):
                raise DataError(f"{path}, line {line}: {cause}, in {entry!r:.100}")
            self.tags.append(entry.get("seq_name", entry.get("file")))
            self.texts.append(entry["text"])
            self.centiseconds.append(int(entry["duration"] * 100))
            if self._needs_audio:
                names.append(prefix + entry["file"])
        return names

    def _entry_error(self, entry: Any) -> str | None:
        if not isinstance(entry, dict):
            return "expected a dict"
        tag = "seq_name" if "seq_name" in entry else "file"
        for key in ("text", tag, "file" if self._needs_audio else tag):
            if not isinstance(entry.get(key), str):
                return f"{key!r} must be a string"
        if not isinstance(entry.get("duration"), int | float) or not 0 <= entry["duration"] < _MAX_DURATION:
            return "'duration' must be a number from 0"
        return None

    def audio(self, index: int) -> tuple[str, bytes | None]:
        part = int(np.searchsorted(self._starts, index, side="right")) - 1
        source, index = self._sources[part], index - self._starts[part]
        if not isinstance(source, tuple):
            return source[index], None
        archive, numbers = source
        return archive.place(numbers[index]), archive.read(numbers[index])
