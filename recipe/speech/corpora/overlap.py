"""Finding audio and speakers that two splits share, which would make a model look better than it is."""

import math
import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import accumulate, combinations

from recipe.base.errors import first_few
from recipe.speech.corpora.listing import AUDIO_NAME, Command, Entry
from recipe.speech.corpora.splits import audio_files


def overlap_notes(splits: Mapping[str, Sequence[Entry]], audio_digests: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """A sentence for each kind of overlap between two splits. `audio_digests` has one digest for each entry."""
    speakers = {split: {entry.speaker for entry in entries if entry.speaker} for split, entries in splits.items()}
    has_commands = any(isinstance(entry.audio, Command) for entries in splits.values() for entry in entries)
    files = {split: _audio_names(entries) if has_commands else set() for split, entries in splits.items()}
    for first, second in combinations(splits, 2):
        if shared := list(shared_audio(splits[second], audio_digests[second], splits[first], audio_digests[first])):
            entry, other = shared[0]
            yield (
                f"The {second} set shares audio with the {first} set in {len(shared):,} of its {len(splits[second]):,}"
                f" utterances. For example, {entry.id[:200]!r} overlaps with {other.id[:200]!r}."
            )
        elif common := sorted(files[first] & files[second]):
            yield (
                f"The {second} set and the {first} set read {len(common):,} of the same audio files through different"
                f" commands, such as {os.path.basename(common[0])[:200]!r}."
            )
        if names := [repr(name[:30]) for name in sorted(speakers[first] & speakers[second])]:
            yield (
                f"The {second} set shares {len(names):,} of its {len(speakers[second]):,} speakers with the {first}"
                f" set: {first_few(names, 3)}."
            )


def _audio_names(entries: Sequence[Entry]) -> set[str]:
    """The recordings that are read whole. What a command does to one is unknown, so it may give the same speech."""
    whole = (entry for entry in entries if entry.end is None)
    return {os.path.normpath(name) for name in audio_files(whole) if AUDIO_NAME.search(name)}


def shared_audio(
    entries: Sequence[Entry], keys: Sequence[Hashable], others: Sequence[Entry], other_keys: Sequence[Hashable]
) -> Iterator[tuple[Entry, Entry]]:
    """Pairs of an entry and one of the `others` that share a stretch of audio. Equal keys mean the same recording."""
    wanted = set(keys)
    channels: dict[Hashable, dict[int | None, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    for other, key in zip(others, other_keys, strict=True):
        if key in wanted:
            channels[key][other.channel].append(other)
    timelines = {key: [_Timeline(segments) for segments in found.values()] for key, found in channels.items()}
    for entry, key in zip(entries, keys, strict=True):
        if found := next(filter(None, (timeline.overlapping(entry) for timeline in timelines.get(key, ()))), None):
            yield entry, found


class _Timeline:
    """The segments of one channel of a recording, sorted so that a look-up takes logarithmic time."""

    def __init__(self, segments: list[Entry]) -> None:
        segments = sorted(segments, key=lambda segment: segment.start)
        self._channel = segments[0].channel
        self._starts = [segment.start for segment in segments]
        # For each segment, the one that ends last among it and those before it.
        self._last_to_end = list(accumulate(segments, _ending_later))

    def overlapping(self, entry: Entry) -> Entry | None:
        if entry.channel != self._channel and None not in (entry.channel, self._channel):
            return None
        started = bisect_left(self._starts, _end(entry))
        return last if started and _end(last := self._last_to_end[started - 1]) > entry.start else None


def _ending_later(one: Entry, other: Entry) -> Entry:
    return max(one, other, key=_end)


def _end(entry: Entry) -> float:
    return entry.end or math.inf
