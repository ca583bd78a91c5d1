"""An LSTM language model as a plain net dict. Label 0 both starts and ends a sentence."""

from recipe.models.encoders import NetDict


def lstm_lm_layers(*, num_layers: int, dim: int, dropout: float = 0.1, target: str = "classes") -> NetDict:
    """Layers from `previous`, the last label, to `output`, the next label's probabilities, for use in a loop or not.

    Args:
        num_layers: The number of LSTMs.
        dim: The size of the embedding and of each LSTM.
        dropout: The rate of dropout on each layer's input.
        target: The data key of the labels.
    """
    net: NetDict = {"embedding": {"class": "linear", "from": "previous", "n_out": dim, "with_bias": False}}
    x = "embedding"
    for index in range(1, num_layers + 1):
        net[f"lstm{index}"] = {"class": "rec", "from": x, "unit": "nativelstm2", "n_out": dim, "dropout": dropout}
        x = f"lstm{index}"
    return net | {"output": {"class": "softmax", "from": x, "target": target, "dropout": dropout}}


def lstm_lm_network(layers: NetDict) -> NetDict:
    """The network that trains what `lstm_lm_layers` gave."""
    sentence = f"data:{layers['output']['target']}"
    return layers | {
        "started": {"class": "pad", "from": sentence, "axes": "T", "padding": [1, 0]},
        "previous": {"class": "slice", "from": "started", "axis": "T", "slice_end": -1},
        "output": layers["output"] | {"loss": "ce"},
    }
