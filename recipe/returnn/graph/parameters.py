"""Parameters and their random initialisers."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from hashlib import sha256
from math import prod, sqrt
from typing import Literal

import numpy as np

from recipe.base.errors import NetworkError, near_match
from recipe.returnn.graph.core import Tensor

# The standard deviation of a unit normal that is cut off at two standard deviations.
_TRUNCATED_STDDEV = 0.8796256610342398


@dataclass(frozen=True)
class Draw:
    """A random initialiser: `mean + scale * noise`. With `fan`, `scale` is a variance to divide by that fan."""

    noise: Literal["uniform", "normal", "truncated_normal", "orthogonal"]
    scale: float = 1.0
    mean: float = 0.0
    fan: Literal["fan_in", "fan_out", "fan_avg"] | None = None

    def sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return self.mean + self._scale(shape) * self._noise(shape, rng)

    def _scale(self, shape: tuple[int, ...]) -> float:
        if self.fan is None:
            return self.scale
        fan_in, fan_out = (prod(shape[:-2]) * n for n in (shape[-2:] if len(shape) > 1 else (prod(shape),) * 2))
        fan = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[self.fan]
        stddev = {"uniform": 1 / sqrt(3), "truncated_normal": _TRUNCATED_STDDEV}.get(self.noise, 1.0)
        return sqrt(self.scale / fan) / stddev

    def _noise(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        if self.noise == "uniform":
            return rng.uniform(-1, 1, shape)
        if self.noise == "orthogonal":
            rows, columns = prod(shape[:-1]), prod(shape[-1:])
            q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
            q *= np.sign(np.diag(r))
            return (q if rows >= columns else q.T).reshape(shape)
        values = rng.standard_normal(shape)
        while self.noise == "truncated_normal" and (outside := np.abs(values) > 2).any():
            values[outside] = rng.standard_normal(outside.sum())
        return values


# A tensor is computed from constants and random numbers, which takes the backend.
Initializer = Draw | np.ndarray | float | Tensor


@dataclass(frozen=True, eq=False)
class Parameter:
    """An entry of the table. Every layer that names it reads the same values."""

    name: str
    shape: tuple[int, ...]
    initializer: Initializer
    layer: str
    trainable: bool = True
    l2: float = 0.0
    dtype: str = "float32"
    # For each axis, the sizes of the blocks that it concatenates, such as an LSTM's gates.
    parts: tuple[tuple[int, ...], ...] = ()
    optional: bool = False  # whether a checkpoint that is loaded may lack it

    def initial_value(self, seed: int) -> np.ndarray:
        """The value before training. It depends only on the seed and the name, so adding a layer changes no other's."""
        assert not isinstance(self.initializer, Tensor), "only `backend.initial_value` can compute it"
        if not isinstance(self.initializer, Draw):
            return np.broadcast_to(self.initializer, self.shape).astype(self.dtype)
        rng = np.random.default_rng(int.from_bytes(sha256(f"{seed}/{self.name}".encode()).digest()))
        return np.asarray(self.initializer.sample(self.shape, rng), self.dtype)


def is_below(name: str, path: str) -> bool:
    """Whether `path`, which may have wildcards, is a parameter's name or that of a module or layer around it."""
    return fnmatchcase(name, path) or fnmatchcase(name, f"{path}[./]*")


def names_below(paths: Iterable[str], names: Collection[str], option: str) -> set[str]:
    """Those of the parameters' `names` below any of the `paths`. One that matches nothing is an error of `option`."""
    found: set[str] = set()
    for path in paths:
        if not (matches := {name for name in names if is_below(name, path)}):
            starts = {name[:end] for name in names for end, sign in enumerate(f"{name}.") if sign in "./"}
            raise NetworkError(f"{option}: {path!r} is the path of no parameter.{near_match(path, sorted(starts))}")
        found |= matches
    return found
