"""Speech encoders. Each reads `data` and gives a net dict whose last layer is `encoder`.

What they return is hashed, so the same arguments must keep giving the same dict.
"""

from collections.abc import Mapping, Sequence
from typing import Any

NetDict = dict[str, dict[str, Any]]


def conv_encoder(
    *,
    num_layers: int,
    dim: int,
    kernel_size: int = 3,
    dropout: float = 0.1,
    strides: Sequence[int] = (2, 2),
    spec_augment: Mapping[str, int] | None = None,
) -> NetDict:
    """Residual convolutions over time. Of these encoders it learns fastest from little speech."""
    net, x = _front_end(dim, strides, spec_augment)
    for index in range(1, num_layers + 1):
        _normalized_conv(net, f"block{index}_out", x, dim, kernel_size)
        x = _residual(net, f"block{index}", x, dropout)
    return net | {"encoder": {"class": "copy", "from": x}}


def conformer_encoder(
    *,
    num_layers: int,
    dim: int,
    num_heads: int = 4,
    feed_forward_dim: int | None = None,
    kernel_size: int = 15,
    dropout: float = 0.1,
    strides: Sequence[int] = (2, 2),
    spec_augment: Mapping[str, int] | None = None,
) -> NetDict:
    """A Conformer with relative positions. `feed_forward_dim` is four times `dim` unless given."""
    net, x = _front_end(dim, strides, spec_augment)
    net["input"] = _linear(x, dim)
    x = "input"
    for index in range(1, num_layers + 1):
        name = f"block{index}"
        x = _feed_forward(net, f"{name}_ff1", x, dim, feed_forward_dim or 4 * dim, dropout)
        x = _self_attention(net, f"{name}_att", x, dim, num_heads, dropout)
        x = _convolution(net, f"{name}_conv", x, dim, kernel_size, dropout)
        x = _feed_forward(net, f"{name}_ff2", x, dim, feed_forward_dim or 4 * dim, dropout)
        net[name] = {"class": "layer_norm", "from": x}
        x = name
    return net | {"encoder": {"class": "copy", "from": x}}


def blstm_encoder(
    *,
    num_layers: int,
    dim: int,
    dropout: float = 0.1,
    strides: Sequence[int] = (2, 2),
    spec_augment: Mapping[str, int] | None = None,
) -> NetDict:
    """Bidirectional LSTMs with `dim` units in each direction."""
    net, x = _front_end(dim, strides, spec_augment)
    sources = [x]
    for index in range(1, num_layers + 1):
        lstm = {"class": "rec", "from": sources, "unit": "nativelstm2", "n_out": dim, "dropout": dropout}
        directions = {f"lstm{index}_fw": lstm | {"direction": 1}, f"lstm{index}_bw": lstm | {"direction": -1}}
        net |= directions
        sources = list(directions)
    return net | {"encoder": {"class": "copy", "from": sources}}


def _front_end(dim: int, strides: Sequence[int], spec_augment: Mapping[str, int] | None) -> tuple[NetDict, str]:
    """SpecAugment with the given options, then a convolution over time for each stride."""
    net: NetDict = {}
    x = "data"
    if spec_augment is not None:
        net["masked"] = {"class": "spec_augment", "from": x, **spec_augment}
        x = "masked"
    for index, stride in enumerate(strides, 1):
        x = _normalized_conv(net, f"subsample{index}", x, dim, 2 * stride + 1, stride)
    return net, x


def _normalized_conv(net: NetDict, name: str, x: str, dim: int, size: int, stride: int = 1) -> str:
    net[f"{name}_conv"] = _conv(x, dim, size) | {"strides": stride}
    net[f"{name}_norm"] = _batch_norm(f"{name}_conv")
    net[name] = {"class": "activation", "from": f"{name}_norm", "activation": "relu"}
    return name


def _feed_forward(net: NetDict, name: str, x: str, dim: int, hidden_dim: int, dropout: float) -> str:
    net[f"{name}_norm"] = {"class": "layer_norm", "from": x}
    net[f"{name}_hidden"] = _linear(f"{name}_norm", hidden_dim, "swish")
    net[f"{name}_out"] = _linear(f"{name}_hidden", dim)
    return _residual(net, name, x, dropout, "source(0) + 0.5 * source(1)")


def _self_attention(net: NetDict, name: str, x: str, dim: int, num_heads: int, dropout: float) -> str:
    net[f"{name}_norm"] = {"class": "layer_norm", "from": x}
    net[f"{name}_positions"] = {
        "class": "relative_positional_encoding",
        "from": f"{name}_norm",
        "n_out": dim // num_heads,
        "clipping": 16,
    }
    net[f"{name}_heads"] = {
        "class": "self_attention",
        "from": f"{name}_norm",
        "num_heads": num_heads,
        "total_key_dim": dim,
        "n_out": dim,
        "key_shift": f"{name}_positions",
    }
    net[f"{name}_out"] = _linear(f"{name}_heads", dim)
    return _residual(net, name, x, dropout)


def _convolution(net: NetDict, name: str, x: str, dim: int, kernel_size: int, dropout: float) -> str:
    net[f"{name}_norm"] = {"class": "layer_norm", "from": x}
    net[f"{name}_in"] = _linear(f"{name}_norm", 2 * dim)
    net[f"{name}_gated"] = {"class": "gating", "from": f"{name}_in", "activation": "identity"}
    net[f"{name}_depthwise"] = _conv(f"{name}_gated", dim, kernel_size) | {"groups": dim}
    net[f"{name}_renorm"] = _batch_norm(f"{name}_depthwise")
    net[f"{name}_swish"] = {"class": "activation", "from": f"{name}_renorm", "activation": "swish"}
    net[f"{name}_out"] = _linear(f"{name}_swish", dim)
    return _residual(net, name, x, dropout)


def _residual(net: NetDict, name: str, x: str, dropout: float, code: str = "source(0) + source(1)") -> str:
    net[f"{name}_dropped"] = {"class": "dropout", "from": f"{name}_out", "dropout": dropout}
    net[name] = {"class": "eval", "from": [x, f"{name}_dropped"], "eval": code}
    return name


def _linear(source: str, dim: int, activation: str | None = None) -> dict[str, Any]:
    return {"class": "linear", "from": source, "n_out": dim, "activation": activation}


def _batch_norm(source: str) -> dict[str, Any]:
    return {"class": "batch_norm", "from": source, "masked_time": True, "momentum": 0.02, "epsilon": 1e-3}


def _conv(source: str, dim: int, size: int) -> dict[str, Any]:
    """Without a bias, since a batch norm follows."""
    options = {"filter_size": [size], "padding": "same", "n_out": dim, "with_bias": False, "activation": None}
    return {"class": "conv", "from": source, **options}
