"""Bliss XML, the corpus format of RASR and i6_core."""

import gzip
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from xml.sax import ContentHandler, SAXParseException
from xml.sax.xmlreader import AttributesImpl

from recipe.base.errors import DataError, raise_problems
from recipe.base.files import FilePath, reading
from recipe.speech.corpora.listing import BadRow, Entry, Listing
from recipe.speech.corpora.values import channel_number, seconds
from recipe.speech.text import tidy

MAX_BYTES = 2**30
MAX_DEPTH = 64
MAX_FILES = 10_000
MAX_ATTRIBUTE_CHARACTERS = 10_000
_CHUNK_BYTES = 2**18
_PARENTS = {
    "corpus": ("",),
    "subcorpus": ("corpus", "subcorpus"),
    "include": ("corpus", "subcorpus"),
    "recording": ("corpus", "subcorpus"),
    "segment": ("recording",),
    "orth": ("segment", "alternatives"),
}


@dataclass(frozen=True, kw_only=True)
class Segment:
    """A segment of a Bliss corpus. `name` is its sequence tag, corpus/recording/segment, and `place` is its line.

    An `end` of None is the end of the recording.
    """

    name: str
    recording: str
    audio: Path | None
    start: float
    end: float | None
    channel: int
    text: str
    speaker: str | None
    place: str


def read_bliss(path: FilePath) -> Iterator[Segment]:
    """Streams the segments of a Bliss file, in its order. Opens no audio."""
    bad_rows: list[BadRow] = []
    yield from _Reader(Path(), bad_rows).segments(os.fspath(path))
    raise_problems(f"{path} cannot be used", [str(row) for row in bad_rows])


def add_bliss(listing: Listing, split: str, name: str) -> None:
    reader = _Reader(listing.folder, listing.bad_rows)
    for segment in reader.segments(name):
        with listing.row(segment.place):
            if segment.audio is None:
                raise ValueError(f"the recording {segment.recording[:200]!r} names no audio")
            fields = {key: value for key, value in vars(segment).items() if key not in ("name", "audio")}
            listing.add(split, Entry(segment.name, listing.find_audio(str(segment.audio)), **fields))
    listing.files.update(reader.files)


@dataclass
class _Element:
    """An open XML element, with the name, recording and speaker that it inherits from the enclosing ones."""

    tag: str = ""
    depth: int = 0
    name: str = ""
    recording: str = ""
    audio: Path | None = None
    speaker: str | None = None
    place: str = ""
    attributes: dict[str, str] = field(default_factory=dict)
    segment_count: int = 0
    orths: list[list[str]] = field(default_factory=list)  # The pieces of text of each <orth> child.
    text: list[str] | None = None  # Where the element's characters go, if it is part of a transcript.


class _Reader:
    """Reads a file in `folder` and those that it includes. Segments that can't be used go to `bad_rows`."""

    def __init__(self, folder: Path, bad_rows: list[BadRow]) -> None:
        self.folder = folder
        self.files: list[str] = []
        self._bad_rows = bad_rows
        self._bytes = 0

    def segments(self, name: str, within: _Element | None = None, chain: tuple[Path, ...] = ()) -> Iterator[Segment]:
        chain = (*chain, (self.folder / name).resolve())
        self.files.append(name)
        handler = _Handler(name, within or _Element(), self._bad_rows)
        for chunk in self._chunks(name):
            for item in handler.feed(chunk):
                if isinstance(item, Segment):
                    yield item
                    continue
                included = os.path.join(os.path.dirname(name), item.attributes["file"])
                if not os.path.isfile(self.folder / included):
                    raise DataError(f"{item.place}: there is no file {included[:200]!r} to include")
                if (self.folder / included).resolve() in chain:
                    raise DataError(f"{item.place}: {included!r} includes itself")
                if len(self.files) >= MAX_FILES:
                    raise DataError(f"{item.place}: over the limit of {MAX_FILES} included files")
                yield from self.segments(included, item, chain)

    def _chunks(self, name: str) -> Iterator[bytes]:
        """The file's bytes in chunks, and then an empty chunk to mark the end."""
        path = self.folder / name
        with reading(path), (gzip.open if name.endswith(".gz") else open)(path, "rb") as file:
            # Unpacking is much faster than parsing, so we measure a gzipped file too before we parse it.
            size = file.seek(MAX_BYTES + 1) if name.endswith(".gz") else path.stat().st_size
            self._bytes += size
            if self._bytes > MAX_BYTES:
                raise DataError(f"{name}: the corpus is over the limit of {MAX_BYTES // 2**20} MiB of XML")
            if not size:
                raise DataError(f"{name} is empty")
            file.seek(0)
            yield from iter(lambda: file.read(_CHUNK_BYTES), b"")
        yield b""


class _Handler(ContentHandler):
    """Turns the bytes of one file into segments and `include` elements."""

    def __init__(self, name: str, within: _Element, bad_rows: list[BadRow]) -> None:
        from defusedxml.expatreader import DefusedExpatParser

        super().__init__()
        self._name, self._bad_rows = name, bad_rows
        self._open = [replace(within, tag="")]
        self._found: list[Segment | _Element] = []
        # A DTD may be named. It is never fetched.
        self._parser = DefusedExpatParser(forbid_external=False)
        self._parser.setContentHandler(self)

    def feed(self, chunk: bytes) -> list[Segment | _Element]:
        from defusedxml import EntitiesForbidden

        try:
            if chunk:
                self._parser.feed(chunk)
            else:
                self._parser.close()
        except SAXParseException as error:
            cause = error.getMessage()
            hint = " Write & as &amp; and < as &lt;, and save in the declared encoding." if "token" in cause else ""
            raise DataError(f"{self._name}, line {error.getLineNumber()}: is not XML: {cause}.{hint}") from None
        except EntitiesForbidden:
            raise DataError(f"{self._place()}: XML entities can't be defined in a corpus") from None
        except (LookupError, ValueError) as error:
            raise DataError(f"{self._name}: its encoding can't be read ({error}). Save it as UTF-8.") from None
        found, self._found = self._found, []
        return found

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        parent, place = self._open[-1], self._place()
        if parent.depth >= MAX_DEPTH:
            raise DataError(f"{place}: elements and includes are nested over the limit of {MAX_DEPTH} deep")
        if any(len(value) > MAX_ATTRIBUTE_CHARACTERS for value in attrs.values()):
            raise DataError(f"{place}: an attribute has over {MAX_ATTRIBUTE_CHARACTERS} characters")
        if parent.tag not in _PARENTS.get(name, [parent.tag or "corpus"]):
            where = f"in <{parent.tag}>" if parent.tag else "at the top, where a Bliss file has <corpus>"
            raise DataError(f"{place}: <{name}> can't stand {where}")
        element = _Element(
            name, parent.depth + 1, parent.name, parent.recording, parent.audio, parent.speaker, place, dict(attrs)
        )
        element.text = parent.text
        self._open.append(element)
        match name:
            case "corpus":
                element.name = parent.name or tidy(_required(element, "name"))
            case "subcorpus":
                element.name += f"/{tidy(_required(element, 'name'))}"
            case "include":
                _required(element, "file")
                self._found.append(element)
            case "recording":
                element.recording = tidy(_required(element, "name"))
                element.name += f"/{element.recording}"
                if audio := attrs.get("audio", "").strip():
                    element.audio = Path(self._name).parent / audio
            case "segment":
                parent.segment_count += 1
                element.name += f"/{tidy(attrs.get('name', '')) or parent.segment_count}"
            case "speaker" | "speaker-description" if name == "speaker" or parent.tag == "segment":
                parent.speaker = tidy(attrs.get("name", "")) or None
            case "orth" if parent.tag == "segment":
                element.text = []
                parent.orths.append(element.text)
            case "orth":
                # Of <alternatives>, the first is the transcript.
                element.text = None if parent.orths else parent.text
                parent.orths.append([])
        self._separate_words(name, parent)

    def characters(self, content: str) -> None:
        if (text := self._open[-1].text) is not None:
            text.append(content)

    def endElement(self, name: str) -> None:
        element = self._open.pop()
        self._separate_words(name, element)
        if name == "segment":
            try:
                self._found.append(_segment(element))
            except ValueError as error:
                self._bad_rows.append(BadRow(element.place, str(error)))

    def _separate_words(self, tag: str, element: _Element) -> None:
        if tag == "alternatives" and element.text is not None:
            element.text.append(" ")

    def _place(self) -> str:
        return f"{self._name}, line {self._parser.getLineNumber()}"


def _required(element: _Element, attribute: str) -> str:
    if not element.attributes.get(attribute, "").strip():
        raise DataError(f"{element.place}: <{element.tag}> needs the attribute {attribute!r}")
    return element.attributes[attribute]


def _segment(element: _Element) -> Segment:
    if len(element.orths) > 1:
        raise ValueError("the segment has a second <orth>")
    end, track = element.attributes.get("end", "inf"), element.attributes.get("track", 0)
    return Segment(
        name=element.name,
        recording=element.recording,
        audio=element.audio,
        start=seconds(element.attributes.get("start", 0), "start"),
        end=None if end.strip().lower() == "inf" else seconds(end, "end"),
        channel=channel_number(track, "track"),
        text=tidy("".join(element.orths[0]) if element.orths else ""),
        speaker=element.speaker,
        place=element.place,
    )
