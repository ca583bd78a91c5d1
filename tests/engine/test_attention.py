"""All ways to write scaled dot-product attention give one chain of primitives."""

import pytest

from recipe.returnn import Network, nn
from recipe.returnn.graph.core import ancestors
from recipe.returnn.graph.ops.contractions import Dot, Softmax
from tests.support.networks import EXTERN_DATA, layer

TIME, FEATURES = nn.SpatialDim("time"), nn.FeatureDim("features", 4)
SIZES = {"key_dim_total": FEATURES, "value_dim_total": FEATURES, "num_heads": 2, "att_dropout": 0.0}


def of_module(module, inputs):
    with nn.Net(module) as net:
        x = nn.get_extern_data("data", [nn.batch_dim, TIME, FEATURES])
        module(*[x] * inputs, axis=TIME).mark_as_default_output()
    return net.network()


NETWORKS = {
    "self_attention": lambda: Network(
        {"output": layer("self_attention", "data", num_heads=2, total_key_dim=4, n_out=4)}, EXTERN_DATA
    ),
    "nn.SelfAttention": lambda: of_module(nn.SelfAttention(FEATURES, None, **SIZES), inputs=1),
    "nn.CrossAttention": lambda: of_module(nn.CrossAttention(FEATURES, FEATURES, None, **SIZES), inputs=2),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_attention_is_scale_dot_softmax_dot(name):
    nodes = ancestors([NETWORKS[name]().tensor("output")])
    (softmax,) = [node for node in nodes if isinstance(node.op, Softmax)]
    (context,) = [node for node in nodes if softmax.outputs[0] in node.inputs]
    energy = softmax.inputs[0].node
    assert isinstance(energy.op, Dot)
    assert isinstance(context.op, Dot)
    assert context.op.dims == (softmax.op.dim,)
    scaling = energy.inputs[0].node
    assert scaling.op.function == "mul"
    assert [x.node.op.value for x in scaling.inputs if not x.dims] == [pytest.approx(2**-0.5)]
