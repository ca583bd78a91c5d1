"""Decoding in Python, from the CTC output that a network has stored for each utterance."""

from collections.abc import Callable

import numpy as np

from recipe.base.errors import BoulderError
from recipe.base.files import FilePath, atomic_path
from recipe.returnn.data.hdf import HDFDataset
from recipe.returnn.data.vocabulary import Vocabulary


def decode_all(
    log_probs: FilePath, output: FilePath, decode: Callable[[np.ndarray, Vocabulary], str], vocabulary: Vocabulary
) -> None:
    """Writes a Python dict from the tag of each sequence in the HDF file `log_probs` to its text."""
    with (
        HDFDataset([log_probs]) as dataset,
        atomic_path(output, checksum=True) as partial,
        partial.open("w", encoding="utf-8") as file,
    ):
        file.write("{\n")
        for index, tag in enumerate(dataset.tags):
            try:
                text = decode(dataset.read(index, "data"), vocabulary)
            except Exception as error:
                error.add_note(f"while decoding the utterance {tag!r}")
                raise
            if not isinstance(text, str):
                raise BoulderError(f"{decode.__qualname__} gave a {type(text).__name__} for {tag!r}, and not text")
            file.write(f"{tag!r}: {str(text)!r},\n")
        file.write("}\n")
