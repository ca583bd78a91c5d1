"""A corpus as an STM file and its hypotheses as a CTM file, which sclite scores as `score` does."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from recipe.base.errors import DataError
from recipe.base.files import FilePath, atomic_path
from recipe.speech.manifest import Utterance, read_manifest
from recipe.speech.scoring.ctm import TimedWord, ctm_lines, field_name, read_word_times
from recipe.speech.scoring.hypotheses import paired
from recipe.speech.text import tidy

NO_WORD = "@"  # sclite's sign for an empty hypothesis. Some versions stop at a recording that the CTM file lacks.
MS_PER_SECOND = 1000


@dataclass(frozen=True)
class _Span:
    """Where an utterance lies in its recording, in milliseconds."""

    recording: str
    channel: int
    start: int
    end: int
    utterance: Utterance


def write_stm(path: FilePath, manifest: FilePath) -> None:
    """Writes the manifest's transcripts as an STM file. A silent utterance is a segment without words."""
    lines = [';; LABEL "d0" "default" "All segments"\n']
    for span in _spans(read_manifest(manifest)):
        speaker, text = field_name(span.utterance.speaker or "unknown"), tidy(span.utterance.text)
        times = f"{span.start / MS_PER_SECOND:.3f} {span.end / MS_PER_SECOND:.3f}"
        lines.append(f"{span.recording} {span.channel} {speaker} {times} <d0> {text}\n")
    _write(path, lines)


def write_ctm(path: FilePath, search_file: FilePath, manifest: FilePath, word_times: FilePath | None = None) -> None:
    """Writes the best hypotheses as a CTM file. Without `word_times`, an utterance's words share its time evenly."""
    texts = {utterance: tidy(text) for utterance, text in paired(search_file, manifest)}
    times = None if word_times is None else read_word_times(word_times)
    lines: list[str] = []
    for span in _spans(texts):
        tag, words = span.utterance.id, texts[span.utterance].split()
        if not words:
            timed = _spread([NO_WORD], span)
        elif times is None:
            timed = _spread(words, span)
        else:
            timed = [word._replace(word=tidy(word.word)) for word in times.get(tag, [])]
            if [word.word for word in timed] != words:
                raise DataError(f"{word_times} has other words for {tag!r} than {search_file}")
        lines += ctm_lines(
            span.recording, _inside(timed, span), channel=span.channel, offset=span.start / MS_PER_SECOND
        )
    _write(path, lines)


def write_timed_ctm(path: FilePath, word_times: FilePath, manifest: FilePath) -> None:
    """Writes the words in a file of word times as a CTM file."""
    times = read_word_times(word_times)
    lines: list[str] = []
    for span in _spans(read_manifest(manifest)):
        words = _inside(times.get(span.utterance.id, []), span)
        lines += ctm_lines(span.recording, words, channel=span.channel, offset=span.start / MS_PER_SECOND)
    _write(path, lines)


def _spans(utterances: Iterable[Utterance]) -> list[_Span]:
    """The utterances' spans, in the order that sclite needs.

    sclite assigns a word to an utterance by its time, so an utterance that overlaps another moves to `RECORDING~2`.
    """
    sources: defaultdict[tuple[str, int, Path], list[Utterance]] = defaultdict(list)
    for utterance in utterances:
        name = field_name(utterance.recording or utterance.id)
        sources[name, (utterance.channel or 0) + 1, utterance.audio].append(utterance)
    spans = []
    uses: Counter[tuple[str, int]] = Counter()
    for name, channel, audio in sorted(sources):
        ends: dict[str, int] = {}
        for utterance in sorted(sources[name, channel, audio], key=lambda utterance: utterance.start):
            seconds = utterance.start / utterance.speed
            start = round(seconds * MS_PER_SECOND)
            recording = next((free for free, end in ends.items() if end <= start), "") or _unused(name, channel, uses)
            ends[recording] = max(round((seconds + utterance.duration) * MS_PER_SECOND), start + 1)
            spans.append(_Span(recording, channel, start, ends[recording], utterance))
    return sorted(spans, key=lambda span: (span.recording, span.channel, span.start))


def _unused(name: str, channel: int, uses: Counter[tuple[str, int]]) -> str:
    key = name.lower(), channel  # sclite ignores case.
    uses[key] += 1
    return name if uses[key] == 1 else _unused(f"{name}~{uses[key]}", channel, uses)


def _spread(words: list[str], span: _Span) -> list[TimedWord]:
    share = (span.end - span.start) / MS_PER_SECOND / len(words)
    return [TimedWord(word, index * share, (index + 1) * share) for index, word in enumerate(words)]


def _inside(words: list[TimedWord], span: _Span) -> Iterator[TimedWord]:
    """The words, clipped to their utterance. sclite would give a word that lies past the end to the next one."""
    start, length = 0, span.end - span.start
    for word in words:
        start = min(max(round(word.start * MS_PER_SECOND), start), length - 1)
        end = min(max(round(word.end * MS_PER_SECOND), start + 1), length)
        yield word._replace(start=start / MS_PER_SECOND, end=end / MS_PER_SECOND)


def _write(path: FilePath, lines: list[str]) -> None:
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(lines)
