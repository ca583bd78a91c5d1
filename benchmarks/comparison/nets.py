"""The networks of the benchmark, and the multiply-adds of their matrix products for one sequence."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import ceil
from typing import Any

NetDict = dict[str, Any]

FEATURES, LABELS, BEAM_SIZE = 40, 30, 12
EXTERN_DATA = {"data": {"dim": FEATURES}, "classes": {"dim": LABELS, "sparse": True}}
BEHAVIOR_VERSION = 21
CHANNELS, HIDDEN, EMBEDDING = 16, 256, 128
MODEL, HEADS, KERNEL, BLOCKS = 144, 4, 15, 4


@dataclass(frozen=True)
class Inputs:
    """The sequences that a network gets. Their lengths and the size of a batch are in frames."""

    features: int = FEATURES
    shortest: int = 100
    longest: int = 400
    batch_size: int = 4000
    frames_per_label: int = 10


class Wav2vec2Base:
    """The sizes of wav2vec 2.0 Base. `WINDOWS` has the size and stride of each convolution of its feature encoder."""

    WINDOWS = ((10, 5), *[(3, 2)] * 4, *[(2, 2)] * 2)
    CHANNELS, MODEL, HEADS, BLOCKS, KERNEL, GROUPS = 512, 768, 12, 12, 128, 16


@dataclass(frozen=True)
class Net:
    layers: NetDict
    multiply_adds: Callable[[int, int], int]  # from the frames and labels of a sequence, forward only
    inputs: Inputs = field(default_factory=Inputs)

    @property
    def extern_data(self) -> dict[str, Any]:
        return EXTERN_DATA | {"data": {"dim": self.inputs.features}}


def _layer(class_name: str, source: Any, /, **options: Any) -> NetDict:
    return {"class": class_name, "from": source, **options}


def _linear(source: Any, size: int, activation: str | None = None, with_bias: bool = True, **options: Any) -> NetDict:
    return _layer("linear", source, n_out=size, activation=activation, with_bias=with_bias, **options)


def _conv(source: str, size: list[int], channels: int, activation: str | None = "relu", **options: Any) -> NetDict:
    options |= {"filter_size": size, "padding": "same", "n_out": channels, "activation": activation, "with_bias": True}
    return _layer("conv", source, **options)


def _max_pool(source: Any, size: list[int], **options: Any) -> NetDict:
    return _layer("pool", source, mode="max", padding="same", pool_size=size, **options)


_CTC = {"output": _layer("softmax", "encoder", loss="ctc", target="classes", loss_opts={"beam_width": 1})}


def _blstm_encoder(pools: list[int]) -> NetDict:
    """Two convolutions, and BLSTMs with the given pooling between them."""
    net, last = {"source0": _layer("split_dims", "data", axis="F", dims=[-1, 1])}, "source0"
    for index in range(2):
        axes = ["T", f"dim:{FEATURES >> index}"]
        net[f"conv{index}"] = _conv(last, [3, 3], CHANNELS, in_spatial_dims=axes)
        net[last := f"conv{index}p"] = _max_pool(f"conv{index}", [1, 2], in_spatial_dims=axes)
    net[last := "conv_merged"] = _layer("merge_dims", "conv1p", axes=[f"dim:{FEATURES // 4}", f"dim:{CHANNELS}"])
    for index, pool in enumerate([*pools, None]):
        both = {f"lstm{index}_fw": 1, f"lstm{index}_bw": -1}
        for name, direction in both.items():
            net[name] = _layer("rec", last, unit="nativelstm2", n_out=HIDDEN, direction=direction)
        if pool is None:
            net["encoder"] = _layer("copy", list(both))
        else:
            net[last := f"lstm{index}_pool"] = _max_pool(list(both), [pool])
    return net


def _blstm_multiply_adds(frames: int, pools: list[int]) -> int:
    total, width = frames * 9 * CHANNELS * (FEATURES + FEATURES // 2 * CHANNELS), FEATURES // 4 * CHANNELS
    for pool in [1, *pools]:
        frames = ceil(frames / pool)
        total, width = total + frames * 2 * (width + HIDDEN) * 4 * HIDDEN, 2 * HIDDEN
    return total


def _attention() -> NetDict:
    feedback = ["prev:accum_att_weights", "att_weights", "base:inv_fertility"]
    unit = {
        "output": _layer("choice", "output_prob", target="classes", beam_size=BEAM_SIZE, initial_output=0),
        "end": _layer("compare", "output", value=0),
        "target_embed": _linear("output", EMBEDDING, with_bias=False, initial_output=0),
        "s": _layer("rec", ["prev:target_embed", "prev:att"], unit="nativelstm2", n_out=HIDDEN),
        "s_transformed": _linear("s", HIDDEN, with_bias=False),
        "weight_feedback": _linear("prev:accum_att_weights", HIDDEN, with_bias=False),
        "energy_in": _layer("combine", ["base:enc_ctx", "weight_feedback", "s_transformed"], kind="add", n_out=HIDDEN),
        "energy_tanh": _layer("activation", "energy_in", activation="tanh"),
        "energy": _linear("energy_tanh", 1, with_bias=False),
        "att_weights": _layer("softmax_over_spatial", "energy"),
        "accum_att_weights": _layer(
            "eval", feedback, eval="source(0) + source(1) * source(2) * 0.5", out_type={"dim": 1, "shape": (None, 1)}
        ),
        "att0": {"class": "generic_attention", "weights": "att_weights", "base": "base:enc_value"},
        "att": _layer("merge_dims", "att0", axes=["dim:1", f"dim:{2 * HIDDEN}"]),
        "readout_in": _linear(["s", "prev:target_embed", "att"], HIDDEN),
        "readout": _layer("reduce_out", "readout_in", mode="max", num_pieces=2),
        "output_prob": _layer("softmax", "readout", target="classes", loss="ce", loss_opts={"label_smoothing": 0.1}),
    }
    return _blstm_encoder([4]) | {
        "enc_ctx": _linear("encoder", HIDDEN),
        "inv_fertility": _linear("encoder", 1, "sigmoid", with_bias=False),
        "enc_value": _layer("split_dims", "encoder", axis="F", dims=[1, 2 * HIDDEN]),
        "output": _layer("rec", [], target="classes", max_seq_len="max_len_from('base:encoder')", unit=unit),
        "decision": _layer("decide", "output", loss="edit_distance", target="classes"),
    }


def _attention_multiply_adds(frames: int, labels: int) -> int:
    encoded, joined = ceil(frames / 4), EMBEDDING + 3 * HIDDEN
    step = joined * 5 * HIDDEN + HIDDEN * HIDDEN + HIDDEN // 2 * LABELS + encoded * 4 * HIDDEN
    return _blstm_multiply_adds(frames, [4]) + encoded * 2 * HIDDEN * (HIDDEN + 1) + labels * step


def _feed_forward(name: str, source: str) -> NetDict:
    return {
        f"{name}_ln": _layer("layer_norm", source),
        f"{name}_1": _linear(f"{name}_ln", 4 * MODEL, "swish"),
        f"{name}_2": _linear(f"{name}_1", MODEL),
        f"{name}_res": _layer("eval", [source, f"{name}_2"], eval="source(0) + 0.5 * source(1)"),
    }


def _conformer_block(b: str, source: str) -> NetDict:
    sizes = {"num_heads": HEADS, "total_key_dim": MODEL, "n_out": MODEL}
    return {
        **_feed_forward(f"{b}_ff1", source),
        f"{b}_att_ln": _layer("layer_norm", f"{b}_ff1_res"),
        f"{b}_relpos": _layer("relative_positional_encoding", f"{b}_att_ln", n_out=MODEL // HEADS, clipping=16),
        f"{b}_att": _layer("self_attention", f"{b}_att_ln", key_shift=f"{b}_relpos", **sizes),
        f"{b}_att_out": _linear(f"{b}_att", MODEL, with_bias=False),
        f"{b}_att_res": _layer("combine", [f"{b}_ff1_res", f"{b}_att_out"], kind="add"),
        f"{b}_conv_ln": _layer("layer_norm", f"{b}_att_res"),
        f"{b}_conv_pw1": _linear(f"{b}_conv_ln", 2 * MODEL),
        f"{b}_conv_glu": _layer("gating", f"{b}_conv_pw1", activation="identity"),
        f"{b}_conv_dw": _conv(f"{b}_conv_glu", [KERNEL], MODEL, None, groups=MODEL),
        f"{b}_conv_bn": _layer("batch_norm", f"{b}_conv_dw", masked_time=True, momentum=0.1, epsilon=0.001),
        f"{b}_conv_act": _layer("activation", f"{b}_conv_bn", activation="swish"),
        f"{b}_conv_pw2": _linear(f"{b}_conv_act", MODEL),
        f"{b}_conv_res": _layer("combine", [f"{b}_att_res", f"{b}_conv_pw2"], kind="add"),
        **_feed_forward(f"{b}_ff2", f"{b}_conv_res"),
        f"{b}_out": _layer("layer_norm", f"{b}_ff2_res"),
    }


def _conformer_encoder() -> NetDict:
    net = {"sub0": _conv("data", [3], MODEL, strides=2), "sub1": _conv("sub0", [3], MODEL, strides=2)}
    net[last := "input_proj"] = _linear("sub1", MODEL)
    for index in range(BLOCKS):
        net |= _conformer_block(f"b{index}", last)
        last = f"b{index}_out"
    return net | {"encoder": _layer("copy", last)}


def _conformer_multiply_adds(frames: int, labels: int) -> int:
    encoded = ceil(frames / 4)
    block = (16 + 4 + 3) * MODEL**2 + (KERNEL + 3 * encoded) * MODEL
    return ceil(frames / 2) * 3 * FEATURES * MODEL + encoded * (4 * MODEL**2 + BLOCKS * block + MODEL * (LABELS + 1))


def _wav2vec2_encoder() -> NetDict:
    sizes, net, last = Wav2vec2Base, {}, "data"
    for index, (size, stride) in enumerate(sizes.WINDOWS):
        options = {"filter_size": [size], "strides": stride, "padding": "valid", "with_bias": False}
        net[f"conv{index}"] = _layer("conv", last, n_out=sizes.CHANNELS, **options)
        net[last := f"conv{index}_act"] = _layer("activation", f"conv{index}" if index else "norm", activation="gelu")
    net |= {
        "norm": _layer("norm", "conv0", axes="T"),
        "features_ln": _layer("layer_norm", last),
        "projection": _linear("features_ln", sizes.MODEL),
        "positions": _conv("projection", [sizes.KERNEL], sizes.MODEL, "gelu", groups=sizes.GROUPS),
        "placed": _layer("combine", ["projection", "positions"], kind="add"),
        (last := "placed_ln"): _layer("layer_norm", "placed"),
    }
    for b in (f"b{index}" for index in range(sizes.BLOCKS)):
        net |= {
            f"{b}_att": _layer(
                "self_attention", last, num_heads=sizes.HEADS, total_key_dim=sizes.MODEL, n_out=sizes.MODEL
            ),
            f"{b}_att_out": _linear(f"{b}_att", sizes.MODEL),
            f"{b}_att_res": _layer("combine", [last, f"{b}_att_out"], kind="add"),
            f"{b}_att_ln": _layer("layer_norm", f"{b}_att_res"),
            f"{b}_ff_1": _linear(f"{b}_att_ln", 4 * sizes.MODEL, "gelu"),
            f"{b}_ff_2": _linear(f"{b}_ff_1", sizes.MODEL),
            f"{b}_ff_res": _layer("combine", [f"{b}_att_ln", f"{b}_ff_2"], kind="add"),
            (last := f"{b}_out"): _layer("layer_norm", f"{b}_ff_res"),
        }
    return net | {"encoder": _layer("copy", last)}


def _wav2vec2_multiply_adds(frames: int, labels: int) -> int:
    sizes, total, channels = Wav2vec2Base, 0, 1
    for size, stride in sizes.WINDOWS:
        frames = (frames - size) // stride + 1
        total, channels = total + frames * size * channels * sizes.CHANNELS, sizes.CHANNELS
    positions = sizes.KERNEL * sizes.MODEL // sizes.GROUPS
    blocks = sizes.BLOCKS * (12 * sizes.MODEL + 2 * frames)
    return total + frames * sizes.MODEL * (channels + positions + blocks + LABELS + 1)


def _blstm_ctc_multiply_adds(frames: int, labels: int) -> int:
    return _blstm_multiply_adds(frames, [2, 2]) + ceil(frames / 4) * 2 * HIDDEN * (LABELS + 1)


NETS = {
    "blstm_ctc": Net(_blstm_encoder([2, 2]) | _CTC, _blstm_ctc_multiply_adds),
    "attention": Net(_attention(), _attention_multiply_adds),
    "conformer_ctc": Net(_conformer_encoder() | _CTC, _conformer_multiply_adds),
    # Its frames are samples at 16 kHz: two sequences of 4 to 5 s make a batch.
    "wav2vec2_ctc": Net(_wav2vec2_encoder() | _CTC, _wav2vec2_multiply_adds, Inputs(1, 64_000, 80_000, 160_000, 1600)),
}
