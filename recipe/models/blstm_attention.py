"""An LSTM decoder with MLP attention and weight feedback, as a plain net dict. Its targets end with label 0."""

from typing import Any

from recipe.base.errors import BoulderError
from recipe.models.encoders import NetDict

# The prefix under which `attention_search_network` expects the language model's parameters to be preloaded.
LM_PREFIX = "output/rec/lm/"


def attention_network(
    encoder: NetDict,
    *,
    dim: int,
    dropout: float = 0.1,
    label_smoothing: float = 0.1,
    ctc_scale: float = 0.3,
    internal_lm_scale: float = 0.0,
    target: str = "classes",
) -> NetDict:
    """The network to train, with an auxiliary CTC loss on the encoder.

    Args:
        encoder: A net dict whose last layer is `encoder`.
        dim: The size of the decoder's layers.
        dropout: The rate of dropout before the output layer.
        label_smoothing: That of the cross entropy.
        ctc_scale: The weight of the CTC loss.
        internal_lm_scale: The weight of a second decoder's loss. That decoder shares all the weights but sees a zero
            context, which makes it an estimate of the internal language model.
        target: The data key of the labels.
    """
    loss: dict[str, Any] = {"target": target, "loss": "ce", "loss_opts": {"label_smoothing": label_smoothing}}
    unit: NetDict = {
        "output": {"class": "choice", "from": "probabilities", "target": target, "beam_size": 1},
        "end": {"class": "compare", "from": "output", "value": 0},
        "embedding": _projection("output", dim),
        **_attention(dim),
        **_decoder("", "prev:context", "context", dim, dropout, loss),
    }
    net: NetDict = encoder | {
        "keys": _projection("encoder", dim) | {"with_bias": True},
        "inverse_fertility": _projection("encoder", 1) | {"activation": "sigmoid"},
        "output": {"class": "rec", "from": [], "unit": unit, "target": target},
    }
    if ctc_scale:
        net["ctc"] = {"class": "softmax", "from": "encoder", "loss": "ctc", "target": target, "loss_scale": ctc_scale}
    if internal_lm_scale:
        net["mean_frame"] = {"class": "reduce", "from": "encoder", "mode": "mean", "axis": "T"}
        net["zero_context"] = {"class": "eval", "from": "mean_frame", "eval": "0 * source(0)"}
        zero = "base:zero_context"
        unit |= _decoder("internal_", zero, zero, dim, dropout, loss | {"loss_scale": internal_lm_scale})
        for name in ("state", "readout_in", "probabilities"):
            unit[f"internal_{name}"]["reuse_params"] = name
    return net


def attention_search_network(
    network: NetDict,
    *,
    beam_size: int,
    lm: NetDict | None = None,
    lm_scale: float = 0.0,
    internal_lm_scale: float = 0.0,
) -> NetDict:
    """The network to search with, by shallow fusion and subtraction of the internal language model.

    Args:
        network: What `attention_network` gave.
        beam_size: The number of hypotheses to keep.
        lm: What `lstm_lm_layers` gave.
        lm_scale: The factor with which its log-probabilities are added.
        internal_lm_scale: The factor with which those of the internal language model are subtracted.
    """
    unit = dict(network["output"]["unit"])
    scales = {"probabilities": 1.0}
    if lm_scale:
        if lm is None:
            raise BoulderError("lm_scale needs an lm")
        layers = lm | {"previous": {"class": "copy", "from": "data"}}
        unit["lm"] = {"class": "subnetwork", "from": "prev:output", "subnetwork": layers}
        scales["lm"] = lm_scale
    if internal_lm_scale:
        if "internal_probabilities" not in unit:
            raise BoulderError("to subtract the internal language model, train with an internal_lm_scale too")
        scales["internal_probabilities"] = -internal_lm_scale
    terms = (f"{scale} * safe_log(source({index}))" for index, scale in enumerate(scales.values()))
    unit["scores"] = {"class": "eval", "from": list(scales), "eval": " + ".join(terms)}
    unit["output"] = unit["output"] | {"from": "scores", "input_type": "log_prob", "beam_size": beam_size}
    return network | {"output": network["output"] | {"unit": unit, "max_seq_len": "max_len_from('base:encoder')"}}


def _attention(dim: int) -> NetDict:
    return {
        "query": _projection("state", dim),
        "feedback": _projection("prev:coverage", dim),
        "match": {"class": "combine", "from": ["base:keys", "query", "feedback"], "kind": "add", "activation": "tanh"},
        "energy": _projection("match", 1),
        "weights": {"class": "softmax_over_spatial", "from": "energy"},
        "coverage": {
            "class": "eval",
            "from": ["prev:coverage", "weights", "base:inverse_fertility"],
            "eval": "source(0) + 0.5 * source(1) * source(2)",
        },
        "context": {"class": "generic_attention", "weights": "weights", "base": "base:encoder"},
    }


def _decoder(prefix: str, last_context: str, context: str, dim: int, dropout: float, loss: dict[str, Any]) -> NetDict:
    state, readout_in, readout = (prefix + name for name in ("state", "readout_in", "readout"))
    return {
        state: {"class": "rec", "from": ["prev:embedding", last_context], "unit": "nativelstm2", "n_out": dim},
        readout_in: {"class": "linear", "from": [state, "prev:embedding", context], "n_out": 2 * dim},
        readout: {"class": "reduce_out", "from": readout_in, "mode": "max", "num_pieces": 2},
        f"{prefix}probabilities": {"class": "softmax", "from": readout, "dropout": dropout, **loss},
    }


def _projection(source: str, dim: int) -> dict[str, Any]:
    return {"class": "linear", "from": source, "n_out": dim, "with_bias": False}
