"""The warm start: which weights a training keeps when `get_network` gives another network."""

from collections.abc import Mapping
from itertools import accumulate

import numpy as np

from recipe.returnn.backend.model import initial_value
from recipe.returnn.graph.parameters import Parameter
from recipe.returnn.run.config.options import Config


def carried_params(old: Config, new: Config, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The values that the new network starts from, out of the old one's `values`, as its `#copy_param_mode` says."""
    mode = "ifpossible" if new.stage is None else new.stage.copy_param_mode
    carried = {}
    for name, param in new.network.params.items():
        before = old.network.params.get(name)
        if mode == "reset" or before is None or (before.dtype, len(before.shape)) != (param.dtype, len(param.shape)):
            continue
        if before.shape == param.shape:
            carried[name] = values[name]
        elif mode == "subset":
            carried[name] = initial_value(param, new.options.random_seed)
            sources, targets = zip(*(_overlap(before, param, axis) for axis in range(len(param.shape))), strict=True)
            carried[name][np.ix_(*targets)] = values[name][np.ix_(*sources)]
    return carried


def _overlap(old: Parameter, new: Parameter, axis: int) -> tuple[list[int], list[int]]:
    """The indices along an axis that correspond, old and new. Each part, such as an LSTM's gate, grows at its end."""
    before, after = (param.parts[axis] if param.parts else (param.shape[axis],) for param in (old, new))
    if len(before) != len(after):
        before, after = (old.shape[axis],), (new.shape[axis],)
    shared = list(map(min, before, after))

    def indices(parts: tuple[int, ...]) -> list[int]:
        starts = accumulate(parts[:-1], initial=0)
        return [start + index for start, size in zip(starts, shared, strict=True) for index in range(size)]

    return indices(before), indices(after)
