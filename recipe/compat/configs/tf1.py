"""`tensorflow` as an old config sees it: with the names of TensorFlow 1, and with random numbers that repeat."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial, reduce
from types import ModuleType
from typing import Any

from recipe.base.errors import ConfigError
from recipe.compat.configs.variables import FOR_PARAMETERS
from recipe.returnn.run.runtime import import_tensorflow

_tf = cache(import_tensorflow)


class OldTensorFlow:
    """TensorFlow's module at `path`, which is loaded when the first name is used."""

    def __init__(self, *path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        path = (*self._path, name)
        if path in (("compat",), ("compat", "v1"), ("compat", "v2")):
            return OldTensorFlow(*path)
        plain = _plain_name(path)
        if plain in _WITHOUT_EFFECT:
            return lambda *args, **kwargs: None
        if plain in FOR_PARAMETERS:
            return partial(FOR_PARAMETERS[plain], partial(self._find, name))
        return self._find(name)

    def _find(self, name: str) -> Any:
        path = (*self._path, name)
        plain = _plain_name(path)
        try:
            found = reduce(getattr, path, _tf())
        except AttributeError:
            found = reduce(getattr, path, _tf().compat.v1)
        if path == ("where",):
            return _where
        if plain in _WRAPPERS:
            return partial(_WRAPPERS[plain], found)
        return OldTensorFlow(*path) if isinstance(found, ModuleType) else found

    def __deepcopy__(self, memo: object) -> "OldTensorFlow":
        return self

    def __repr__(self) -> str:
        return ".".join(("tensorflow", *self._path))


def _plain_name(path: tuple[str, ...]) -> str:
    return ".".join(path[2:] if path[0] == "compat" else path)


@dataclass
class _Draws:
    """Each place in the code that draws gets the next seed."""

    first_seed: Callable[[], Any]
    count: int = 0

    def next_seed(self) -> Any:
        self.count += 1
        return _tf().random.fold_in(self.first_seed(), self.count)


_draws: ContextVar[_Draws | None] = ContextVar("draws", default=None)


@contextmanager
def seeded(first_seed: Callable[[], Any] | None) -> Iterator[None]:
    """Makes the random numbers within functions of a seed. With None, they come from TensorFlow's own state."""
    token = _draws.set(None if first_seed is None else _Draws(first_seed))
    try:
        yield
    finally:
        _draws.reset(token)


def _uniform(stateful: Any, shape: Any, minval: Any = 0, maxval: Any = None, dtype: Any = "float32", **_: Any) -> Any:
    if (draws := _draws.get()) is None:
        return stateful(shape, minval, maxval, dtype)
    return _tf().random.stateless_uniform(shape, draws.next_seed(), minval, maxval, dtype)


def _normal(
    name: str, stateful: Any, /, shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = "float32", **_: Any
) -> Any:
    if (draws := _draws.get()) is None:
        return stateful(shape, mean, stddev, dtype)
    return getattr(_tf().random, name)(shape, draws.next_seed(), mean, stddev, dtype)


def _dropout(
    stateful: Any, x: Any, *unnamed: Any, keep_prob: Any = None, rate: Any = None, noise_shape: Any = None, **_: Any
) -> Any:
    if unnamed or (keep_prob is None) == (rate is None):
        raise ConfigError("tf.nn.dropout means opposite things in TensorFlow 1 and 2. Write keep_prob= or rate=.")
    tf, rate = _tf(), 1 - keep_prob if rate is None else rate
    if (draws := _draws.get()) is None:
        return tf.nn.dropout(x, rate, noise_shape)
    return tf.nn.experimental.stateless_dropout(x, rate, draws.next_seed(), noise_shape=noise_shape)


def _while_loop(loop: Any, cond: Any, body: Any, loop_vars: Any, shape_invariants: Any = None, **options: Any) -> Any:
    """Carries a count of the rounds along, so that each draws other numbers."""
    tf, draws = _tf(), _draws.get()
    if draws is None:
        return loop(cond, body, loop_vars, shape_invariants, **options)
    seed, is_alone = draws.next_seed(), not isinstance(loop_vars, list | tuple)
    variables = [loop_vars] if is_alone else list(loop_vars)

    def counting_body(index: Any, values: Any) -> Any:
        with seeded(lambda: tf.random.fold_in(seed, index)):
            results = body(*values)
        return index + 1, tf.nest.pack_sequence_as(variables, tf.nest.flatten(results))

    if shape_invariants is not None:
        shape_invariants = tf.TensorShape(()), [shape_invariants] if is_alone else list(shape_invariants)
    _, results = loop(lambda _, values: cond(*values), counting_body, (0, variables), shape_invariants, **options)
    return results[0] if is_alone else results


def _unseeded(loop: Any, *args: Any, **kwargs: Any) -> Any:
    """These loops hide their index, and one seed would give every round the same numbers."""
    with seeded(None):
        return loop(*args, **kwargs)


def _cond(cond: Any, pred: Any, *args: Any, **kwargs: Any) -> Any:
    """The train flag is a Python bool here."""
    return cond(_tf().convert_to_tensor(pred), *args, **kwargs)


def _where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Any:
    """In TensorFlow 1 a vector chooses rows. It does here too, unless it has the fixed size of the last axis."""
    tf = _tf()
    ranks = [getattr(getattr(value, "shape", None), "rank", None) or 0 for value in (condition, x, y)]
    if ranks[0] == 1 < ranks[1] == ranks[2] and (condition.shape[0] is None or condition.shape[0] != x.shape[-1]):
        condition = tf.reshape(condition, [-1] + [1] * (ranks[1] - 1))
    return tf.where(condition, x, y, name)


_WITHOUT_EFFECT = {"disable_eager_execution", "disable_v2_behavior"}
_WITHOUT_EFFECT |= {f"summary.{kind}" for kind in ("audio", "histogram", "image", "scalar", "text")}
_WRAPPERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("random_uniform", "random.uniform"), _uniform),
    **dict.fromkeys(("random_normal", "random.normal"), partial(_normal, "stateless_normal")),
    **dict.fromkeys(("truncated_normal", "random.truncated_normal"), partial(_normal, "stateless_truncated_normal")),
    **dict.fromkeys(("map_fn", "scan", "foldl", "foldr"), _unseeded),
    "nn.dropout": _dropout,
    "while_loop": _while_loop,
    "cond": _cond,
}
