"""Starting TensorFlow quietly, on the device and with the threads that were asked for."""

import logging
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from recipe.base.errors import BoulderError, first_few
from recipe.base.garbage_collection import without_full_collections

log = logging.getLogger(__name__)

_FIND_GPUS = "import sys; sys.modules['keras'] = None; import tensorflow as tf; tf.config.list_physical_devices('GPU')"
_CUDA_FAILURE = re.compile(r"\] (.*(?:Could not (?:load|find)|Cannot dlopen|cuInit|kernel driver|kernel version).*)")
# Where an allocation fails in a copy to the GPU, in cuDNN or in the driver, TensorFlow raises errors of other kinds.
_GPU_ALLOCATION_FAILED = re.compile(r"Dst tensor is not initialized|_ALLOC_FAILED|_OUT_OF_MEMORY|RESOURCE_EXHAUSTED")


def prepare_environment() -> None:
    """Sets the variables that TensorFlow reads on import, unless the user has. Call it before executing a config."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # or TensorFlow takes all of a GPU's memory at once
    # Op by op, nearly every batch has a new shape, for which each convolution would time all of cuDNN's algorithms.
    os.environ.setdefault("TF_CUDNN_USE_AUTOTUNE", "0")
    threads = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if threads.isdecimal() and int(threads) > 0:
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", threads)
        os.environ.setdefault("TF_NUM_INTEROP_THREADS", threads)


def import_tensorflow() -> Any:
    """Imports TensorFlow without its start-up messages. The devices can still be chosen afterwards."""
    with _quietly(), _hidden("keras"), without_full_collections():
        import tensorflow

    return tensorflow


def start_tensorflow(device: str | None) -> None:
    """Starts TensorFlow on one device. `device` is "cpu", "gpu", or None for a GPU if there is one."""
    choose_devices(device)
    with _quietly():
        import_tensorflow().config.list_logical_devices()


def would_use_gpu(device: str | None) -> bool:
    """Whether `choose_devices` would choose a GPU. TensorFlow's threads can still be set afterwards."""
    with _quietly():
        return device != "cpu" and bool(import_tensorflow().config.list_physical_devices("GPU"))


def choose_devices(device: str | None, wanted: int = 1, local_rank: int = 0) -> str:
    """Makes devices visible to TensorFlow, and returns their type: "CPU" or "GPU".

    Args:
        device: "cpu", "gpu", or None for GPUs if there are any.
        wanted: How many devices this process needs, one for each replica.
        local_rank: The number of this process among the training's processes on its node.
    """
    tf = import_tensorflow()
    with _quietly():
        found = tf.config.list_physical_devices("GPU")
    gpus = [] if device == "cpu" else found
    if len(gpus) < wanted and (gpus or device == "gpu"):
        need = "device is 'gpu'" if wanted == 1 else f"num_replicas asks for {wanted} GPUs in this process"
        raise BoulderError(
            f"{need}, but TensorFlow sees {len(gpus) or 'none'}"
            f" (CUDA_VISIBLE_DEVICES is {os.environ.get('CUDA_VISIBLE_DEVICES')!r})."
            " Check the driver and the CUDA libraries (`./sis install --gpu` installs them), or use the device 'cpu'."
            + ("" if found else _why_no_gpu())
        )
    # Slurm shows the workers of one node either all of its GPUs, or each its own.
    first = local_rank * wanted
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
def reporting_out_of_memory(message: Callable[[bool], str]) -> Iterator[None]:
    """Turns running out of host or GPU memory in the block into a `BoulderError` with the text `message(of_gpu)`."""
    try:
        yield
    except Exception as error:
        tf = sys.modules.get("tensorflow")
        if isinstance(error, MemoryError):
            of_gpu = False
        elif tf and isinstance(error, tf.errors.ResourceExhaustedError):
            of_gpu = bool(tf.config.get_visible_devices("GPU")) and "device:CPU:0 by allocator" not in error.message
        elif tf and isinstance(error, tf.errors.OpError) and _GPU_ALLOCATION_FAILED.search(error.message):
            of_gpu = True
        else:
            raise
        log.debug("%s", error)
        raise BoulderError(message(of_gpu)) from None


def _why_no_gpu() -> str:
    """TensorFlow's own lines on the driver or library that failed to load.

    It logs them only once, at a verbosity that is fixed on import. So a second process looks for GPUs again.
    """
    verbose = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}
    lines = []
    with suppress(OSError, subprocess.TimeoutExpired):
        command = [sys.executable, "-c", _FIND_GPUS]
        done = subprocess.run(command, env=os.environ | verbose, capture_output=True, errors="replace", timeout=120)
        lines = [line.partition("; LD_LIBRARY_PATH")[0][:200] for line in _CUDA_FAILURE.findall(done.stderr)]
    return " TensorFlow says:\n  " + first_few(list(dict.fromkeys(lines)), 8, "\n  ") if lines else ""


@contextmanager
def _hidden(module: str) -> Iterator[None]:
    """Makes importing `module` fail within the block.

    TensorFlow imports Keras if it can, which costs time and memory, and has no switch for that. `tf.keras` still
    loads it on first use.
    """
    sys.modules.setdefault(module, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules[module] is None:
            del sys.modules[module]


@contextmanager
def _quietly() -> Iterator[None]:
    """Sends file descriptor 2 to the debug log. TensorFlow's libraries write there before any log level applies."""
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
