"""Packs the segments of a Bliss corpus into an archive for OggZipDataset."""

import argparse
import io
import zipfile
from collections import Counter
from pathlib import Path
from urllib.parse import quote

import soundfile

from recipe.base.errors import DataError, first_few
from recipe.base.files import atomic_path, read_bytes, read_text
from recipe.compat.root import run_tool
from recipe.speech.audio.reading import MAX_OVERSHOOT_SECONDS, read_audio, read_header
from recipe.speech.corpora.formats.bliss import Segment, read_bliss

_BLOCK_FRAMES = 2**14  # The Vorbis encoder keeps a block on the stack, and crashes on a long one.


def main(arguments: argparse.Namespace) -> None:
    output = Path(arguments.output)
    if output.suffix != ".zip":
        raise DataError(f"--output must end in .zip, unlike {output}")
    segments = _chosen_segments(arguments.bliss_corpus, arguments.subset_segment_file)
    # i6_core merges archives by their folders, and their lists by lines.
    with atomic_path(output) as partial, zipfile.ZipFile(partial, "w") as archive:
        archive.mkdir(output.stem)
        entries = []
        for segment in segments:
            try:
                entries.append(entry := _entry(segment))
                if not arguments.no_ogg:
                    content = _copied(segment) if arguments.no_conversion else _encoded(segment)
                    archive.writestr(f"{output.stem}/{entry['file']}", content)
            except DataError as error:
                raise DataError(f"{segment.place}: {error}") from None
        listing = "[\n" + "".join(f"{entry!r},\n" for entry in entries) + "]\n"
        archive.writestr(f"{output.stem}.txt", listing, zipfile.ZIP_DEFLATED)
    print(f"Wrote {output}: {len(segments)} segments")


def _chosen_segments(corpus: str, segment_file: str | None) -> list[Segment]:
    segments = list(read_bliss(corpus))
    if segment_file is not None:
        wanted = {line.strip() for line in read_text(segment_file).splitlines()} - {""}
        segments = [segment for segment in segments if segment.name in wanted]
        if unknown := sorted(wanted - {segment.name for segment in segments}):
            raise DataError(f"{segment_file}: {corpus} has no segment {first_few(unknown, 3)}")
    if not segments:
        raise DataError(f"{segment_file or corpus}: lists no segments")
    name, count = Counter(segment.name for segment in segments).most_common(1)[0]
    if count > 1:
        raise DataError(f"{corpus}: has the segment {name!r} more than once")
    return segments


def _entry(segment: Segment) -> dict[str, object]:
    end = read_header(_audio(segment)).seconds if segment.end is None else segment.end
    if end <= segment.start:
        raise DataError(f"the segment starts at {segment.start:g} s, and ends at {end:g} s")
    # Segment names differ between the archives of one corpus too. Escaped dots keep a name like ".." in the folder.
    file = quote(segment.name).replace(".", "%2E") + ".ogg"
    duration = round(end - segment.start, 6)
    return {
        "text": segment.text,
        "speaker_name": segment.speaker,
        "file": file,
        "seq_name": segment.name,
        "duration": duration,
    }


def _audio(segment: Segment) -> Path:
    if segment.audio is None:
        raise DataError(f"the recording {segment.recording!r} names no audio")
    return segment.audio


def _encoded(segment: Segment) -> bytes:
    samples, rate = read_audio(_audio(segment), start=segment.start, end=segment.end)
    content = io.BytesIO()
    with soundfile.SoundFile(content, "w", rate, samples.shape[1], format="OGG", subtype="VORBIS") as file:
        for start in range(0, len(samples), _BLOCK_FRAMES):
            file.write(samples[start : start + _BLOCK_FRAMES])
    return content.getvalue()


def _copied(segment: Segment) -> bytes:
    path = _audio(segment)
    seconds = read_header(path).seconds
    if path.suffix != ".ogg" or segment.start or seconds - (segment.end or seconds) > MAX_OVERSHOOT_SECONDS:
        raise DataError(f"--no_conversion needs a whole Ogg file for each segment, but this one is cut from {path}")
    return read_bytes(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bliss_corpus")
    parser.add_argument("--output", required=True, help="the archive, NAME.zip")
    parser.add_argument("--subset_segment_file", help="takes only these segments, named one a line")
    parser.add_argument("--no_ogg", action="store_true", help="writes the transcripts without audio")
    parser.add_argument("--no_conversion", action="store_true", help="copies Ogg files that are one segment each")
    run_tool(parser, main)
