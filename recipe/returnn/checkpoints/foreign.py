"""Where other toolkits' checkpoint formats register. Importing this module doesn't load h5py."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from recipe.base.files import FilePath

if TYPE_CHECKING:
    from recipe.returnn.checkpoints.checkpoint import Checkpoint


class ForeignFormat(Protocol):
    """Another toolkit's checkpoints, which can be read wherever ours can."""

    def read(self, path: FilePath) -> Checkpoint | None:
        """The checkpoint, or None if `path` is not of this format."""

    def existing(self, model: FilePath) -> dict[int, Path]:
        """The files that exist for the config's `model`, by epoch."""

    def write(self, model: FilePath, checkpoint: Checkpoint) -> None:
        """Writes the files of a finished epoch for the config's `model`."""

    def remove(self, model: FilePath, epoch: int) -> None:
        """Removes what `write` wrote for an epoch, as far as it exists."""


FOREIGN_FORMATS: list[ForeignFormat] = []
