"""Lists the hashes of a few networks in listing.txt. Checkpoints store such a hash."""

import numpy as np

from recipe.returnn import Dim, Network, batch_dim, get_variable, nn

INPUTS = {"data": {"dim": 4}, "classes": {"dim": 5, "sparse": True}}
OFFSET = 2


def shifted(source, **kwargs):
    return source(0) + OFFSET


def tied(shape, **kwargs):
    return get_variable("first/W", shape)


linear = {"class": "linear", "from": "data", "n_out": 4, "with_bias": False}
plain = {"first": linear, "output": {"class": "softmax", "from": "first", "loss": "ctc"}}
step = {
    "embed": {"class": "linear", "from": "prev:output", "n_out": 3},
    "prob": {"class": "softmax", "from": "embed", "target": "classes", "loss": "ce"},
    "output": {"class": "choice", "from": "prob", "target": "classes", "beam_size": 2, "initial_output": 0},
}
time, features = Dim(None, name="time"), Dim(4, name="features")
with_dims = {
    "wide": {"class": "linear", "from": "data", "out_dim": 2 * features + 1},
    "output": {"class": "reduce", "from": "wide", "mode": "max", "axis": "stag:time"},
}
encoder = nn.ConformerEncoder(features, Dim(8, name="model"), num_layers=1, input_layer=None)
with nn.Net(encoder) as net:
    encoder(nn.get_extern_data("data", [batch_dim, time, features]), in_spatial_dim=time)[0].mark_as_default_output()

networks = {
    "plain": Network(plain, INPUTS),
    "behavior_version": Network(plain, INPUTS, behavior_version=21),
    "array": Network(plain | {"first": linear | {"forward_weights_init": np.eye(4, dtype="float32")}}, INPUTS),
    "eval_text": Network({"output": {"class": "eval", "from": "data", "eval": "source(0) * 2"}}, INPUTS),
    "eval_function": Network({"output": {"class": "eval", "from": "data", "eval": shifted}}, INPUTS),
    "get_variable": Network(
        {"first": linear, "output": linear | {"from": "first", "reuse_params": {"custom": tied}}}, INPUTS
    ),
    "loop": Network({"output": {"class": "rec", "from": [], "target": "classes", "unit": step}}, INPUTS),
    "dims": Network(with_dims, {"data": {"dim_tags": [batch_dim, time, features]}}),
    "nn": net.network(),
}
with open("listing.txt", "w", encoding="utf-8") as file:
    file.writelines(f"network {name} -> {network.hash}\n" for name, network in networks.items())
