"""The one spelling of a transcript, which corpora, tokenizers and scoring share."""

import re
import unicodedata
from typing import Literal

# Unicode normalisation sorts each run of accents in quadratic time. No script has a run this long, so we may cut there.
_LONG_RUN = re.compile(r"([^\w\s]{100})")
_PRINTABLE_ASCII = bytes(range(0x20, 0x7F))  # Deleting these is several times faster than `isprintable`.


def normalized(text: str, form: Literal["NFC", "NFD"] = "NFC") -> str:
    """`text` in a Unicode normal form, in linear time. NFC composes accents with their letters, NFD separates them."""
    return text if text.isascii() else "".join(unicodedata.normalize(form, part) for part in _LONG_RUN.split(text))


def tidy(text: str) -> str:
    """`text` with composed accents (NFC) and single spaces between its words. Letter case and punctuation stay."""
    text = text if text.isascii() else normalized(text)
    # The space is the only printable white space, so most transcripts need not be taken apart.
    return text.strip() if text.isprintable() and "  " not in text else " ".join(text.split())


def is_tidy(text: str) -> bool:
    """Whether `text` is printable, and `tidy` would leave it as it is."""
    is_printable = not text.encode().translate(None, _PRINTABLE_ASCII) if text.isascii() else text.isprintable()
    return is_printable and "  " not in text and normalized(text).strip() == text
