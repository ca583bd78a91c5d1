"""Starting TensorFlow quietly, on the device and with the threads that were asked for."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from recipe.base.errors import BoulderError
from recipe.base.garbage_collection import without_full_collections
from recipe.returnn.run.workers import Worker

log = logging.getLogger(__name__)


def prepare_environment() -> None:
    """Call this before anything can import TensorFlow, as a config may. The user's own settings win."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    threads = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if threads.isdecimal() and int(threads) > 0:
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", threads)
        os.environ.setdefault("TF_NUM_INTEROP_THREADS", threads)


def import_tensorflow() -> Any:
    """Imports it without its start-up noise, and fixes no device."""
    with _quietly(), _hidden("keras"), without_full_collections():
        import tensorflow

    return tensorflow


def start_tensorflow(device: str | None) -> None:
    """`device` is "cpu", "gpu", or None for a GPU if there is one."""
    choose_devices(device, Worker())
    with _quietly():
        import_tensorflow().config.list_logical_devices()


def choose_devices(device: str | None, worker: Worker) -> str:
    """Makes a device visible for each of the worker's replicas, and returns their type."""
    tf, wanted = import_tensorflow(), worker.replicas
    with _quietly():
        found = tf.config.list_physical_devices("GPU")
    gpus = [] if device == "cpu" else found
    if len(gpus) < wanted and (gpus or device == "gpu"):
        need = "device is 'gpu'" if wanted == 1 else f"num_replicas asks for {wanted} GPUs in this process"
        raise BoulderError(
            f"{need}, but TensorFlow sees {len(gpus) or 'none'}"
            f" (CUDA_VISIBLE_DEVICES is {os.environ.get('CUDA_VISIBLE_DEVICES')!r})."
            " Check the driver and the CUDA libraries (the extra 'gpu'), or use the CPU:"
            " ASR_DEVICE=cpu for jobs, device = 'cpu' in a config."
        )
    # Slurm shows the workers of one node either all of its GPUs, or each its own.
    first = worker.local_rank * wanted
    gpus = gpus[first : first + wanted] if len(gpus) >= first + wanted else gpus[:wanted]
    try:
        tf.config.set_visible_devices(gpus, "GPU")
        if wanted > 1 and not gpus:
            cpu = tf.config.list_physical_devices("CPU")[0]
            tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * wanted)
    except RuntimeError:  # A caller in this process has used TensorFlow already, which fixes the devices.
        if wanted > 1:
            raise BoulderError("num_replicas needs a process in which TensorFlow has not computed yet") from None
    cpu_name = f"the CPU, threads: {os.environ.get('TF_NUM_INTRAOP_THREADS', 'all')}"
    log.info("TensorFlow %s on %s", tf.__version__, ", ".join(gpu.name for gpu in gpus) or cpu_name)
    return "GPU" if gpus else "CPU"


@contextmanager
def _hidden(module: str) -> Iterator[None]:
    """TensorFlow loads Keras if it can, which costs time and memory. `tf.keras` still loads it on first use."""
    sys.modules.setdefault(module, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules[module] is None:
            del sys.modules[module]


@contextmanager
def _quietly() -> Iterator[None]:
    """TensorFlow's libraries write to the descriptor while they load, before any log level applies."""
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as capture:
        os.dup2(capture.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
            capture.seek(0)
            for line in capture.read().decode(errors="replace").splitlines():
                log.debug("TensorFlow: %s", line)
