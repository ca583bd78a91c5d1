"""The passes change no loss and no gradient, and they apply where they should."""

from collections import Counter

import numpy as np
import pytest

from recipe.returnn import Network, NetworkError, nn
from recipe.returnn.backend import Model
from recipe.returnn.backend.lowerings.subgraphs import PIECE_ELEMENTS
from recipe.returnn.graph import passes
from recipe.returnn.graph.core import ancestors
from recipe.returnn.graph.ops.contractions import Dot
from recipe.returnn.graph.ops.loops import Loop
from recipe.returnn.graph.ops.subgraphs import Recomputed
from recipe.returnn.layers.classes import attention
from tests.support.compiled import compiled_twin
from tests.support.networks import EXTERN_DATA, assert_close, layer, linear, make_batch, make_model, probe

BATCH = make_batch(junk=np.nan)


def nodes_of(network, recompute=()):
    return ancestors(passes.optimized(network.training_tensors(), train=True, recompute=recompute).values())


def ops_of(network):
    return Counter(type(node.op).__name__ for node in nodes_of(network))


def assert_same_training(results, expected):
    for part, expected_part in zip(results, expected, strict=True):
        assert_close(part, expected_part, 2e-5)
    assert all(gradient.any() for gradient in expected[1].values())


def without_passes(monkeypatch, *net, **options):
    """The losses and gradients from the plain primitives."""
    with monkeypatch.context() as patch:
        patch.setattr(passes, "RULES", ())
        # With these, the layers recognise no product with a table of distances.
        patch.setattr(attention, "GatherByDistance", type("Unseen", (), {"__new__": plain_gather}))
        patch.setattr(attention, "_by_distance", by_distance_of_a_copy)
        model = make_model(*net, **options)
        assert not {"Attention", "DotByDistance", "InPieces"} & set(ops_of(model.network))
        return model.losses_and_gradients(BATCH)


def plain_gather(_, *arguments, queries):
    return attention.Gather(*arguments)


def by_distance_of_a_copy(scores, *arguments, original=attention._by_distance):
    return original(attention.F.add(scores, 0), *arguments)


def attention_modules():
    features, dim = nn.FeatureDim("features", 3), nn.FeatureDim("model", 8)
    sizes = {"key_dim_total": dim, "value_dim_total": dim, "num_heads": 2, "att_dropout": 0.3}
    model = nn.Module()
    model.sinusoidal = nn.RelPosSelfAttention(features, dim, **sizes)
    model.clipped = nn.RelPosSelfAttention(dim, dim, **sizes, learnable_pos_emb=True, learnable_pos_emb_clipping=1)
    model.embedding = nn.Linear(labels := nn.FeatureDim("labels", 4), dim)
    model.causal = nn.CausalSelfAttention(dim, dim, **sizes, with_bias=False)
    model.cross = nn.CrossAttention(dim, dim, dim, **sizes)
    with nn.Net(model) as net:
        time, steps = nn.SpatialDim("time"), nn.SpatialDim("steps")
        x = nn.get_extern_data("data", [nn.batch_dim, time, features])
        y = nn.get_extern_data("classes", [nn.batch_dim, steps], sparse_dim=labels)
        encoded = model.clipped(model.sinusoidal(x, axis=time), axis=time)
        decoded = model.cross(model.causal(model.embedding(y), axis=steps), encoded, axis=time)
        nn.tanh(decoded).mark_as_loss("loss")
    return net.net_dict, net.extern_data


def attention_layers():
    options = {"num_heads": 2, "total_key_dim": 4, "n_out": 4}
    net = {
        "positions": layer("relative_positional_encoding", "data", n_out=2, clipping=2),
        "shifted": layer("self_attention", "data", key_shift="positions", attention_left_only=True, **options),
        "keys": layer("reinterpret_data", "shifted", set_dim_tags={"T": nn.SpatialDim("keys")}),
        "energy": layer("dot", ["shifted", "keys"], red1="F", red2="F", var1="T", var2="T"),
        # The queries from the fifth on see no key at all.
        "start": layer("range_in_axis", "data", axis="T"),
        "late": layer("eval", "start", eval="source(0) + 3"),
        "weights": layer("softmax_over_spatial", "energy", axis="stag:keys", start="late"),
        "output": layer("dot", ["weights", "keys"], red1="stag:keys", red2="T", var1="T", var2="F"),
    }
    return net | {"loss": probe("output")}, EXTERN_DATA


@pytest.mark.slow
@pytest.mark.parametrize(("make", "counts"), [(attention_modules, (4, 2)), (attention_layers, (2, 1))])
def test_fused_attention_equals_its_primitives(make, counts, monkeypatch):
    model = make_model(*make())
    ops = ops_of(model.network)
    assert (ops["Attention"], ops["DotByDistance"], ops["Softmax"]) == (*counts, 0)
    assert_same_training(model.losses_and_gradients(BATCH), without_passes(monkeypatch, *make()))


def test_attention_whose_weights_have_a_loss_keeps_them():
    net, _ = attention_layers()
    assert ops_of(Network(net | {"guide": probe("weights")}, EXTERN_DATA))["Softmax"] == 1


def test_the_fused_cross_entropy_equals_the_log_softmax(monkeypatch):
    net = {
        "embedding": linear("data:classes", 5),
        "output": layer("softmax", "embedding", loss="ce", loss_opts={"label_smoothing": 0.2}),
        "focal": layer("softmax", "embedding", loss="ce", loss_opts={"focal_loss_factor": 2.0}),
    }
    model = make_model(net)
    assert (ops_of(model.network)["LogProbs"], ops_of(model.network)["Softmax"]) == (2, 0)
    assert_same_training(model.losses_and_gradients(BATCH), without_passes(monkeypatch, net))


@pytest.mark.slow
def test_a_joint_in_pieces_equals_the_whole_one_with_its_dropout(monkeypatch, caplog):
    caplog.set_level("INFO", "recipe.returnn")
    noise = {"dropout": 0.3, "dropout_noise_shape": {"*": None}}
    net = {
        "encoder": linear("data", 6),
        "history": layer("pad", "embedding", axes="T", padding=[1, 0]),
        "embedding": linear("data:classes", 6),
        "joint": layer("combine", ["history", "encoder"], kind="mul", allow_broadcast_all_sources=True),
        "normalized": layer("layer_norm", "joint"),
        "output": layer("softmax", "normalized", loss="transducer", **noise),
    }
    monkeypatch.setitem(PIECE_ELEMENTS, "CPU", 3 * 4 * 4 * 6)  # three of the seven frames
    model = make_model(net)
    largest = [x for node in nodes_of(model.network) for x in node.outputs if len(x.type.dynamic_dims) == 2]
    assert [x.dims[-1].size for x in largest] == [2]
    assert_same_training(compiled_twin(model).losses_and_gradients(BATCH), model.losses_and_gradients(BATCH))
    assert "Compiled the" in caplog.text
    assert_same_training(model.losses_and_gradients(BATCH), without_passes(monkeypatch, net))


def blocks():
    block = {
        "norm": layer("batch_norm", "data", masked_time=True),
        "lstm": layer("rec", "norm", unit="nativelstm2", n_out=3, dropout=0.3),
        "own": layer("eval", "lstm", eval=lambda source, **_: source(0)[:, :, ::-1]),
        "output": layer("combine", ["data", "own"], kind="add"),
    }
    return {
        "block1": layer("subnetwork", "data", subnetwork=block),
        "block2": layer("subnetwork", "block1", subnetwork=block),
        "top_loop": layer("rec", "block2", unit={"output": linear(["data:source", "prev:output"], 4)}),
        "top_mask": layer("compare", "top_sum", kind="greater", value=-0.5),
        "top_sum": layer("reduce", "top_loop", mode="sum", axis="F"),
        "top_kept": layer("masked_computation", "top_loop", mask="top_mask", unit=layer("copy", "data")),
        "loss": probe("top_kept"),
    }


@pytest.mark.slow
def test_recomputed_layers_have_the_same_gradients():
    plain, patterns = make_model(blocks()), ["block*", "top_*"]
    model = Model(plain.network, recompute=patterns)
    model.set_params(plain.get_params())
    assert_same_training(model.losses_and_gradients(BATCH), plain.losses_and_gradients(BATCH))

    outside = [node for node in nodes_of(plain.network, patterns) if not isinstance(node.op, Recomputed)]
    left = {type(node.op).__name__ for node in outside if str(node.layer).startswith(("block", "top"))}
    assert left == {"Param", "Opaque"}


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        (["blok1"], "'blok1', which matches no layer.*'block1'"),
        ("block*", "must be a list"),
        (["top_loop/output"], "in the steps of a loop.*add 'top_loop'"),
    ],
)
def test_wrong_patterns_are_refused(patterns, message):
    with pytest.raises(NetworkError, match=message):
        Model(Network(blocks(), EXTERN_DATA), recompute=patterns)


@pytest.mark.parametrize("inputs", [["embedding", "prev:output", "base:summary"], ["prev:output", "base:summary"]])
def test_the_inputs_of_a_loops_matmul_that_are_not_recurrent_leave_the_loop(inputs, monkeypatch):
    unit = {"embedding": linear("data:source", 5), "state": layer("rec", inputs, n_out=2), "output": linear("state", 3)}
    net = {
        "wide": linear("data", 16),
        "summary": layer("reduce", "wide", mode="mean", axis="T"),
        "output": layer("rec", "data:classes", unit=unit),
        "loss": probe("output"),
    }
    model = make_model(net)
    (loop,) = (node.op for node in nodes_of(model.network) if isinstance(node.op, Loop))
    assert [node.op.dims[0].size for node in loop.body if isinstance(node.op, Dot)] == [3, 2]
    assert_same_training(model.losses_and_gradients(BATCH), without_passes(monkeypatch, net))
