"""Writes AN4's lists as the Bliss corpora that config/i6_an4.py starts from.

python config/an4_to_bliss.py /data/an4        writes bliss/train.xml and bliss/test.xml
"""

import argparse
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import soundfile


def write_bliss(an4: Path, split: str, target: Path) -> None:
    transcripts = {}
    for line in (an4 / f"etc/an4_{split}.transcription").read_text().splitlines():
        *words, name = line.split()
        transcripts[name.strip("()")] = " ".join(word for word in words if not word.startswith("<"))
    corpus = Element("corpus", name=f"an4-{split}")
    for name in (an4 / f"etc/an4_{split}.fileids").read_text().split():
        audio = (an4 / f"wav/{name}.wav").absolute()
        recording = SubElement(corpus, "recording", name=audio.stem, audio=str(audio))
        segment = SubElement(recording, "segment", name="1", start="0", end=f"{soundfile.info(audio).duration:.4f}")
        SubElement(segment, "orth").text = transcripts[audio.stem]
    indent(corpus)
    target.parent.mkdir(exist_ok=True)
    ElementTree(corpus).write(target, encoding="utf-8", xml_declaration=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("an4", type=Path, help="the folder that has etc/ and wav/")
    folder = parser.parse_args().an4
    for part in ("train", "test"):
        write_bliss(folder, part, Path(f"bliss/{part}.xml"))
