"""Decoding the output that a network has stored for each utterance."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from recipe.base.errors import BoulderError, DataError
from recipe.base.files import FilePath, atomic_path
from recipe.returnn.data.hdf import HDFDataset
from recipe.returnn.data.vocabulary import Vocabulary
from recipe.returnn.run.search.journal import Journal, Shard, output_line


class FrameDecoder(Protocol):
    """A `LexiconDecoder` or a `PrefixDecoder`."""

    options: Any

    def hypotheses(self, log_probs: np.ndarray, scales: Any, n_best: int = 1) -> list[tuple[float, str]]: ...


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


def search_shard(log_probs: FilePath, shard: Shard, decoder: FrameDecoder, scales: object, n_best: int = 1) -> None:
    """Searches those of the shard's sequences in the HDF file `log_probs` that its journal lacks."""
    with HDFDataset([log_probs]) as dataset:
        journal = Journal(shard.journal, len(dataset))
        journal.create()
        for index in range(shard.index, len(dataset), shard.count):
            if journal.has(indices := np.array([index]), 0):
                continue
            tag = dataset.tags[index]
            try:
                hypotheses = decoder.hypotheses(dataset.read(index, "data"), scales, n_best)
            except DataError as error:
                raise DataError(f"{log_probs}, utterance {tag!r}: {error}") from None
            found = [(round(score, 4), text) for score, text in hypotheses]
            journal.add(indices, 0, [output_line(tag, found, file_format="py", n_best_lists=n_best > 1)])
