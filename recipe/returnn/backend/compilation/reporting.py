"""What the log says of compilations."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from recipe.returnn.backend.compilation.cache import cached_files
from recipe.returnn.backend.scopes import layer_of
from recipe.returnn.backend.xla import NotCompilable

log = logging.getLogger(__name__)

_COMPILER_ERRORS = (
    tf.errors.DataLossError,
    tf.errors.FailedPreconditionError,
    tf.errors.InternalError,
    tf.errors.InvalidArgumentError,
    tf.errors.NotFoundError,
    tf.errors.PermissionDeniedError,
    tf.errors.UnimplementedError,
    tf.errors.UnknownError,
)


@contextmanager
def compiling(what: str) -> Iterator[None]:
    """Wraps the tracing and the first call of a compiled function. If XLA refuses it, this raises `NotCompilable`."""
    started, cached = time.monotonic(), cached_files()
    try:
        yield
    except _COMPILER_ERRORS as error:
        log.debug("%s", error)
        raise _refusal(error.message) from None
    action = f"Loaded {what} from the cache" if cached and cached == cached_files() else f"Compiled {what}"
    log.info("%s in %.1f s", action, time.monotonic() - started)


def log_fallback(title: str, reason: object, level: int = logging.INFO) -> None:
    log.log(level, "%s runs op by op, since %s.", title.capitalize(), reason)


def agrees(title: str, difference: str | None) -> bool:
    """Logs the outcome of comparing a compiled function with the op-by-op one, and returns whether they agree."""
    if difference is None:
        log.info("%s gives the same results compiled and op by op", title.capitalize())
    else:
        log_fallback(title, f"compiled it gave other results for {difference}", logging.WARNING)
    return difference is None


def _refusal(message: str) -> NotCompilable:
    """XLA's own reason, with the layer of the op that it names."""
    layer = next(filter(None, map(layer_of, re.findall(r"\{\{node (.+?)\}\}", message))), None)
    unknown = re.search(r"No registered '(\w+)' OpKernel", message)
    cause = f"it has no kernel for {unknown[1]}" if unknown else re.sub(r"\{\{.*?\}\}\s*", "", message).strip()
    return NotCompilable(layer, f"is refused by XLA: {cause.partition(chr(10))[0][:200].rstrip('. ')}")
