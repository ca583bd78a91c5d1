"""Scores and learning rates as TensorBoard's events."""

import logging
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import tensorflow as tf

from recipe.base.errors import DataError
from recipe.base.files import atomic_path, reason, writing

log = logging.getLogger(__name__)

_Event = tf.compat.v1.Event
_NAME = re.compile(r"events\.out\.tfevents\.([0-9]+)\.boulder")


class Events:
    """Writes TensorBoard's event file. A curve "epoch/NAME" runs over epochs, and "step/NAME" over steps.

    Each run begins a file with what the last one wrote up to `epoch` and `step`, and removes the older files. So no
    curve runs backwards where a training has resumed, and a TensorBoard that is open notices the change.
    """

    def __init__(self, folder: Path, *, epoch: int, step: int) -> None:
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            old = {int(match[1]): path for path in folder.iterdir() if (match := _NAME.fullmatch(path.name))}
        self._path = folder / f"events.out.tfevents.{max(old, default=0) + 1:06d}.boulder"
        scratch = folder / ".events"  # TensorBoard reads every file that has "tfevents" in its name.
        with self._writing(), atomic_path(scratch) as partial:
            self._writer = tf.io.TFRecordWriter(str(partial.absolute()))
            self._writer.write(_Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
            for event in _undamaged_events(old[max(old)]) if old else ():
                if event.step <= (epoch if event.summary.value[0].tag.startswith("epoch/") else step):
                    self._writer.write(event.SerializeToString())
            self._writer.flush()
        with self._writing():
            scratch.replace(self._path)
            for path in old.values():
                path.unlink()

    def add(self, axis: str, position: int, values: Mapping[str, float]) -> None:
        event = _Event(wall_time=time.time(), step=position)
        for name, value in values.items():
            event.summary.value.add(tag=f"{axis}/{name}", simple_value=value)
        with self._writing():
            self._writer.write(event.SerializeToString())
            self._writer.flush()

    def close(self) -> None:
        with suppress(tf.errors.OpError):  # All is flushed, or has failed and been reported.
            self._writer.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with writing(self._path):
                yield
        except tf.errors.OpError as error:
            raise DataError(f"{self._path}: can't be written: {reason(error).rpartition('; ')[2]}") from None


def read_events(path: Path) -> Iterator["tf.compat.v1.Event"]:
    """The events of a file that hold values. A last record that a kill has torn is no error, but damage is."""
    try:
        for record in tf.data.TFRecordDataset(str(path.absolute())).as_numpy_iterator():
            if (event := _Event.FromString(record)).summary.value:
                yield event
    except tf.errors.DataLossError as error:
        if "truncated record" not in error.message:
            raise DataError(f"{path}: is damaged: a checksum is wrong") from None


def _undamaged_events(path: Path) -> Iterator["tf.compat.v1.Event"]:
    try:
        yield from read_events(path)
    except DataError as error:
        log.warning("%s. TensorBoard's curves will lack the points from there up to now.", error)
