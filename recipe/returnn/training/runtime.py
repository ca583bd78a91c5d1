"""Starting TensorFlow quietly, on the device and with the threads that were asked for."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from recipe.returnn.errors import BoulderError

log = logging.getLogger(__name__)


def prepare_environment() -> None:
    """Call this before anything can import TensorFlow, as a config may. The user's own settings win."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    threads = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if threads.isdecimal() and int(threads) > 0:
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", threads)
        os.environ.setdefault("TF_NUM_INTEROP_THREADS", threads)


def start_tensorflow(device: str | None) -> None:
    """`device` is "cpu", "gpu", or None for a GPU if there is one."""
    start_up_lines: list[str] = []
    with _captured_stderr(start_up_lines):
        import tensorflow as tf

        gpus = [] if device == "cpu" else tf.config.list_physical_devices("GPU")
        # A caller in this process may have used TensorFlow already, which fixes the devices.
        with suppress(RuntimeError):
            tf.config.set_visible_devices(gpus[:1], "GPU")
        tf.config.list_logical_devices()
    for line in start_up_lines:
        log.debug("TensorFlow: %s", line)
    if device == "gpu" and not gpus:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        raise BoulderError(
            f"device is 'gpu', but TensorFlow sees none (CUDA_VISIBLE_DEVICES is {visible!r})."
            " Check the driver and the CUDA libraries, or set device to 'cpu'."
        )
    threads = os.environ.get("TF_NUM_INTRAOP_THREADS", "all")
    log.info("TensorFlow %s on %s", tf.__version__, gpus[0].name if gpus else f"the CPU, threads: {threads}")


@contextmanager
def _captured_stderr(lines: list[str]) -> Iterator[None]:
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
            lines.extend(capture.read().decode(errors="replace").splitlines())
