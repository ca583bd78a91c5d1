"""Checks at run time, and their way back to the user as a `NetworkError`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from recipe.base.errors import NetworkError
from recipe.returnn.backend.named import Named, pointwise, select
from recipe.returnn.backend.scopes import layer_of
from recipe.returnn.backend.xla import xla_trace

# An assertion can hand back only text, within TensorFlow's own message. These tags mark our part of it.
_MESSAGE = re.compile(r"<check layer=(.*?)>(.*?)</check>", re.DOTALL)
_FAILED_OP = re.compile(r"^(.+)\n\s*\[\[(?:\{\{function_node \S+?\}\})?\{\{node (.+?)\}\}\]\]", re.MULTILINE)


def require_same_lengths(
    layer: str | None, a: object, a_lengths: Named, b: object, b_lengths: Named, where: Named | None = None
) -> tf.Operation:
    """An op that fails unless the dims called `a` and `b` are equally long, in all sequences or only `where`."""
    same = tf.reduce_all(select(where, pointwise(tf.equal, a_lengths, b_lengths), True).tensor)
    if trace := xla_trace():
        trace.require(same, NetworkError(f"dims {a} and {b} must be the same, but their sizes differ", layer))
        return tf.no_op()
    words = [f"<check layer={layer or ''}>dims {a} and {b} must be the same, but their sizes are", a_lengths.tensor]
    return tf.raw_ops.Assert(condition=same, data=[*words, "and", b_lengths.tensor, "</check>"], summarize=12)


@contextmanager
def network_errors() -> Iterator[None]:
    """Wrap a call of traced code, so that a failed check or op is raised as a `NetworkError` of its layer."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        if (match := _MESSAGE.search(error.message)) is None:
            # An op of a layer refused its input, as for a label out of range or a division by zero.
            if (failed := _FAILED_OP.search(error.message)) and (layer := layer_of(failed[2])):
                raise NetworkError(f"TensorFlow refused its input: {failed[1].strip()}", layer) from None
            raise
        cause = match[2].replace("are] ", "are ").replace("[and]", "and").removesuffix(" [")
        raise NetworkError(cause, match[1] or None) from None
