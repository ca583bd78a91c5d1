"""The replicas of a data-parallel training, on a `tf.distribute` strategy."""

import logging
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from recipe.base.errors import BoulderError
from recipe.base.files import FilePath, reason
from recipe.returnn.run.train.distribution.workers import Interrupted, Worker

log = logging.getLogger(__name__)

_LOST_WORKER = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)


class Share(NamedTuple):
    """A replica's sequences, and the row of the whole batch at which they begin."""

    indices: np.ndarray
    first_row: int


class Replicas:
    """All copies of the model in a training, as one worker sees them. A single replica needs no strategy."""

    def __init__(self, worker: Worker, strategy: tf.distribute.Strategy | None = None) -> None:
        self.worker, self.count, self._strategy = worker, worker.count * worker.replicas, strategy
        self._sum_of_flags = tf.function(lambda flag: self.run(lambda _: self.sum(flag)), autograph=False)

    @classmethod
    def connect(cls, worker: Worker, device_type: str, model: FilePath, start: str) -> Self:
        """Connects to the other workers, if there are any. Call it before TensorFlow has computed anything.

        Args:
            worker: This process.
            device_type: "CPU" or "GPU".
            model: The prefix of the checkpoints, beside which the workers leave their addresses.
            start: The position from which this worker would train. All workers must agree on it.
        """
        if (size := worker.count * worker.replicas) > 1:
            log.info("Each batch is shared among %d replicas, %d in each process", size, worker.replicas)
        if worker.count == 1:
            devices = [f"/{device_type}:{number}" for number in range(worker.replicas)]
            return cls(worker, tf.distribute.MirroredStrategy(devices) if len(devices) > 1 else None)
        if device_type == "CPU" and worker.replicas > 1:
            raise BoulderError(f"on CPUs, {worker.count} workers need num_replicas = {worker.count}")
        with worker.rendezvous(model, start) as addresses:
            _bypass_proxies(addresses)
            # TensorFlow binds its server to 0.0.0.0, whatever the address in the cluster spec says.
            log.warning(
                "This worker's port %s is open on all network interfaces, and TensorFlow runs what is sent there"
                " without authentication. Train on several nodes only in a network that you trust.",
                addresses[worker.rank].rpartition(":")[2],
            )
            resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
                tf.train.ClusterSpec({"worker": addresses}),
                task_type="worker",
                task_id=worker.rank,
                num_accelerators={"GPU": worker.replicas if device_type == "GPU" else 0},
                rpc_layer="grpc",
            )
            handler = signal.getsignal(signal.SIGTERM)
            try:
                strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver, _communication(device_type))
            except (RuntimeError, tf.errors.OpError) as error:
                raise BoulderError(f"the workers at {', '.join(addresses)} can't connect: {reason(error)}") from None
            signal.signal(signal.SIGTERM, handler)  # TensorFlow has put in one that ignores the signal.
        return cls(worker, strategy)

    @property
    def devices(self) -> Sequence[str]:
        """The devices of this worker's replicas."""
        assert self._strategy is not None
        return self._strategy.extended.worker_devices

    def shares(self, indices: np.ndarray) -> list[Share]:
        """A batch cut up among all replicas. With too few sequences, the last shares are empty."""
        parts = np.array_split(indices, self.count)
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
        return flag if self.worker.count == 1 else bool(self._sum_of_flags(tf.constant(float(flag))))

    def barrier(self) -> None:
        """Returns once all workers have called it."""
        self.any(False)

    @contextmanager
    def together(self) -> Iterator[None]:
        """No worker leaves the block before all have reached its end, and the loss of one interrupts the others."""
        try:
            yield
            self.barrier()
        except _LOST_WORKER as error:
            if self.worker.count == 1:
                raise
            log.debug("%s", error)
            raise Interrupted("Another worker has ended, or can't be reached. See its log.") from None
        self._leave()

    def _leave(self) -> None:
        """Keeps this process alive until all have passed the last barrier.

        A worker that passes a barrier and exits can break that barrier for a slower one. So a second barrier follows,
        which may break: nobody passes it before all have passed the first, and by then all work is done.
        """
        with suppress(tf.errors.OpError):
            self.barrier()


def _communication(device_type: str) -> tf.distribute.experimental.CommunicationOptions:
    """Unless asked for NCCL, TensorFlow sends even the gradients of GPUs through host memory and gRPC."""
    ways = tf.distribute.experimental.CommunicationImplementation
    way = ways.NCCL if device_type == "GPU" else ways.AUTO
    return tf.distribute.experimental.CommunicationOptions(bytes_per_pack=32 * 2**20, implementation=way)


def _bypass_proxies(addresses: Sequence[str]) -> None:
    """gRPC would send the workers' traffic to `http_proxy` or `https_proxy`, which jobs inherit from a login node."""
    hosts = [address.rpartition(":")[0] for address in addresses]
    os.environ["no_grpc_proxy"] = ",".join(filter(None, [os.environ.get("no_grpc_proxy"), *hosts]))  # noqa: SIM112
