"""A speech encoder as a plain net dict. It reads `data`, and its last layer is `encoder`.

The net dict is a part of job ids, so the same arguments must keep giving the same dict.
"""

from collections.abc import Mapping, Sequence
from typing import Any

NetDict = dict[str, dict[str, Any]]

_BATCH_NORM = {"masked_time": True, "momentum": 0.02, "update_sample_only_in_training": True}


def blstm_encoder(
    *,
    num_layers: int,
    dim: int,
    dropout: float = 0.1,
    strides: Sequence[int] = (2, 2),
    spec_augment: Mapping[str, int] | None = None,
) -> NetDict:
    """Strided convolutions, and then bidirectional LSTMs.

    Args:
        num_layers: The number of BLSTM layers.
        dim: The units in each direction.
        dropout: The rate of dropout on each LSTM's input.
        strides: One subsampling convolution for each.
        spec_augment: The options of the layer class `spec_augment`, or None for no masking.
    """
    net, x = _front_end(dim, strides, spec_augment)
    sources = [x]
    for index in range(1, num_layers + 1):
        lstm = {"class": "rec", "from": sources, "unit": "nativelstm2", "n_out": dim, "dropout": dropout}
        directions = {f"lstm{index}_fw": lstm | {"direction": 1}, f"lstm{index}_bw": lstm | {"direction": -1}}
        net |= directions
        sources = list(directions)
    return net | {"encoder": {"class": "copy", "from": sources}}


def _front_end(dim: int, strides: Sequence[int], spec_augment: Mapping[str, int] | None) -> tuple[NetDict, str]:
    """SpecAugment with the given options, then for each stride a convolution over time, a batch norm and ReLU."""
    net: NetDict = {}
    x = "data"
    if spec_augment is not None:
        net["masked"] = {"class": "spec_augment", "from": x, **spec_augment}
        x = "masked"
    for index, stride in enumerate(strides, 1):
        name, window = f"subsample{index}", {"filter_size": [2 * stride + 1], "strides": stride, "padding": "same"}
        net[f"{name}_conv"] = {"class": "conv", "from": x, "n_out": dim, "with_bias": False, **window}
        net[f"{name}_norm"] = {"class": "batch_norm", "from": f"{name}_conv", **_BATCH_NORM}
        net[name] = {"class": "activation", "from": f"{name}_norm", "activation": "relu"}
        x = name
    return net, x
