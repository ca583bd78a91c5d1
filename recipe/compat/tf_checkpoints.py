"""RETURNN's TensorFlow checkpoints: `PREFIX.index`, `PREFIX.data-00000-of-00001` and `PREFIX.meta`."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from recipe.base.errors import DataError
from recipe.base.files import FilePath, reason, writing
from recipe.returnn.checkpoints.parameter_names import returnn_name
from recipe.returnn.run.runtime import import_tensorflow

if TYPE_CHECKING:  # Every experiment imports this module, and need not wait for h5py.
    from recipe.returnn.checkpoints.checkpoint import Checkpoint

_STEP = "global_step"
_DATA = ".data-00000-of-00001"
_EXTENSION = re.compile(r"\.(index|meta|data-[0-9]{5}-of-[0-9]{5})$")


class TensorFlowFormat:
    """Lets the engine read RETURNN's checkpoints wherever it reads its own, and save them beside its own."""

    def read(self, path: FilePath) -> Checkpoint | None:
        prefix = returnn_prefix(path)
        return None if prefix is None else read_variables(prefix)

    def existing(self, model: FilePath) -> dict[int, Path]:
        return returnn_checkpoints(model)

    def write(self, model: FilePath, checkpoint: Checkpoint) -> None:
        write_variables(f"{os.fspath(model)}.{checkpoint.epoch:03d}", checkpoint.params, checkpoint.step)

    def remove(self, model: FilePath, epoch: int) -> None:
        for extension in (".index", ".meta", _DATA):  # Without its index, the rest is no checkpoint.
            with writing(path := Path(f"{os.fspath(model)}.{epoch:03d}{extension}")):
                path.unlink(missing_ok=True)


def returnn_prefix(path: FilePath) -> str | None:
    """The prefix, if `path` is that of an existing checkpoint of RETURNN's or one of its files."""
    prefix = _EXTENSION.sub("", os.fspath(path))
    return prefix if os.path.isfile(f"{prefix}.index") else None


def returnn_checkpoints(model: FilePath) -> dict[int, Path]:
    """The `.index` files that RETURNN wrote for the config's `model`, by rising epoch."""
    folder, prefix = os.path.split(model)
    pattern = re.compile(re.escape(prefix) + r"(?:\.pretrain)?\.([0-9]{3,})\.index")
    names = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
    matches = filter(None, map(pattern.fullmatch, names))
    return dict(sorted((int(match[1]), Path(folder, match[0])) for match in matches))


def read_variables(prefix: str) -> Checkpoint:
    """Reads a TensorFlow checkpoint. Its epoch is the number at the end of `prefix`, or else 0."""
    from recipe.returnn.checkpoints.checkpoint import Checkpoint

    tf = import_tensorflow()
    try:
        reader = tf.train.load_checkpoint(prefix)
        params = {name: np.asarray(reader.get_tensor(name)) for name in reader.get_variable_to_shape_map()}
    except (tf.errors.OpError, RuntimeError, ValueError, IndexError) as error:
        raise DataError(f"{prefix}: can't be read as a TensorFlow checkpoint: {reason(error)}") from None
    # A link such as best.index leads to the file whose name has the epoch.
    names = (prefix, os.path.realpath(f"{prefix}.index").removesuffix(".index"))
    epoch = next((int(match[1]) for name in names if (match := re.search(r"\.([0-9]+)$", name))), 0)
    step = int(params.pop(_STEP, 0))
    return Checkpoint(params=params, epoch=epoch, step=step)


def write_variables(path: FilePath, params: Mapping[str, np.ndarray], step: int = 0) -> Path:
    """Writes the three files and returns the index, which comes last, so that a checkpoint is whole or absent."""
    tf = import_tensorflow()
    prefix = Path(_EXTENSION.sub("", os.fspath(path)))
    named = {returnn_name(name): array for name, array in params.items()} | {_STEP: np.asarray(step, np.int64)}
    if len(named) <= len(params):
        raise DataError(f"{prefix}: two parameters would have one name in RETURNN's spelling. Rename a layer.")
    arrays = dict(sorted(named.items()))
    with writing(prefix):
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{prefix.name}.", dir=prefix.parent) as folder, tf.device("CPU"):
            partial = os.path.join(folder, "partial")
            tensors = [tf.constant(array) for array in arrays.values()]
            try:
                tf.raw_ops.SaveV2(
                    prefix=partial, tensor_names=list(arrays), shape_and_slices=[""] * len(arrays), tensors=tensors
                )
            except tf.errors.OpError as error:
                raise OSError(error.message) from None
            Path(f"{partial}.meta").touch()  # RETURNN only asks whether the graph's file exists.
            Path(f"{prefix}.index").unlink(missing_ok=True)
            for extension in (_DATA, ".meta", ".index"):
                os.replace(partial + extension, f"{prefix}{extension}")
    return Path(f"{prefix}.index")


def convert_checkpoint(source: FilePath, target: FilePath, *, overwrite: bool = False) -> Path:
    """Converts a checkpoint between Boulder's format and RETURNN's, and returns the file written.

    Args:
        source: A checkpoint in either format.
        target: A name that ends in .h5 for Boulder's format, or else the prefix for RETURNN's, which holds only the
            parameters and the step.
        overwrite: Replace `target` if it exists.
    """
    from recipe.returnn.checkpoints.checkpoint import read_checkpoint, write_checkpoint

    is_ours = os.fspath(target).endswith(".h5")
    if not overwrite and (os.path.exists(target) or returnn_prefix(target)):
        raise DataError(f"{target}: exists already. Remove it, or choose another name.")
    checkpoint = read_checkpoint(source, optimizer=is_ours)
    if not is_ours:
        return write_variables(target, checkpoint.params, checkpoint.step)
    write_checkpoint(target, checkpoint)
    return Path(target)
