"""The output of other recognisers: text, CTM and JSON Lines."""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

from recipe.base.errors import DataError, near_match, raise_problems
from recipe.base.files import FilePath, open_text, write_text
from recipe.speech.manifest import Utterance, read_manifest
from recipe.speech.scoring.ctm import field_name
from recipe.speech.text import tidy

Format = Literal["text", "ctm", "jsonl"]
Lines = Iterable[tuple[str, str]]  # each with its place, for errors

_SUFFIXES: dict[str, Format] = {"ctm": "ctm", "jsonl": "jsonl", "json": "jsonl"}
# Where a line has several of these keys, the first counts. NeMo keeps the reference under "text".
_NAME_KEYS, _TEXT_KEYS = ("id", "audio", "audio_filepath", "file", "path"), ("pred_text", "hypothesis", "text")
_TRN = re.compile(r"(.*)\(([^()]+)\)")
_SUFFIX = re.compile(r"\.[A-Za-z][A-Za-z0-9]{1,3}$")
_CHANNELS = {"1": 0, "A": 0, "2": 1, "B": 1}


def format_of(path: FilePath) -> Format:
    """By the suffix, before that of any packing."""
    return _SUFFIXES.get(re.sub(r"\.(gz|bz2|xz)$", "", os.fspath(path).lower()).rpartition(".")[2], "text")


def import_hypotheses(search_file: FilePath, path: FilePath, manifest: FilePath, file_format: Format) -> None:
    """Writes the hypotheses in the file `path` as a search would, for each of the manifest's utterances."""
    utterances = list(read_manifest(manifest))
    with open_text(path) as file:
        lines = [(f"{path}, line {number}", line.strip()) for number, line in enumerate(file, 1) if line.strip()]
    if not lines:
        raise DataError(f"{path} is empty")
    if file_format == "ctm":
        texts = _from_ctm(lines, utterances)
    else:
        texts = _by_name(path, lines, utterances, _json_entry if file_format == "jsonl" else _text_entry)
    entries = "".join(f"{utterance.id!r}: {tidy(texts[utterance.id])!r},\n" for utterance in utterances)
    write_text(search_file, f"{{\n{entries}}}\n", checksum=True)


class _Names:
    """Finds an id by itself. Where ids are the names of audio files, also by another path to a file of that name."""

    def __init__(self, ids: Iterable[str]) -> None:
        self.ids = set(ids)
        self._exact = {field_name(each): each for each in self.ids} | {each: each for each in self.ids}
        self._owners: dict[tuple[str, ...], set[str]] = defaultdict(set)
        for each in self.ids:
            for ending in (*_endings(each), *_endings(field_name(each))):
                self._owners[ending].add(each)

    def find(self, name: str) -> str | None:
        """None unless there is exactly one."""
        if (name := tidy(name)) in self._exact:
            return self._exact[name]
        # The name may be without its suffix, and still have a dot.
        owners = (self._owners.get(ending, ()) for each in (f"{name}.wav", name) for ending in _endings(each))
        return next((min(each) for each in owners if len(each) == 1), None)


def _endings(file: str) -> Iterator[tuple[str, ...]]:
    """A file's name without its suffix, with up to three folders before it and then with fewer."""
    parts = re.split(r"[/\\]", _SUFFIX.sub("", file))[-4:]
    return (tuple(parts[start:]) for start in range(len(parts)))


def _by_name(
    path: FilePath, lines: Lines, utterances: Sequence[Utterance], entry: Callable[[str, _Names], tuple[str, str]]
) -> dict[str, str]:
    names, texts = _Names(utterance.id for utterance in utterances), dict[str, str]()
    for place, line in lines:
        try:
            name, text = entry(line, names)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{place}: {error}") from None
        if (tag := names.find(name)) is None:
            hint = near_match(name, names.ids)
            raise DataError(f"{place}: {name!r:.80} is not the id of one utterance in this set.{hint}")
        if tag in texts:
            raise DataError(f"{place}: {name!r:.80} has a hypothesis already")
        texts[tag] = text
    problems = [f"{utterance.id!r} has no line" for utterance in utterances if utterance.id not in texts]
    raise_problems(f"{path} must have each utterance, with an empty text if nothing was recognised", problems)
    return texts


def _text_entry(line: str, names: _Names) -> tuple[str, str]:
    """Kaldi's "ID WORDS", the same with a tab, or sclite's "WORDS (ID)"."""
    if (match := _TRN.fullmatch(line)) and names.find(match[2]):
        return match[2], match[1]
    name, _, text = line.partition("\t")
    if names.find(name) is None:
        name, text, *_ = *line.split(None, 1), ""
    return name, text


def _json_entry(line: str, names: _Names) -> tuple[str, str]:
    try:
        fields = json.loads(line)
    except ValueError as error:
        raise ValueError(f"is not one JSON object: {error}") from None
    fields = fields if isinstance(fields, dict) else {}
    given = [str(fields[key]) for key in _NAME_KEYS if key in fields]
    text = next((fields[key] for key in _TEXT_KEYS if key in fields), None)
    if not given or not isinstance(text, str):
        raise ValueError(
            f"needs one of the keys {', '.join(_NAME_KEYS)}, and text under one of {', '.join(_TEXT_KEYS)}"
        )
    return next(filter(names.find, given), given[0]), text


def _from_ctm(lines: Lines, utterances: Sequence[Utterance]) -> dict[str, str]:
    """A word belongs to the segment of its recording that is nearest to its middle. So none is dropped."""
    segments: dict[str, list[Utterance]] = defaultdict(list)
    for utterance in utterances:
        segments[utterance.recording or utterance.id].append(utterance)
    for utterance in utterances:
        segments.setdefault(utterance.id, [utterance])
    names = _Names(segments)
    words: dict[str, list[tuple[float, str]]] = {utterance.id: [] for utterance in utterances}
    for place, line in lines:
        if line.startswith(";;"):
            continue
        try:
            recording, channel, start, duration, word, *_ = tidy(line).split()
            if not math.isfinite(middle := float(start) + float(duration) / 2):
                raise ValueError
        except ValueError:
            raise DataError(
                f"{place}: should be RECORDING CHANNEL START DURATION WORD, with times in seconds"
            ) from None
        if (found := names.find(recording)) is None:
            hint = near_match(recording, segments)
            raise DataError(f"{place}: {recording!r:.80} is not one recording or utterance of this set.{hint}")
        side = _CHANNELS.get(channel.upper())
        nearest = min(segments[found], key=lambda each: (each.channel not in (None, side), _distance(each, middle)))
        words[nearest.id].append((float(start), word))
    return {tag: " ".join(word for _, word in sorted(timed, key=lambda each: each[0])) for tag, timed in words.items()}


def _distance(segment: Utterance, seconds: float) -> float:
    return max(segment.start - seconds, seconds - (math.inf if segment.end is None else segment.end), 0)
