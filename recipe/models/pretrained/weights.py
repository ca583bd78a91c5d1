"""Reading safetensors, and turning PyTorch's layouts into those of `nn`'s modules."""

from collections.abc import Mapping, Sequence

import ml_dtypes  # noqa: F401 (it lets NumPy read bfloat16)
import numpy as np
from safetensors import SafetensorError, safe_open

from recipe.base.errors import DataError
from recipe.models.pretrained.source import Source

Params = dict[str, np.ndarray]
# A model with a head has the rest below one of these.
_BODIES = ("wav2vec2.", "hubert.", "model.")


class Weights:
    """A model's stored weights. Each method gives the parameters of one kind of module."""

    def __init__(self, source: Source) -> None:
        self._place, self._files = source.place, {}
        self._read: set[str] = set()
        for path in source.weight_files():
            try:
                file = safe_open(path, "numpy")
            except (SafetensorError, OSError) as error:
                raise DataError(f"{path}: is not a whole safetensors file: {error}") from None
            for name in file.keys():  # noqa: SIM118
                self._files[name.partition(".")[2] if name.startswith(_BODIES) else name] = file, name

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._files:
            raise DataError(f"the model {self._place} lacks the weight {name}")
        file, stored_name = self._files[name]
        self._read.add(name)
        values = np.asarray(file.get_tensor(stored_name), np.float32)
        if not np.isfinite(values).all():
            raise DataError(f"the model {self._place} has values in {name} that are not finite")
        return values

    def unread_layers(self) -> list[str]:
        """The weights in a stack of layers that nothing has asked for. Others may be left over from pretraining."""
        return sorted(name for name in self._files.keys() - self._read if "layers." in name)

    def linear(self, name: str) -> Params:
        return {"weight": self[f"{name}.weight"].T, "bias": self[f"{name}.bias"]}

    def norm(self, name: str) -> Params:
        return {"scale": self[f"{name}.weight"], "bias": self[f"{name}.bias"]}

    def conv(self, name: str, *, with_bias: bool = True) -> Params:
        return {"filter": self[f"{name}.weight"].T} | ({"bias": self[f"{name}.bias"]} if with_bias else {})

    def projections(self, attention: str, kinds: str, num_heads: int) -> Params:
        """Several of "q", "k" and "v" as one linear map, in which they take turns within each head, as in `nn`."""
        names = [f"{attention}.{kind}_proj" for kind in kinds]
        weights = [self[f"{name}.weight"] for name in names]
        # Whisper's keys have no bias, which would not change a softmax anyway.
        biases = [
            np.zeros_like(weight[:, 0]) if kind == "k" and f"{name}.bias" not in self else self[f"{name}.bias"]
            for kind, name, weight in zip(kinds, names, weights, strict=True)
        ]
        try:
            return {"weight": _by_head(weights, num_heads).T, "bias": _by_head(biases, num_heads)}
        except ValueError:
            raise DataError(f"{self._place}: the weights of {attention} don't fit {num_heads} heads") from None


def _by_head(parts: Sequence[np.ndarray], num_heads: int) -> np.ndarray:
    rest = parts[0].shape[1:]
    return np.concatenate([part.reshape(num_heads, -1, *rest) for part in parts], axis=1).reshape(-1, *rest)


def flattened(modules: Mapping[str, Params]) -> Params:
    """The parameters of several modules, by their paths."""
    return {f"{path}.{name}": values for path, params in modules.items() for name, values in params.items()}
