"""The processes of one training: which of them this is, how they find each other, and how they stop."""

import json
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Self

from recipe.base.errors import BoulderError
from recipe.base.files import FilePath, read_text, write_text

log = logging.getLogger(__name__)

_SECONDS_TO_WAIT = 900


class Interrupted(Exception):
    """A signal or the loss of another worker has stopped the training. It can resume."""


@dataclass(frozen=True)
class Worker:
    """Process `rank` of `count`, each with `replicas` copies of the model. `local_rank` counts within its node."""

    rank: int = 0
    count: int = 1
    replicas: int = 1
    local_rank: int = 0

    @classmethod
    def from_environment(cls, num_replicas: int) -> Self:
        """This process, as Slurm's variables describe it. `num_replicas` is the total over all workers."""
        # Unlike SLURM_NTASKS, this is set only where srun has really started several processes.
        count, rank = _number("SLURM_STEP_NUM_TASKS", 1), _number("SLURM_PROCID", 0)
        if count <= 1 or (num_replicas == 1 and rank == 0):  # The latter may be a shell from `srun --pty`.
            return cls(replicas=num_replicas)
        if num_replicas % count:
            raise BoulderError(f"Slurm started {count} tasks, so num_replicas ({num_replicas}) must be a multiple")
        return cls(rank, count, num_replicas // count, _number("SLURM_LOCALID", 0))

    @property
    def is_chief(self) -> bool:
        """The chief alone writes files."""
        return self.rank == 0

    @contextmanager
    def rendezvous(self, model: FilePath, start: str) -> Iterator[list[str]]:
        """Waits for all workers and gives their addresses. Connect within the block. All must name the same `start`.

        Addresses go through files beside the checkpoints, since Slurm's node names need not resolve, and since a
        fixed port may be taken.
        """
        run = ".".join(os.environ.get(f"SLURM_{name}", "0") for name in ("JOB_ID", "RESTART_COUNT", "STEP_ID"))
        files = [Path(model).with_name(f".{Path(model).name}.worker.{run}.{rank}") for rank in range(self.count)]
        write_text(files[self.rank], json.dumps([_free_address(), start]))
        log.info("Waiting for all %d workers", self.count)
        deadline = time.monotonic() + _SECONDS_TO_WAIT
        # Listing the folder makes a network file system look again.
        while absent := {file.name for file in files} - set(os.listdir(files[0].parent)):
            if time.monotonic() > deadline:
                raise BoulderError(
                    f"{files[0].with_name(min(absent))}: no worker wrote this within {_SECONDS_TO_WAIT} s."
                    " All nodes must share that folder."
                )
            time.sleep(0.1)
        addresses, starts = zip(*(json.loads(read_text(file)) for file in files), strict=True)
        if len(set(starts)) > 1:
            raise BoulderError(f"the workers see different checkpoints of {model}: they would start {starts}")
        yield list(addresses)
        with suppress(OSError):  # All workers have connected, so all have read the file.
            files[self.rank].unlink()


@contextmanager
def deferred_sigterm() -> Iterator[list[int]]:
    """Within the block, SIGTERM only adds itself to the list, so that the training can save a checkpoint first."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():  # Only the main thread can handle signals.
        yield received
        return
    previous = signal.signal(signal.SIGTERM, lambda number, frame: received.append(number))
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL if previous is None else previous)


def terminate() -> NoReturn:
    """Ends the process by SIGTERM, so that a manager resubmits it.

    That also skips TensorFlow's shutdown, which would wait for workers that are gone.
    """
    signal.raise_signal(signal.SIGTERM)
    raise SystemExit(128 + signal.SIGTERM)


def _number(variable: str, default: int) -> int:
    value = os.environ.get(variable) or str(default)
    if not value.isdecimal():
        raise BoulderError(f"{variable} must be a whole number, not {value!r}")
    return int(value)


def _free_address() -> str:
    host = os.environ.get("BOULDER_HOST") or socket.gethostname()
    try:
        with socket.socket() as probe:
            probe.bind((host, 0))
            return f"{host}:{probe.getsockname()[1]}"
    except OSError as error:
        raise BoulderError(f"{host!r} is no address of this node ({error.strerror}). Set BOULDER_HOST.") from None
