"""Finding, reading and writing lexicon files."""

import re
from pathlib import Path

from recipe.base.errors import DataError
from recipe.base.files import FilePath, decode_text, read_bytes, write_text
from recipe.speech.lexicons.dictionaries import parse_dictionary
from recipe.speech.lexicons.lexicon import Lexicon

_SILENCE_WORDS = ("<s>", "</s>", "<sil>", "!sil", "<eps>", "[silence]")
_XML_START = re.compile(r"\s*<(\?xml|!--|!DOCTYPE|(lexicon|corpus)[\s>])(?!\t\d)")
_FOLDERS = ("", "etc", "dict", "resource", "local/dict", "data/local/dict")
_NAMES = ("lexiconp.txt", "lexicon.txt", "lexicon.xml", "*.lexicon.xml", "*-lexicon.txt", "*.dic", "*.dict")


def read_lexicon(path: FilePath) -> Lexicon:
    """Reads a CMU or Sphinx dictionary, Kaldi's lexicon.txt or lexiconp.txt, or Bliss XML. The content tells which.

    Entries for silence and for the ends of a sentence are left out. Stress marks stay.
    """
    content = read_bytes(path)
    # XML declares its own encoding. Without the zeros and a byte-order mark, its start is ASCII in any of them.
    if _XML_START.match(content[:200].replace(b"\0", b"").decode("ascii", "ignore")):
        from recipe.speech.lexicons.bliss import parse_bliss

        entries = iter(parse_bliss(content, path))
    else:
        entries = parse_dictionary(decode_text(content, path), path)
    lexicon = Lexicon.of(entry for entry in entries if entry[0].lower() not in _SILENCE_WORDS)
    if not lexicon.words:
        raise DataError(f"{path}: has no words")
    return lexicon


def write_lexicon(lexicon: Lexicon, path: FilePath) -> None:
    """Writes Kaldi's lexiconp.txt: on each line a word, a probability and the units."""
    lines = (f"{word}\t{float(each.probability)!r}\t{' '.join(each.units)}\n" for word, each in lexicon.entries())
    write_text(path, "".join(lines), checksum=True)


def find_lexicons(folder: Path) -> list[Path]:
    """The files that a corpus folder has under the first of the usual names of a lexicon."""
    for subfolder in _FOLDERS:
        for name in _NAMES:
            found = [*(folder / subfolder).glob(name), *(folder / subfolder).glob(f"{name}.gz")]
            if files := sorted(path for path in found if path.is_file() and not path.name.startswith(".")):
                return files
    return []
