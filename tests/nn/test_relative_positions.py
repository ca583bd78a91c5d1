"""RETURNN accepted a positional encoding of 2T+1 as one of 2T-1, and failed hours later."""

import itertools

import numpy as np
import pytest

from recipe.returnn import NetworkError, nn
from tests.nn.helpers import FEATURES, TIME, Holder, data, model_of, softmax

CLIPPING, HEADS = 3, 3
INPUTS, KEYS, VALUES = nn.FeatureDim("in", 12), nn.FeatureDim("keys", 21), nn.FeatureDim("values", 33)
FLAGS = ("with_bias", "with_linear_pos", "with_pos_bias", "separate_pos_emb_per_head")


def sinusoid(distance, size):
    half = size // 2
    angles = distance / 10_000 ** (np.arange(half) / (half - 1))
    return np.concatenate([np.sin(angles), np.cos(angles), np.zeros(size % 2)])


def double_loop(x, p, options):
    key, value = KEYS.size // HEADS, VALUES.size // HEADS
    qkv = (x @ p["qkv.weight"] + p.get("qkv.bias", 0)).reshape(len(x), HEADS, -1)
    q, k, v = np.split(qkv, [key, 2 * key], axis=-1)
    position_size = KEYS.size if options["separate_pos_emb_per_head"] else key
    result = np.zeros((len(x), HEADS, value))
    for i in range(len(x)):
        energy = np.zeros((HEADS, len(x)))
        for j in range(len(x)):
            if options["learnable_pos_emb"]:
                position = p["pos_emb"][np.clip(j - i, -CLIPPING, CLIPPING) + CLIPPING]
            else:
                position = sinusoid(j - i, INPUTS.size if options["with_linear_pos"] else position_size)
            if options["with_linear_pos"]:
                position = position @ p["linear_pos.weight"]
            by_content = (q[i] + p.get("pos_bias_u", 0)) * k[j]
            by_position = (q[i] + p.get("pos_bias_v", 0)) * position.reshape(-1, key)
            energy[:, j] = (by_content + by_position).sum(-1) / np.sqrt(key)
        result[i] = np.einsum("hj,jhv->hv", softmax(energy), v)
    return result.reshape(len(x), -1) @ p["proj.weight"] + p.get("proj.bias", 0)


@pytest.mark.slow
@pytest.mark.parametrize("learned", [False, True])
def test_equals_a_double_loop_with_all_options_at_all_lengths(learned):
    variants = {
        "".join("ny"[flag] for flag in flags): dict(zip(FLAGS, flags, strict=True), learnable_pos_emb=learned)
        for flags in itertools.product([False, True], repeat=len(FLAGS))
    }
    shared = {"key_dim_total": KEYS, "value_dim_total": VALUES, "num_heads": HEADS}
    modules = {
        name: nn.RelPosSelfAttention(INPUTS, INPUTS, **shared, learnable_pos_emb_clipping=CLIPPING, **options)
        for name, options in variants.items()
    }
    with nn.Net(Holder(**modules)) as net:
        x = nn.get_extern_data("data", [nn.batch_dim, TIME, INPUTS])
        for name, module in modules.items():
            module(x, axis=TIME).mark_as_output(name)
    model = model_of(net)
    lengths = np.arange(1, 3 * CLIPPING + 1)
    values = np.random.default_rng(0).normal(size=(len(lengths), lengths.max(), INPUTS.size)).astype("float32")
    values[np.arange(lengths.max()) >= lengths[:, None]] = np.nan
    together = model.forward({"data": (values, lengths)}, list(modules))
    params = model.get_params()
    for row, length in enumerate(lengths):
        alone = model.forward({"data": (values[None, row, :length], lengths[row : row + 1])}, list(modules))
        for name, options in variants.items():
            own = {key.removeprefix(f"{name}."): array for key, array in params.items() if key.startswith(name)}
            assert ("qkv.bias" in own, "pos_bias_u" in own) == (options["with_bias"], options["with_pos_bias"])
            expected = double_loop(values[row, :length].astype(float), own, options)
            np.testing.assert_allclose(alone[name].values[0], expected, atol=2e-4, err_msg=name)
            np.testing.assert_allclose(together[name].values[row, :length], expected, atol=2e-4, err_msg=name)


def three_pieces():
    outer, middle = TIME - CLIPPING, nn.FeatureDim("clipped", 2 * CLIPPING + 1)
    return [(nn.ones([nn.batch_dim, dim, FEATURES]), dim) for dim in (outer, middle, outer)]


@pytest.mark.parametrize("by", ["out_dim", "replace_dim", "reshape"])
def test_declaring_2t_plus_1_as_2t_minus_1_fails_at_once_and_shows_both(by):
    with nn.Net():
        data()
        joined, dim = nn.concat(*three_pieces())
        with pytest.raises(NetworkError) as error:
            if by == "out_dim":
                nn.concat(*three_pieces(), out_dim=2 * TIME - 1)
            elif by == "replace_dim":
                nn.replace_dim(joined, in_dim=dim, out_dim=2 * TIME - 1)
            else:
                nn.reshape(joined, [dim], [2 * TIME - 1])
    message = str(error.value).splitlines()
    assert "2*time+1" in message[0] and "2*time-1" in message[0]
    assert __file__ in message[1]


def test_a_declaration_that_cannot_be_decided_is_checked_for_each_batch():
    other = nn.SpatialDim("other")
    with nn.Net() as net:
        nn.get_extern_data("second", [nn.batch_dim, other])
        x = data()
        nn.concat((x, TIME), (x, TIME), out_dim=other)[0].mark_as_default_output()
    model = model_of(net)

    def run(length):
        batch = {"data": (np.ones((1, 4, 3)), np.array([4])), "second": (np.ones((1, length)), np.array([length]))}
        return model.forward(batch, ["output"])["output"]

    assert run(8).values.shape == (1, 8, 3)
    with pytest.raises(NetworkError, match=r"2\*time and other .* \[8\] and \[7\]"):
        run(7)


def test_pieces_that_are_shorter_than_their_dims_say_are_found_at_run_time():
    with nn.Net() as net:
        data()
        nn.concat(*three_pieces())[0].mark_as_default_output()
    model = model_of(net)
    assert model.forward({"data": (np.ones((1, 4, 3)), np.array([4]))}, ["output"])["output"].lengths == [9]
    with pytest.raises(NetworkError, match=r"clipped\+2\*time-6 .* \[7\] and \[5\]"):
        model.forward({"data": (np.ones((1, 2, 3)), np.array([2]))}, ["output"])
