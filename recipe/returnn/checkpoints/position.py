"""How far a training's last checkpoint is into its unfinished epoch, for those who only watch the training."""

import os
from contextlib import suppress
from pathlib import Path

from recipe.base.files import FilePath


def position_file(model: FilePath) -> Path:
    return Path(f"{os.fspath(model)}.position")


def save_position(model: FilePath, epochs: float) -> None:
    with suppress(OSError):  # Resuming doesn't need it.
        position_file(model).write_text(f"{epochs!r}\n")


def saved_position(model: FilePath) -> float:
    """In epochs, so 6.5 is half way through epoch 7. It is 0 if no epoch is saved unfinished."""
    with suppress(OSError, ValueError):
        return float(position_file(model).read_text())
    return 0.0
