"""One list of segments, written in each format."""

import csv
import io
import json
from typing import NamedTuple
from xml.sax.saxutils import escape, quoteattr


class Row(NamedTuple):
    id: str
    audio: str
    text: str
    speaker: str
    start: float
    end: float
    channel: int


def table(split, rows, delimiter="\t", suffix="tsv", mark="."):
    cells = [row._replace(start=str(row.start).replace(".", mark), end=str(row.end).replace(".", mark)) for row in rows]
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerows([Row._fields, *cells])
    return {f"{split}.{suffix}": text.getvalue()}


def kaldi(split, rows):
    files = {
        "wav.scp": sorted({f"{recording_of(row)} {row.audio}" for row in rows}),
        "text": [f"{row.id} {row.text}" for row in rows],
        "utt2spk": [f"{row.id} {row.speaker}" for row in rows],
        "segments": [f"{row.id} {recording_of(row)} {row.start} {row.end} {row.channel}" for row in rows],
    }
    return {f"data/{split}/{name}": "".join(f"{line}\n" for line in lines) for name, lines in files.items()}


def bliss(split, rows):
    recordings = [
        f'<recording name="{recording_of(row)}" audio={quoteattr(row.audio)}>\n'
        f'<segment name="{row.id}" start="{row.start}" end="{row.end}" track="{row.channel}">\n'
        f'<speaker name="{row.speaker}"/><orth>\n{escape(row.text)} </orth></segment></recording>\n'
        for row in rows
    ]
    return {f"{split}.corpus.xml": f'<corpus name="{split}">\n{"".join(recordings)}</corpus>\n'}


def nemo(split, rows):
    records = [
        {"id": row.id, "audio_filepath": row.audio, "text": row.text, "speaker": row.speaker}
        | {"offset": row.start, "duration": row.end - row.start, "channel_selector": row.channel}
        for row in rows
    ]
    return {f"{split}_manifest.json": json_lines(records)}


def lhotse(split, rows):
    return {
        f"x_recordings_{split}.jsonl": json_lines({row.audio: recording(row) for row in rows}.values()),
        f"x_supervisions_{split}.jsonl": json_lines(supervision(row) for row in rows),
    }


def lhotse_cuts(split, rows):
    cuts = [
        {"type": "MonoCut", "start": row.start / 2, "recording": recording(row)}
        | {"supervisions": [supervision(row) | {"start": row.start / 2}]}
        for row in rows
    ]
    return {f"cuts_{split}.json": json.dumps(cuts, indent=1, ensure_ascii=False)}


def recording(row):
    return {"id": recording_of(row), "sources": [{"type": "file", "channels": [0, 1], "source": row.audio}]}


def supervision(row):
    times = {"start": row.start, "duration": row.end - row.start, "channel": row.channel}
    return {"id": row.id, "recording_id": recording_of(row), "text": row.text, "speaker": row.speaker, **times}


def recording_of(row):
    return row.audio.split(".")[0].replace(" ", "_")


def json_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


WRITERS = {
    "tsv": table,
    "csv": lambda split, rows: table(split, rows, ",", "csv"),
    "german csv": lambda split, rows: table(split, rows, ";", "csv", ","),
    "kaldi": kaldi,
    "bliss": bliss,
    "nemo": nemo,
    "lhotse": lhotse,
    "lhotse cuts": lhotse_cuts,
}


def save(folder, files, encode=str.encode):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(encode(text))
    return folder
