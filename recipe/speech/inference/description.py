"""What both kinds of exported model have: `model.json`, the files that it names, and their checksums.

It imports little, since a model in ONNX must open quickly and without most of Boulder's dependencies.
"""

import json
import math
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from recipe.base.errors import BoulderError, DataError
from recipe.base.files import atomic_path, read_text, sha256_of, write_text
from recipe.base.options import parse_options
from recipe.returnn.data.vocabulary import Vocabulary, load_vocabulary
from recipe.speech.decoding.hotwords import checked_hotwords
from recipe.speech.decoding.options import LexiconOptions, PrefixOptions
from recipe.speech.frontends.known import FRONTENDS, KnownFrontend
from recipe.speech.fusion.network import FusionOptions

FORMAT, ONNX_FORMAT = "boulder-model", "boulder-onnx-model"
DESCRIPTION, REFUSAL = "model.json", "NOT_EXPORTED.txt"
# Unlike the hidden checksums of `base.files`, this one is copied by `cp folder/* elsewhere`.
CHECKSUMS = "SHA256SUMS"
# Version 2 may have a decoder or another front end than log-mel. Others stay at 1, which the first release reads.
_VERSIONS = {FORMAT: (1, 2), ONNX_FORMAT: (1,)}
_DEFAULT_FRONTEND = "log-mel"
# The options of each kind of decoder.
_DECODERS: dict[str, type] = {"lexicon": LexiconOptions, "prefix": PrefixOptions, "fusion": FusionOptions}


@dataclass(frozen=True, kw_only=True)
class Description:
    """The checked contents of an exported model's folder, apart from its network.

    Args:
        folder: Where it was read from.
        features: The front end.
        max_seconds: The default length above which a recording is cut.
        vocabulary: The labels.
        vocabulary_options: What they were loaded from.
        decoder: The options of what is done with the network's output. Empty if the engine does it all.
    """

    folder: Path
    features: KnownFrontend
    max_seconds: float
    vocabulary: Vocabulary
    vocabulary_options: Mapping[str, Any]
    decoder: Mapping[str, Any]


def reads_frames(decoder: Mapping[str, Any]) -> bool:
    """Whether this decoder searches the network's log-probabilities of each frame."""
    return decoder.get("kind") in ("lexicon", "prefix")


def checked_max_seconds(seconds: Any) -> float:
    if not (isinstance(seconds, int | float) and 1 <= seconds < math.inf):
        raise BoulderError(f"max_seconds must be a number from 1, not {seconds!r}")
    return seconds


def read_json(folder: Path) -> dict[str, Any]:
    """The content of `model.json`, which has a known format and version."""
    path = folder / DESCRIPTION
    if not path.is_file():
        if (folder / REFUSAL).is_file():
            raise DataError(f"{folder}: the model could not be exported: {read_text(folder / REFUSAL).strip()}")
        raise DataError(f"{folder}: has no {DESCRIPTION}. Give an exported model, such as output/asr/model.")
    try:
        stored = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path}: is not JSON: {error}") from None
    if not isinstance(stored, dict) or stored.get("format") not in (*_VERSIONS,):
        raise DataError(f"{path}: is not the description of an exported model")
    if stored.get("version") not in (versions := _VERSIONS[stored["format"]]):
        raise DataError(
            f"{path}: has format version {stored.get('version')!r}; this Boulder reads up to {versions[-1]}"
        )
    return stored


def read_description(folder: Path, stored: Mapping[str, Any]) -> Description:
    """Verifies the folder's checksums, and opens what `stored`, its `model.json`, names."""
    _verify_checksums(folder)
    with interpreting(folder):
        vocabulary = _located(stored["vocabulary"], folder)
        return Description(
            folder=folder,
            features=FRONTENDS[stored.get("frontend", _DEFAULT_FRONTEND)](**stored["features"]),
            max_seconds=checked_max_seconds(stored["max_seconds"]),
            vocabulary=load_vocabulary(vocabulary),
            vocabulary_options=vocabulary,
            decoder=_checked_decoder(_located(stored.get("decoder", {}), folder)),
        )


@contextmanager
def interpreting(folder: Path) -> Iterator[None]:
    """Turns whatever the values in `model.json` cause in the block into an error that names that file."""
    try:
        yield
    except DataError:
        raise
    except BoulderError as error:
        raise DataError(f"{folder / DESCRIPTION}: {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise DataError(f"{folder / DESCRIPTION}: is damaged ({type(error).__name__}: {error})") from None


def write_description(
    folder: Path,
    file_format: str,
    *,
    features: KnownFrontend,
    max_seconds: float,
    vocabulary: Mapping[str, Any],
    decoder: Mapping[str, Any],
    network: Mapping[str, Any],
    network_files: Iterable[str] = (),
) -> None:
    """Writes `model.json`, copies of the vocabulary's and the decoder's files, and the checksums.

    `network` has the further entries of `model.json`, and `network_files` names further files for the checksums.
    """
    (frontend,) = [name for name, kind in FRONTENDS.items() if type(features) is kind]
    parts = {"vocabulary": _copy_files("vocabulary", vocabulary, folder)}
    parts |= {"decoder": _copy_files("decoder", decoder, folder)} if decoder else {}
    is_plain = not decoder and frontend == _DEFAULT_FRONTEND
    stored: dict[str, Any] = {"format": file_format, "version": _VERSIONS[file_format][0 if is_plain else -1]}
    stored |= {} if frontend == _DEFAULT_FRONTEND else {"frontend": frontend}
    stored |= {"features": asdict(features), "max_seconds": max_seconds, **parts, **network}
    write_text(folder / DESCRIPTION, json.dumps(stored, indent=1) + "\n")
    files = [name for part in parts.values() for key, name in part.items() if key.endswith("_file")]
    names = [*files, *network_files, DESCRIPTION]
    write_text(folder / CHECKSUMS, "".join(f"{sha256_of(folder / name)}  {name}\n" for name in names))


def _copy_files(part: str, given: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Copies the files of a part of the model into `folder`, and returns its options with the names of the copies."""
    options = {key: value for key, value in given.items() if not key.endswith("_file")}
    for key, source in given.items():
        if key.endswith("_file") and source is not None:
            # The suffix is kept, since it tells the file's format.
            options[key] = f"{part}-{key.removesuffix('_file')}{''.join(Path(source).suffixes)}"
            with atomic_path(folder / options[key]) as partial:
                shutil.copyfile(source, partial)
    return options


def _verify_checksums(folder: Path) -> None:
    """A folder without the list passes, as the first release wrote none."""
    listing = folder / CHECKSUMS
    if not listing.exists():
        return
    entries = [re.fullmatch(r"([0-9a-f]{64}) [ *]([^/]+)", line) for line in read_text(listing).splitlines()]
    digests = {entry[2]: entry[1] for entry in entries if entry}
    if len(digests) != len(entries) or DESCRIPTION not in digests:
        raise DataError(f"{listing}: is damaged. Copy it again, or delete it to use the model unchecked.")
    for name, digest in digests.items():
        if not (folder / name).is_file():
            raise DataError(f"{folder / name}: is missing, though {CHECKSUMS} lists it")
        if sha256_of(folder / name) != digest:
            raise DataError(
                f"{folder / name}: is damaged: it has changed since the export. If you edited it, delete {listing}"
            )


def _checked_decoder(options: dict[str, Any]) -> dict[str, Any]:
    if options:
        if options["kind"] not in _DECODERS:
            raise BoulderError(f"has a decoder of the kind {options['kind']!r}, which this Boulder lacks")
        parse_options(_DECODERS[options["kind"]], options, "decoder")
        checked_hotwords(options.get("hotwords", {}))
    return options


def _located(options: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The options with full paths. Whatever they name, only files in `folder` are read."""
    files = {key: str(folder / Path(name).name) for key, name in options.items() if key.endswith("_file")}
    return {**options, **files}
