"""From our checkpoints to RETURNN's, and back."""

import os
from pathlib import Path

from recipe.returnn.data.files import DataError, FilePath
from recipe.returnn.training.checkpoint import read_checkpoint, write_checkpoint
from recipe.returnn.training.returnn_checkpoint import returnn_prefix, write_variables


def convert_checkpoint(source: FilePath, target: FilePath, *, overwrite: bool = False) -> Path:
    """Writes our format if `target` ends in .h5, and else RETURNN's, which holds only the parameters and the step."""
    is_ours = os.fspath(target).endswith(".h5")
    if not overwrite and (os.path.exists(target) or returnn_prefix(target)):
        raise DataError(f"{target}: exists already. Remove it, or choose another name.")
    checkpoint = read_checkpoint(source, optimizer=is_ours)
    if not is_ours:
        return write_variables(target, checkpoint.params, checkpoint.step)
    write_checkpoint(target, checkpoint)
    return Path(target)
