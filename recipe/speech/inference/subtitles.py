"""Subtitles in SRT and WebVTT."""

import html
import textwrap
from collections.abc import Iterable, Iterator

from recipe.speech.inference.transcriber import Segment, Transcript
from recipe.speech.scoring.ctm import TimedWord

_LINE_CHARACTERS, _LINES = 42, 2
_CUE_SECONDS, _PAUSE_SECONDS = 7.0, 0.8


def as_srt(transcript: Transcript) -> str:
    # SRT has no way to escape, so an arrow, which would start a cue's times, is shortened.
    cues = ((_times(cue, ","), _wrapped(cue.text).replace("-->", "->")) for cue in _cues(transcript))
    return "".join(f"{number}\n{times}\n{text}\n\n" for number, (times, text) in enumerate(cues, 1))


def as_webvtt(transcript: Transcript) -> str:
    cues = (f"{_times(cue, '.')}\n{html.escape(_wrapped(cue.text), quote=False)}\n\n" for cue in _cues(transcript))
    return "WEBVTT\n\n" + "".join(cues)


def _cues(transcript: Transcript) -> Iterable[Segment]:
    """Without word times, each piece that was recognised by itself is a cue."""
    if transcript.words is None:
        return transcript.segments
    return (Segment(words[0].start, words[-1].end, _text(words)) for words in _grouped(transcript.words))


def _grouped(words: Iterable[TimedWord]) -> Iterator[list[TimedWord]]:
    """A cue ends at a pause, or before it gets too long to read."""
    cue: list[TimedWord] = []
    for word in words:
        if cue and (
            word.start - cue[-1].end > _PAUSE_SECONDS
            or word.end - cue[0].start > _CUE_SECONDS
            or _wrapped(_text([*cue, word])).count("\n") >= _LINES
        ):
            yield cue
            cue = []
        cue.append(word)
    if cue:
        yield cue


def _text(words: Iterable[TimedWord]) -> str:
    return " ".join(word.word for word in words)


def _wrapped(text: str) -> str:
    return textwrap.fill(text, _LINE_CHARACTERS, break_on_hyphens=False)


def _times(cue: Segment, decimal_mark: str) -> str:
    def clock(milliseconds: int) -> str:
        minutes, milliseconds = divmod(milliseconds, 60_000)
        return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02}{decimal_mark}{milliseconds % 1000:03}"

    start = round(1000 * cue.start)
    return f"{clock(start)} --> {clock(max(round(1000 * cue.end), start + 1))}"
