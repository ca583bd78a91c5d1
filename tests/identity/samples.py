"""Configs with every kind of value. Run as a script, it prints their hashes and source digests."""

import functools
import json
import math
import os.path
from hashlib import sha256
from pathlib import Path

import numpy as np

from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.identity.canonical import canonical_form, digest
from recipe.returnn.identity.snapshot import CodeWrapper, snapshot
from recipe.returnn.identity.writing.source import config_source

WEIGHTS = {"b": 2, "a": 1}


def factorial(n: int) -> int:
    """With a docstring."""
    return 1 if n < 2 else n * factorial(n - 1)


def every_syntax(x, /, y=3, *rest, width=7, **options):
    import re

    # a comment inside
    label: str = f"{x!r:>{width}} {options['unit']}" "{plain}" f'{y:.2f}{x=}'  # fmt: skip
    text = """two
  lines é"""
    try:
        total = sum(weight * index for index, weight in enumerate(WEIGHTS.values()))
    except (KeyError, ValueError) as error:
        raise RuntimeError from error
    match rest:
        case [first, *_] if square := first**2:
            total += square
    squares = {k: [factorial(v) for v in range(k)] for k in (1, 2)}

    def inner(value: "Unknown" = math.pi):  # noqa: F821
        return np.linalg.norm([value, 0.0]), os.path.basename("a/b"), Path("c").name

    return label, text, total, squares, inner(), re.escape(".")


def plain():
    return {
        "network": {
            "hidden": {"class": "linear", "from": "data", "n_out": 32, "activation": "relu", "dropout": 0.1},
            "half": {"class": "eval", "from": ["hidden"], "eval": "source(0) * 0.5"},
            "output": {"class": "softmax", "from": "half", "loss": "ctc", "L2": 1e-4, "with_bias": True},
        },
        "extern_data": {"data": {"dim": 40}, "classes": {"dim": 10, "sparse": True, "shape": (None,)}},
    }


def dims():
    time, a, b, c = Dim(None, name="time"), Dim(4, name="a"), Dim(4, name="b"), Dim(5, name="c")
    return {
        "ordered": [batch_dim, 2 * time - 1, time.ceildiv(2), (time + 1) // 3, "stag:time", "stag:other"],
        "unordered": [{a, b, c}, {a: 1, b: 2}, a * b + c, 20 - c, c - c + 3],
        "automatic": [Dim.automatic("keys", time), Dim.automatic("units", 3)],
    }


def functions():
    scaled = [lambda x, k=k: x * k for k in (1, 2)]
    pair = (lambda x: x + 1, lambda x: lambda y: x - y)
    return {"functions": [every_syntax, *scaled, *pair, pair[1](5), functools.partial(factorial, 4), math.sqrt]}


def values():
    return {
        "numbers": [1, 1.0, True, None, -0.0, 1e-9, math.inf, 2**70, 1j, np.float32(0.5), np.int64(3)],
        "arrays": [np.arange(6, dtype=np.float32).reshape(2, 3), np.zeros((0, 2), np.int32), np.array(["a", "bc"])],
        "text": ['it\'s "é"\n\\ \U0001fae8 \udc80', b"\x00\xff", {"$dim": "a key like a tag"}],
        "containers": [(), (1,), set(), frozenset({"b", "a"}), {2: "b", 1: "a"}, range(3), list(range(100))],
        "a_code": CodeWrapper("len(numbers) + 1  # comes after `numbers`"),
    }


SAMPLES = {sample.__name__: sample for sample in (plain, dims, functions, values)}


def hash_of(config):
    return digest(canonical_form(snapshot(config, "config")))


def source_of(config):
    return config_source(snapshot(config, "config"))


def fingerprints():
    return {
        name: [hash_of(make())[:16], sha256(source_of(make()).encode()).hexdigest()[:16]]
        for name, make in SAMPLES.items()
    }


if __name__ == "__main__":
    print(json.dumps(fingerprints()))
