"""LibriSpeechCorpus: the subsets of LibriSpeech as folders, or as one zip archive each."""

import glob
import os
import re
from array import array
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from recipe.base.errors import ConfigError, DataError
from recipe.base.files import decode_text, read_text
from recipe.compat.audio.archive import ZipArchive
from recipe.compat.audio.utterances import UtteranceOptions, Utterances
from recipe.returnn.data.tags import PackedStrings, Strings, TagIndex, selected
from recipe.returnn.data.text.cleaners import PostProcess, post_process

_LINE = re.compile(r"([0-9]{1,18})-([0-9]{1,18})-([0-9]{1,18})(?:\s+(.*))?")
_AUDIO_FILE = "%(subdir)s/%(speaker)i/%(chapter)i/%(speaker)i-%(chapter)i-%(seq)04i.flac"
_TOP_FOLDER = "LibriSpeech"


@dataclass(frozen=True, kw_only=True)
class LibriSpeechOptions(UtteranceOptions):
    path: str
    prefix: str
    use_zip: bool = False
    use_ogg: bool = False
    targets: Literal["bpe", "chars"] | dict[str, Any] | None = None
    bpe: dict[str, Any] | None = None
    chars: dict[str, Any] | None = None
    orth_post_process: PostProcess = None
    seq_tag_format: str = "%(subdir)s-%(speaker)i-%(chapter)i-%(seq)04i"

    def __post_init__(self) -> None:
        given = [name for name in ("targets", "bpe", "chars") if isinstance(getattr(self, name), dict)]
        if len(given) > 1:
            raise ConfigError(f"{' and '.join(given)} each give a vocabulary. Give only one.")
        if isinstance(self.targets, str) and given != [self.targets]:
            raise ConfigError(f"targets {self.targets!r} needs the option {self.targets}")
        try:
            self.seq_tag_format % _fields("", 0, 0, 0)
        except (KeyError, TypeError, ValueError):
            raise ConfigError("seq_tag_format may use %(subdir)s, %(speaker)i, %(chapter)i and %(seq)i") from None
        super().__post_init__()

    def _vocabulary(self) -> Mapping[str, Any] | None:
        if self.bpe is not None:
            return {"class": "BytePairEncoding", **self.bpe}
        if self.chars is not None:
            return {"class": "CharacterTargets", **self.chars}
        return self.targets if isinstance(self.targets, dict) else None

    def _list(self, files: ExitStack) -> Utterances:
        pattern = os.path.join(self.path, self.prefix)
        suffix = "*.zip" if self.use_zip else "*/"
        paths = {
            os.path.basename(os.path.normpath(path)).removesuffix(".zip"): path
            for path in glob.glob(glob.escape(pattern) + suffix)
        }
        subsets = sorted(paths)
        archives = {name: files.enter_context(closing(ZipArchive(paths[name]))) for name in subsets if self.use_zip}
        numbers, texts = array("q"), PackedStrings()
        for position, name in enumerate(subsets):
            for place, content in _zipped_lists(archives[name], name) if self.use_zip else _lists(paths[name]):
                for identity, text in _transcripts(content, place):
                    numbers.extend([position, *identity])
                    texts.append(post_process(text, self.orth_post_process))
        if not texts:
            raise DataError(f"{pattern}{suffix}: there is no such subset with *.trans.txt files")
        unsorted = np.array(numbers).reshape(-1, 4)
        order = np.lexsort(unsorted.T[::-1])
        table, ordered_texts = unsorted[order], selected(texts, order)

        def named(template: str) -> Strings:
            return Strings(len(table), lambda i: template % _fields(subsets[table[i, 0]], *table[i, 1:].tolist()))

        if len(repeats := TagIndex(named(_AUDIO_FILE)).repeats()):
            raise DataError(f"{self.path}: has two transcripts for {named(_AUDIO_FILE)[repeats[0]]}")
        names = named(f"{_TOP_FOLDER}/" * self.use_zip + _AUDIO_FILE + ".ogg" * self.use_ogg)
        members = np.zeros(len(table), np.int64)
        for position, archive in enumerate(archives.values() if self.audio is not None else ()):
            own = np.flatnonzero(table[:, 0] == position)
            members[own] = archive.require(selected(names, own))

        def audio(index: int) -> tuple[str, bytes | None]:
            if not self.use_zip:
                return os.path.join(self.path, names[index]), None
            archive = archives[subsets[table[index, 0]]]
            return archive.place(members[index]), archive.read(members[index])

        return Utterances(
            tags=named(self.seq_tag_format),
            texts=ordered_texts,
            original_texts=ordered_texts,
            sort_lengths=np.fromiter(map(len, ordered_texts), np.int64),
            audio=audio,
            folders=Strings(len(table), lambda index: subsets[table[index, 0]]),
        )


def _fields(subdir: str, speaker: int, chapter: int, seq: int) -> dict[str, str | int]:
    return {"subdir": subdir, "speaker": speaker, "chapter": chapter, "seq": seq}


def _lists(folder: str) -> Iterator[tuple[str, str]]:
    for path in glob.iglob(os.path.join(glob.escape(folder), "*", "*", "*.trans.txt")):
        yield path, read_text(path)


def _zipped_lists(archive: ZipArchive, subset: str) -> Iterator[tuple[str, str]]:
    folder = f"{_TOP_FOLDER}/{subset}/"
    numbers = [i for i, name in enumerate(archive.names) if name.startswith(folder) and name.endswith(".trans.txt")]
    if not numbers:
        raise DataError(f"{archive.path}: has no *.trans.txt files under {folder}")
    archive.check_total_size(numbers)
    for number in numbers:
        yield archive.place(number), decode_text(archive.read(number), archive.place(number))


def _transcripts(content: str, place: str) -> Iterator[tuple[list[int], str]]:
    if not content.strip():
        raise DataError(f"{place}: is empty")
    for number, line in enumerate(content.split("\n"), 1):
        if match := _LINE.fullmatch(line.strip()):
            yield [int(part) for part in match.groups()[:3]], match[4] or ""
        elif line.strip():
            raise DataError(f"{place}, line {number}: expected SPEAKER-CHAPTER-NUMBER and words, found {line!r:.60}")
