"""Small parallel texts in the layout of `TranslationDataset`."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from recipe.base.errors import BoulderError
from recipe.workflow import Job, Task

SIDES = ("source", "target")


class WriteTranslationDataJob(Job):
    """`splits` has pairs of a source and a target sentence. The vocabularies are the words of all splits."""

    def __init__(self, splits: Mapping[str, Sequence[tuple[str, str]]]) -> None:
        for split, pairs in splits.items():
            if not split.isidentifier() or any(len(pair) != 2 for pair in pairs):
                raise BoulderError(f"split {split!r} needs a plain name, and pairs of sentences")
        self.splits = splits
        self.out_dir = self.output_path("data", directory=True)

    @property
    def extern_data(self) -> dict[str, Any]:
        return {key: {"dim": len(self._words(side)), "sparse": True} for side, key in enumerate(("data", "classes"))}

    def dataset(self, split: str) -> dict[str, Any]:
        return {"class": "TranslationDataset", "path": self.out_dir, "file_postfix": split}

    def _words(self, side: int) -> list[str]:
        return sorted({word for pairs in self.splits.values() for pair in pairs for word in pair[side].split()})

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        folder = Path(self.out_dir.get_path())
        for side, name in enumerate(SIDES):
            vocabulary = {word: index for index, word in enumerate(self._words(side))}
            (folder / f"{name}.vocab.pkl").write_bytes(pickle.dumps(vocabulary))
            for split, pairs in self.splits.items():
                lines = (" ".join(pair[side].split()) + "\n" for pair in pairs)
                (folder / f"{name}.{split}").write_text("".join(lines), encoding="utf-8")
