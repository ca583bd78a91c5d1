"""The ONNX backend. `test_layers.py` also puts every layer class through it."""

from functools import partial

import numpy as np
import pytest

from recipe import asr
from recipe.base.errors import NetworkError
from recipe.models.encoders import blstm_encoder
from recipe.models.hybrid import framewise_net
from recipe.models.networks import ctc_net
from recipe.returnn import nn
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.ops.pointwise import BINARY, UNARY
from tests.support.networks import layer, linear, make_batch, make_model
from tests.support.onnx_runs import assert_onnx_agrees

BATCH = make_batch(lengths=(23, 18, 7, 1), junk=1e3)
MASKS = {"time_masks": 1, "time_mask_size": 2}
hybrid_net = partial(framewise_net, label_smoothing=0.0)


@pytest.mark.parametrize(
    ("net", "module"),
    [
        (ctc_net, partial(asr.ConvCtc, num_layers=1, dim=4, strides=(2, 3), level_norm=True, spec_augment=MASKS)),
        (ctc_net, partial(asr.ConformerCtc, num_layers=1, dim=8, num_heads=2, conv_layers=0, strides=(2,))),
        (hybrid_net, partial(asr.BlstmHybrid, num_layers=2, dim=3, conv_dim=4, conv_layers=0, level_norm=True)),
        (hybrid_net, partial(asr.FeedForwardHybrid, dim=4)),
    ],
    ids=lambda value: getattr(getattr(value, "func", value), "__name__", None),
)
def test_each_shipped_model_agrees_with_tensorflow(net, module):
    config = net(module, nn.FeatureDim("features", 3), nn.FeatureDim("labels", 4)).config
    model = make_model(config["network"], config["extern_data"])
    assert_onnx_agrees(model, "output", {"data": BATCH["data"]})


def test_an_lstm_takes_over_the_matmul_of_its_input():
    model = make_model(blstm_encoder(num_layers=2, dim=3, strides=(2,)) | {"output": linear("encoder", 2)})
    kinds = [node.op_type for node in assert_onnx_agrees(model, "output", BATCH).graph.node]
    assert (kinds.count("LSTM"), kinds.count("MatMul")) == (4, 2)  # the convolution and the output layer


def test_every_elementwise_function_agrees():
    def everything(layer):
        x, parts = layer.input, []
        positive, flag = F.add(F.apply("abs", x), 0.5), F.apply("less", x, 0.0)
        for name in sorted(UNARY | BINARY):
            first = flag if "logical" in name else positive if name in ("log", "log1p", "pow", "rsqrt", "sqrt") else x
            second = F.apply("greater", positive, 1.0) if "logical" in name else F.sub(0.1, positive)
            parts.append(F.cast(F.apply(name, *[first, second][: 1 + (name in BINARY)]), "float32"))
        whole = F.cast(F.mul(x, 9.0), "int32")
        parts += [F.cast(F.apply(name, whole, -4), "float32") for name in ("floordiv", "mod")]
        total = parts[0]
        for weight, part in enumerate(parts[1:], 1):
            total = F.add(total, F.mul(F.apply("tanh", part), float(np.cos(weight))))
        return total

    assert_onnx_agrees(make_model({"output": {"class": everything, "from": "data"}}), "output", make_batch())


@pytest.mark.parametrize(
    ("culprit", "cause"),
    [
        (layer("rec", "data", unit="gru", n_out=3), "primitive Loop"),
        (layer("eval", "data", eval="tf.math.l2_normalize(source(0), -1)"), "primitive Opaque"),
    ],
)
def test_what_it_lacks_is_refused_by_the_layers_name(culprit, cause):
    with pytest.raises(NetworkError, match=f"layer 'culprit.*{cause}"):
        assert_onnx_agrees(make_model({"culprit": culprit, "output": linear("culprit", 2)}), "output", BATCH)
