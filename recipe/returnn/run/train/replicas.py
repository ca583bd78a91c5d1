"""The replicas of a data-parallel training, on a `tf.distribute` strategy."""

import logging
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from recipe.base.errors import BoulderError
from recipe.base.files import FilePath, reason
from recipe.returnn.run.train.interruption import Interrupted
from recipe.returnn.run.workers import Worker

log = logging.getLogger(__name__)


class Share(NamedTuple):
    """A replica's sequences, and the row of the whole batch at which they begin."""

    indices: np.ndarray
    first_row: int


class Team:
    """All replicas, as one worker sees them. A single replica needs no strategy."""

    def __init__(self, worker: Worker, strategy: tf.distribute.Strategy | None = None) -> None:
        self.worker, self.size, self._strategy = worker, worker.count * worker.replicas, strategy
        self._count = tf.function(lambda flag: self.run(lambda _: self.sum(flag)), autograph=False)

    @classmethod
    def form(cls, worker: Worker, device_type: str, model: FilePath, start: str) -> Self:
        """Call this before TensorFlow has computed anything. `model` and `start` are those of `Worker.meeting`."""
        if (size := worker.count * worker.replicas) > 1:
            log.info("Each batch is shared among %d replicas, %d in each process", size, worker.replicas)
        if worker.count == 1:
            devices = [f"/{device_type}:{number}" for number in range(worker.replicas)]
            return cls(worker, tf.distribute.MirroredStrategy(devices) if len(devices) > 1 else None)
        if device_type == "CPU" and worker.replicas > 1:
            raise BoulderError(f"on CPUs, {worker.count} workers need num_replicas = {worker.count}")
        with worker.meeting(model, start) as addresses:
            resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
                tf.train.ClusterSpec({"worker": addresses}),
                task_type="worker",
                task_id=worker.rank,
                num_accelerators={"GPU": worker.replicas if device_type == "GPU" else 0},
                rpc_layer="grpc",
            )
            options = tf.distribute.experimental.CommunicationOptions(bytes_per_pack=32 * 2**20)
            handler = signal.getsignal(signal.SIGTERM)
            try:
                strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
            except (RuntimeError, tf.errors.OpError) as error:
                raise BoulderError(f"the workers at {', '.join(addresses)} can't connect: {reason(error)}") from None
            signal.signal(signal.SIGTERM, handler)  # TensorFlow has put in one that ignores the signal.
        return cls(worker, strategy)

    @property
    def devices(self) -> Sequence[str]:
        """Those of this worker's replicas."""
        assert self._strategy is not None
        return self._strategy.extended.worker_devices

    def shares(self, indices: np.ndarray) -> list[Share]:
        """A batch cut up among all replicas. With too few sequences, the last shares are empty."""
        parts = np.array_split(indices, self.size)
        return list(map(Share, parts, accumulate(map(len, parts), initial=0)))

    def own_shares(self, indices: np.ndarray) -> list[Share]:
        first = self.worker.rank * self.worker.replicas
        return self.shares(indices)[first : first + self.worker.replicas]

    def run(self, function: Callable[[int], Any]) -> Any:
        """Traces `function` with the number of each of this worker's replicas, and gives the first one's result."""
        assert self._strategy is not None
        numbers = self._strategy.experimental_distribute_values_from_function(
            lambda context: context.replica_id_in_sync_group % self.worker.replicas
        )
        return self._strategy.experimental_local_results(self._strategy.run(function, args=(numbers,)))[0]

    @staticmethod
    def sum(tensors: Any) -> Any:
        """Within `run`: the sum over all replicas of each tensor in a structure."""
        placed = tf.nest.map_structure(tf.identity, tensors)  # An argument of the trace has no device yet.
        return tf.distribute.get_replica_context().all_reduce("SUM", placed)

    def any(self, flag: bool) -> bool:
        """Whether any worker says True. It returns only once all have asked."""
        return flag if self.worker.count == 1 else bool(self._count(tf.constant(float(flag))))

    @contextmanager
    def together(self) -> Iterator[None]:
        """No worker leaves the block before all have reached its end, and the loss of one interrupts the others."""
        try:
            yield
            self.any(False)
        except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
            if self.worker.count == 1:
                raise
            log.debug("%s", error)
            raise Interrupted("Another worker has ended, or can't be reached. See its log.") from None
