"""Small parallel texts in the layout of `TranslationDataset`."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from recipe.base.errors import DataError
from recipe.base.files import write_bytes, write_text
from recipe.workflow import Job, Task

SIDES = ("source", "target")


class WriteTranslationDataJob(Job):
    """Writes sentence pairs that a config holds, and their vocabularies, as the files of a `TranslationDataset`.

    Args:
        splits: For each split's name, its pairs of a source and a target sentence. Spaces separate the words. The
            two vocabularies have the words of all splits.

    Attributes:
        out_dir: The folder of the files.

    Example:
        data = WriteTranslationDataJob({"train": [("ein Haus", "a house")], "dev": [("Haus", "house")]})
        config = {"extern_data": data.extern_data, "train": data.dataset("train"), "dev": data.dataset("dev")}
    """

    def __init__(self, splits: Mapping[str, Sequence[tuple[str, str]]]) -> None:
        for split, pairs in splits.items():
            if not split.isidentifier() or any(len(pair) != 2 for pair in pairs):
                raise DataError(f"split {split!r} needs a plain name, and pairs of sentences")
        self.splits = splits
        self.out_dir = self.output_path("data", directory=True)

    @property
    def extern_data(self) -> dict[str, Any]:
        """The config key of that name, with the source as `data` and the target as `classes`."""
        return {key: {"dim": len(self._words(side)), "sparse": True} for side, key in enumerate(("data", "classes"))}

    def dataset(self, split: str) -> dict[str, Any]:
        """The dataset dict of one split."""
        return {"class": "TranslationDataset", "path": self.out_dir, "file_postfix": split}

    def _words(self, side: int) -> list[str]:
        return sorted({word for pairs in self.splits.values() for pair in pairs for word in pair[side].split()})

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        folder = Path(self.out_dir.get_path())
        for side, name in enumerate(SIDES):
            vocabulary = {word: index for index, word in enumerate(self._words(side))}
            write_bytes(folder / f"{name}.vocab.pkl", pickle.dumps(vocabulary), checksum=True)
            for split, pairs in self.splits.items():
                lines = (" ".join(pair[side].split()) + "\n" for pair in pairs)
                write_text(folder / f"{name}.{split}", "".join(lines), checksum=True)
