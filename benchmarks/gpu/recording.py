"""What the export and the replay must compute alike. It needs only NumPy."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

# By precision, the relative error that the loss and the gradients may have against float32 on a CPU.
PRECISIONS = {"float32": (1e-4, 1e-2), "bfloat16": (1e-2, 2e-1)}
_SAMPLES = 256


def drawn_params(specs: Mapping[str, Mapping[str, Any]]) -> dict[str, np.ndarray]:
    random = np.random.RandomState(0)  # NumPy keeps this generator's numbers the same in all versions.
    return {name: np.float32(random.normal(of["mean"], of["deviation"], of["shape"])) for name, of in specs.items()}


def sampled(gradients: Iterable[Any]) -> np.ndarray:
    """A row for each gradient, with elements from evenly spaced places."""
    flat = (np.asarray(gradient).ravel() for gradient in gradients)
    return np.stack([values[np.linspace(0, len(values) - 1, _SAMPLES).astype(int)] for values in flat])


def worst_error(found: np.ndarray, expected: np.ndarray) -> float:
    """The largest relative error of a row. The floor is for gradients that are zero but for rounding."""
    norms = np.linalg.norm(expected, axis=1)
    return float(np.max(np.linalg.norm(found - expected, axis=1) / (norms + 0.01 * norms.mean())))
