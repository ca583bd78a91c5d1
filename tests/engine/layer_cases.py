"""At least one small network for each layer class. `test_layers.py` puts each through the same checks.

A case is its layer `y`, or a net dict that has one. It may read `x`, which is [batch, time, 6].
"""

import numpy as np

from recipe.returnn import Dim, batch_dim
from tests.engine.loop_cases import STEP_CASES
from tests.support.networks import layer, linear

_IMAGE = {"image": layer("split_dims", "x", axis="F", dims=[3, 2])}
_MASK = {"score": layer("gather", "x", axis="F", position=0), "mask": layer("compare", "score", kind="less", value=0.1)}
_LABELS = {"labels": layer("reduce", "x", mode="argmax", axis="F")}
_WEIGHTS = {"energy": linear("x", 1), "weights": layer("softmax_over_spatial", "energy")}
_SUMMARY = {"summary": layer("reduce", "x", mode="mean", axis="T")}
_PLACE = {"length": layer("length", "x"), "place": layer("eval", "length", eval="source(0) // 2")}
_FEW_LABELS = {
    "negated": layer("activation", "x", activation="negative"),
    "pooled": layer("pool", "negated", mode="max", pool_size=[3]),
    "few": layer("reduce", "pooled", mode="argmax", axis="F"),
}
_ARCS = [[0, 2, 4, -0.5], [2, 2, 4, -0.1], [2, 2, 3, -0.3], [2, 1, 1, 0], [2, 1, 5, 0], [0, 1, 2, -1]]
_AUTOMATON = {"automaton": layer("constant", value=np.float32(_ARCS), shape=[Dim(6, "arcs"), Dim(4, "fields")])}
_GREEDY = {
    "embedding": linear("prev:output", 3),
    "scores": layer("softmax", ["embedding", "data:source"], n_out=4),
    "output": layer("reduce", "scores", mode="argmax", axis="F"),
}

_TIME, _HEADS, _KEY, _THREE = Dim.automatic("data:time", None), Dim(2, "heads"), Dim(3, "key"), Dim(3, "three")
_PER_HEAD = {"heads": layer("split_dims", "x", axis="F", dims=[_HEADS, _KEY])}


def _weights(*shape):
    return layer("variable", shape=shape)


def _conv(source="x", **options):
    return layer("conv", source, **{"n_out": 4, "padding": "same", "with_bias": True, **options})


def _attention(**options):
    return layer("self_attention", "x", num_heads=2, total_key_dim=4, n_out=6, **options)


CASES = {
    **STEP_CASES,
    "linear": linear("x", 5, "swish"),
    "linear of two, transposed": {"z": linear("x", 2), "y": linear(["x", "z"], 5, use_transposed_weights=True)},
    "embedding": {**_LABELS, "y": linear("labels", 5)},
    "softmax": layer("softmax", "x", n_out=5),
    "copy with dropout": layer("copy", "x", dropout=0.4),
    "activation": layer("activation", "x", activation="gelu"),
    "gating": layer("gating", "x", activation="tanh"),
    "combine": {**_WEIGHTS, "z": linear("x", 6), "y": layer("combine", ["weights", "x", "z"], kind="mul")},
    "eval": layer("eval", "x", eval="tf.math.log(source(0) * source(0) + c) / (2 + source(0))", eval_locals={"c": 0.3}),
    "eval, opaque": layer("eval", "x", eval="tf.math.l2_normalize(source(0) + 2, -1)"),
    "compare and switch": {**_MASK, "y": layer("switch", condition="mask", true_from="x", false_from=0.5)},
    "cast": {**_MASK, "y": layer("cast", "mask", dtype="float32")},
    "constant": {"c": layer("constant", value=[1.0, 2, 3, 4, 5, 6]), "y": layer("combine", ["x", "c"], kind="add")},
    "variable": {"v": layer("variable", shape=[6]), "y": layer("combine", ["x", "v"], kind="mul")},
    "layer_norm": layer("layer_norm", "x", epsilon=1e-2),
    "batch_norm": layer("batch_norm", "x", masked_time=True, epsilon=0.1),
    "conv": _conv(filter_size=[4]),
    "conv, strided": _conv(filter_size=[3], strides=2),
    "conv, valid": _conv(filter_size=[3], padding="valid", dilation_rate=2),
    "conv, depthwise": _conv(filter_size=[3], groups=6, n_out=12),
    "conv, grouped": _conv(filter_size=[2], groups=2),
    "conv, 2-D": {**_IMAGE, "y": _conv("image", filter_size=[5, 2], strides=[3, 2], in_spatial_dims=["T", "dim:3"])},
    "pool, max": layer("pool", "x", mode="max", pool_size=[3], strides=2, padding="same"),
    "pool, avg": {
        **_IMAGE,
        "y": layer("pool", "image", mode="avg", pool_size=[2], in_spatial_dims=["T"], padding="same"),
    },
    "split_dims of time": layer("split_dims", "x", axis="T", dims=[-1, 3]),
    "split_dims, time inside": layer("split_dims", "x", axis="T", dims=[2, -1]),
    "merge_dims": {**_IMAGE, "y": layer("merge_dims", "image", axes=["T", "dim:3"])},
    "merge_dims, time inside": {**_IMAGE, "y": layer("merge_dims", "image", axes=["dim:3", "T"])},
    "expand_dims and squeeze": {"z": layer("expand_dims", "x", axis="F"), "y": layer("squeeze", "z", axis="F")},
    "swap_axes": {
        **_IMAGE,
        "swapped": layer("swap_axes", "image", axis1="dim:3", axis2="F"),
        "y": linear("swapped", 2),
    },
    "reinterpret_data": {"z": linear("x", 2), "y": layer("reinterpret_data", "z", size_base="x")},
    "length and gather": {
        "length": layer("length", "x"),
        "last": layer("eval", "length", eval="source(0) - 2"),
        "y": layer("gather", "x", axis="T", position="last"),
    },
    "range_in_axis": {"at": layer("range_in_axis", "x", axis="T"), "y": layer("combine", ["x", "at"], kind="mul")},
    "slice": layer("slice", "x", axis="T", slice_start=1, slice_end=-1, slice_step=2),
    "slice of the end": layer("slice", "x", axis="T", slice_start=-3),
    "slice, backwards": layer("slice", "x", axis="T", slice_step=-1),
    "split": {"parts": layer("split", "x", size_splits=[2, 4]), "y": layer("copy", "parts/1")},
    "pad": layer("pad", "x", axes=["T", "F"], padding=[[1, 2], [0, 1]], value=0.5),
    "pad, replication": layer("pad", "x", axes="T", padding=2, mode="replication"),
    "window": layer("window", "x", window_size=4, stride=2),
    "reduce, max": layer("reduce", "x", mode="max", axes="T", keep_dims=True),
    "reduce, logsumexp": layer("reduce", "x", mode="logsumexp", axes=["T", "F"]),
    "reduce, argmin": layer("reduce", "x", mode="argmin", axes="T"),
    "reduce_out": layer("reduce_out", "x", mode="max", num_pieces=2),
    "cumsum": layer("cumsum", "x"),
    "dot": {"z": linear("x", 6), "y": layer("dot", ["x", "z"], reduce="T")},
    "dot, two times": layer("dot", ["x", "x"], reduce="F", var1="T", var2="T"),
    "generic_attention": {**_WEIGHTS, "y": layer("generic_attention", weights="weights", base="x")},
    "softmax_over_spatial": layer("softmax_over_spatial", "x", window_start=2, window_size=3, energy_factor=2),
    "self_attention": {
        "at": layer("relative_positional_encoding", "x", n_out=2, clipping=2),
        "y": _attention(key_shift="at"),
    },
    "self_attention, causal": _attention(attention_left_only=True, attention_dropout=0.3),
    "positional_encoding": layer("positional_encoding", "x", add_to_input=True),
    "spec_augment": layer("spec_augment", "x", time_mask_share=0.5, feature_mask_size=2),
    "rec, lstm": layer("rec", "x", unit="nativelstm2", n_out=3, direction=-1, initial_state="var"),
    "rec, gru": layer("rec", "x", unit="gru", n_out=3),
    "rec, loop": {"labels": layer("rec", "x", unit=_GREEDY), "y": layer("copy", "labels/scores")},
    "rnn_cell": layer("rec", "x", unit={"output": layer("rnn_cell", "data:source", unit="LSTMBlock", n_out=3)}),
    "get_last_hidden_state": {
        "lstm": layer("rec", "x", unit="StandardLSTM", n_out=3),
        "y": layer("get_last_hidden_state", "lstm"),
    },
    "subnetwork": layer("subnetwork", "x", subnetwork={"output": linear(["data", "base:x"], 2)}),
    "masked_computation": {
        **_MASK,
        "kept": layer("masked_computation", "x", mask="mask", unit=layer("rec", "data", n_out=3)),
        "y": layer("unmask", "kept", mask="mask"),
    },
    "cond": {
        **_SUMMARY,
        "total": layer("reduce", "summary", mode="sum", axis="F"),
        "y": layer(
            "cond",
            condition=layer("compare", "total", kind="less", value=0),
            true_layer=layer("eval", "total", eval="tf.sqrt(tf.abs(source(0)) + 0.1)"),
            false_layer=layer("eval", "total", eval="tf.math.log(source(0) + 0.1)"),
        ),
    },
    "train_flag": {
        "flag": layer("train_flag"),
        "y": layer("cond", condition="flag", true_layer="x", false_layer=linear("x", 6)),
    },
    "ctc_prefix_scores": {
        "ctc": layer("softmax", "x", n_out=7),
        **_LABELS,
        "all_labels": layer("reinterpret_data", "labels", increase_sparse_dim=1),
        "scores": layer(
            "rec",
            "all_labels",
            unit={
                "label": layer("copy", "data:source"),
                "output": layer("ctc_prefix_scores", "base:ctc", label="prev:label"),
            },
        ),
        "y": layer("activation", "scores", activation="exp"),
    },
    "affine": {"w": _weights(6, 4), "b": _weights(4), "y": layer("affine", "x", weights="w", bias="b")},
    "normalize": {"w": _weights(6), "y": layer("normalize", "x", scale="w", bias="w", epsilon=1e-2)},
    "convolve": {
        "w": _weights(3, 3, 4),
        "y": layer("convolve", "x", filter="w", padding="same", in_spatial_dims=["T"], strides=2, groups=2),
    },
    "lstm_recurrence": {
        "w": _weights(2, 8),
        "gates": linear("x", 8),
        "lstm": layer("lstm_recurrence", "gates", weights="w", axis="T", direction=-1),
        "y": layer("combine", ["lstm", "lstm/c"], kind="add"),
    },
    "rec_unstack and state": {
        "start": _weights(6),
        "y": layer(
            "rec",
            "x",
            unit={
                "frame": layer("rec_unstack", "base:x"),
                "output": layer("eval", ["frame", "prev:sum"], eval="source(0) + 0.5 * source(1)"),
                "sum": layer("state", "output", initial_output="base:start"),
            },
        ),
    },
    "dot_self_attention": {
        **_PER_HEAD,
        "w": _weights(_THREE),
        "y": layer(
            "dot_self_attention",
            ["heads"] * 3,
            key_dim=_KEY,
            axis="T",
            causal=True,
            distance_scores="w",
            distance_dim=_THREE,
        ),
    },
    "range_over_dim and sinusoids": {
        "at": layer("range_over_dim", dim=_TIME),
        "encoded": layer("sinusoids", "at", n_out=6),
        "y": layer("combine", ["x", "encoded"], kind="mul"),
    },
    "concat": {"z": layer("slice", "x", axis="T", slice_step=2), "y": layer("concat", ["z", "x"], axes=["T", "T"])},
    "concat of features": {"z": linear("x", 2), "y": layer("concat", ["z", "x"], axes=["F", "F"])},
    "pad by a dim": layer("pad", "x", axes="T", padding=[_TIME, 1], value=0.5),
    "slice_nd": layer("slice_nd", "x", start=_TIME // 2, size=_TIME.ceildiv(2)),
    "reshape": layer("reshape", "x", in_dims=["T", "F"], out_dims=[_THREE, 2 * _TIME]),
    "boolean_mask": {**_MASK, "y": layer("boolean_mask", "x", mask="mask")},
    "gather_nd": {**_PLACE, "y": layer("gather_nd", "x", position="place")},
    "gather_nd, a sequence": {
        "at": layer("range_in_axis", "x", axis="T"),
        "half": layer("eval", "at", eval="source(0) // 2"),
        "y": layer("gather_nd", "x", position="half"),
    },
    "scatter_nd": {
        **_SUMMARY,
        "places": layer("constant", value=np.array([0, 2, 0, 1, 3, 3], "int32"), with_batch_dim=True, shape=[6]),
        "y": layer("scatter_nd", "summary", position="places", position_axis="static:-1", output_dim_via_time_from="x"),
    },
    "prefix_in_time": layer("prefix_in_time", "x", prefix=0.5, repeat=2),
    "postfix_in_time": layer("postfix_in_time", "x", postfix=0.5, repeat=2),
    "postfix_in_time, a layer": {**_SUMMARY, "y": layer("postfix_in_time", "x", postfix="summary")},
    "slice_nd, a number": {**_PLACE, "y": layer("slice_nd", "x", start="place", size=3)},
    "slice_nd, the rest": {**_PLACE, "y": layer("slice_nd", "x", start="place", size=None, min_size=1)},
    "transposed_conv": layer("transposed_conv", "x", n_out=2, filter_size=[3], activation="swish"),
    "transposed_conv, overlapping": layer("transposed_conv", "x", n_out=2, filter_size=[5], strides=[2]),
    "transposed_conv, 2-D": {
        **_IMAGE,
        "y": layer(
            "transposed_conv",
            "image",
            n_out=2,
            filter_size=[3, 1],
            strides=[1, 2],
            padding="valid",
            in_spatial_dims=["T", "dim:3"],
        ),
    },
    "hdf_dump": layer("hdf_dump", "x", filename="dump.hdf"),
    "accumulate_mean": {
        "prior": layer("accumulate_mean", "x", exp_average=0.1, is_prob_distribution=True),
        "y": layer("combine", ["x", "prior"], kind="mul"),
    },
    "edit_distance": {**_LABELS, **_FEW_LABELS, "y": layer("edit_distance", a="labels", b="few")},
    **{
        f"forced_align, {topology}": {
            **_FEW_LABELS,
            "scores": linear("x", 7, "log_softmax"),
            "path": layer("forced_align", "scores", align_target="few", topology=topology, input_type="log_prob"),
            "embedded": linear("path", 2),
            "y": layer("eval", ["embedded", "path/scores"], eval="source(0) + tf.maximum(source(1), -20.)"),
        }
        for topology in ("ctc", "rna")
    },
    "stft and mel_filterbank": {
        "samples": linear("x", 1),
        "spectrum": layer("stft", "samples", frame_size=4, frame_shift=1, fft_size=16),
        "magnitude": layer("activation", "spectrum", activation="abs"),
        "y": layer("mel_filterbank", "magnitude", fft_size=16, nr_of_filters=3, n_out=3),
    },
    "rec, zoneout": layer(
        "rec",
        "x",
        unit="ZoneoutLSTM",
        n_out=3,
        direction=-1,
        unit_opts={"zoneout_factor_cell": 0.2, "zoneout_factor_output": 0.3},
    ),
    "rec, layer norm": layer("rec", "x", unit="LayerNormVariantsLSTM", n_out=4, unit_opts={"variance_epsilon": 0.01}),
    **{
        f"random, {distribution}": {
            "noise": layer("random", shape=[batch_dim, _TIME, 6], distribution=distribution, stddev=0.5),
            "y": layer("combine", ["x", "noise"], kind="mul"),
        }
        for distribution in ("uniform", "truncated_normal")
    },
    "random with a state": {
        "start": layer("random_state_init"),
        "state": layer("variable", shape=[3], dtype="int64", init_by_layer="start"),
        "noise": layer("random", shape=[6], distribution="normal", explicit_state="state", auto_update_state=True),
        "y": layer("combine", ["x", "noise"], kind="mul"),
    },
    "global_train_step": {
        "step": layer("global_train_step"),
        "y": layer("eval", ["x", "step"], eval="source(0) + tf.cast(source(1), tf.float32)"),
    },
    "rand_int": {
        "at": layer("rand_int", shape=[_TIME], minval=1, maxval=5),
        "y": layer("gather", "x", axis="F", position="at"),
    },
    "range": {"at": layer("range", start=4, limit=0, delta=-2), "y": layer("gather", "x", axis="F", position="at")},
    "range_from_length": {
        **_PLACE,
        "at": layer("range_from_length", "place"),
        "y": layer("gather", "x", axis="T", position="at"),
    },
    "repeat": {
        "at": layer("range_in_axis", "x", axis="T"),
        "durations": layer("eval", "at", eval="(source(0) + 2) % 3"),
        "y": layer("repeat", "x", repetitions="durations", axis="T"),
    },
    "repeat, a number": layer("repeat", "x", repetitions=2, axis="T"),
    "tile": layer("tile", "x", multiples={"F": 2}),
    "tile of time": layer("tile", "x", multiples={"T": 2}),
    "top_k": layer("top_k", "x", axis="F", k=2),
    "top_k of two axes": {
        "best": layer("top_k", "x", axis=["T", "F"], k=2),
        "frame": layer("cast", "best/indices0", dtype="float32"),
        "feature": layer("cast", "best/indices1", dtype="float32"),
        "y": layer("combine", ["best", "frame", "feature"], kind="add"),
    },
    "top_k, computed": {**_PLACE, "y": layer("top_k", "x", axis="T", k="place")},
    "transpose": {
        **_IMAGE,
        "z": layer("transpose", "image", perm={"dim:3": "F", "F": "dim:3"}),
        "y": linear("z", 2),
    },
    "shift_axis": layer("shift_axis", "x", axis="T", amount=2, pad_value=0.5, adjust_size_info=False),
    "shift_axis, left": layer("shift_axis", "x", axis="T", amount=-2),
    "shift_axis, cut": layer("shift_axis", "x", axis="T", amount=1, pad=False),
    "norm": layer("norm", "x", axes="TF", epsilon=0.1),
    "print": layer("print", "x", summarize=1),
    **{
        f"ctc_loss, blank {blank}": {
            **_FEW_LABELS,
            "labels": layer("eval", "few", eval="source(0) % 4 + 1"),
            "y": layer("ctc_loss", logits="x", targets="labels", blank_index=blank, logits_normalized=not blank),
        }
        for blank in (0, -1)
    },
    "dot_attention": {
        **_SUMMARY,
        "values": linear("x", 2),
        "y": layer("dot_attention", "summary", base="values", base_ctx="x", energy_factor=0.5),
    },
    "seq_len_mask": {**_PLACE, "y": layer("seq_len_mask", "x", mask_value=-1.0, start="place")},
    "loss": {
        **_LABELS,
        "scores": layer("softmax", "x", n_out=6),
        "ce": layer("loss", "scores", loss_="ce", target_="layer:labels", loss_opts_={"focal_loss_factor": 2.0}),
        "y": layer("combine", ["ce", "ce/error"], kind="add"),
    },
    "sparse_softmax_cross_entropy_with_logits": {
        **_LABELS,
        "z": linear("x", 6),
        "y": layer("sparse_softmax_cross_entropy_with_logits", logits="z", targets="labels"),
    },
    "scaled_grad": layer("scaled_grad", "x", scale=-0.5, shift=0.3),
    "scaled_grad, relative": layer(
        "scaled_grad", "x", scale=0.9, shift=-0.2, scale_shift_by_sum_over_axis="F", clip_max_axis="F"
    ),
    "full_sum_loss": {
        **_AUTOMATON,
        "sum": layer("full_sum_loss", "x", automaton="automaton"),
        "y": layer("eval", "sum", eval="source(0) / 4"),
    },
    "best_path": {**_AUTOMATON, "path": layer("best_path", "x", automaton="automaton"), "y": linear("path", 2)},
    "fast_bw": {
        **_FEW_LABELS,
        "scores": linear("x", 7),
        "y": layer("fast_bw", "scores", align_target="ctc", target="layer:few", am_scale=0.7),
    },
    "edit_distance_table and optimal_completions": {
        **_LABELS,
        **_FEW_LABELS,
        "y": layer(
            "rec",
            "labels",
            unit={
                "row": layer("edit_distance_table", "data:source", target="layer:base:few"),
                "output": layer("optimal_completions", "prev:row", target="layer:base:few"),
            },
        ),
    },
    "resize": layer("resize", "x", axis="T", factor=3, kind="linear"),
    "resize, filled": layer("resize", "x", axis="T", factor=2, kind="fill", fill_value=0.5),
    "resize by a fraction": layer("resize", "x", axis="T", factor=1.5),
    "unflatten_nd": {
        **_PLACE,
        "at": layer("range", limit=2),
        "sizes": layer(
            "eval",
            ["place", "at"],
            eval="source(0) * source(1) + 2 * (1 - source(1))",
            allow_broadcast_all_sources=True,
        ),
        "z": layer("unflatten_nd", "x", sizes="sizes", num_axes=2),
        "y": layer("reduce", "z", mode="max", axis="T"),
    },
    "cumsum, backwards": layer("cumsum", "x", reverse=True),
    "conv, strided and dilated": _conv(filter_size=[2], strides=2, dilation_rate=2, padding="valid"),
    "conv with a given filter": {
        "w": _weights(3, 6, 4),
        "b": _weights(4),
        "y": _conv(filter_size=[3], filter="w", bias="b"),
    },
    "linear of another axis": {**_PER_HEAD, "y": linear("heads", 4, in_dim=_HEADS)},
    "positional_encoding of a constant": layer("positional_encoding", "x", n_out=4, constant=3),
    "relative_positional_encoding, other keys": {
        "at": layer(
            "relative_positional_encoding",
            "x",
            n_out=2,
            clipping=2,
            query_spatial_dim=_TIME,
            key_value_spatial_dim=_THREE,
            query_offset=1,
        ),
        "y": layer("combine", ["at", "energy"], kind="mul", allow_broadcast_all_sources=True),
        "energy": layer("reduce", "x", mode="sum", axis="F"),
    },
    "rec, peepholes": layer(
        "rec", "x", unit="StandardLSTM", n_out=3, unit_opts={"use_peepholes": True, "cell_clip": 0.4}
    ),
    "rec, basicrnn": layer("rec", "x", unit="BasicRNN", n_out=3),
    "rec, rhn": layer("rec", "x", unit="rhn", n_out=3, unit_opts={"depth": 2}),
    "rec, one step from a state": {
        **_SUMMARY,
        "y": layer("rec", "summary", unit="lstm", n_out=6, state={"h": "summary", "c": "summary"}),
    },
    "istft": {
        "samples": linear("x", 1),
        "spectrum": layer("stft", "samples", frame_size=3, frame_shift=2, fft_size=4),
        "y": layer("istft", "spectrum", frame_size=4, frame_shift=2),
    },
    "multichannel_stft_layer": {
        "spectra": layer("multichannel_stft_layer", "x", frame_size=4, frame_shift=1, fft_size=4, nr_of_channels=6),
        "y": layer("activation", "spectra", activation="abs"),
    },
    "activation, a formula": layer("activation", "x", activation="3 + 2 * sigmoid"),
    "transposed_conv, output_padding": layer(
        "transposed_conv", "x", n_out=2, filter_size=[3], strides=[2], output_padding=[0]
    ),
    "choice and decide": {
        "fed": layer(
            "rec",
            "x",
            unit={
                "output": layer("choice", "data:source", target="layer:label", beam_size=2),
                "label": layer("reduce", "data:source", mode="argmax", axis="F"),
            },
        ),
        "y": layer("decide", "fed"),
    },
}

# In training, these draw masks by a sequence's place in the batch, or use the batch's statistics.
TIED_TO_THE_BATCH_IN_TRAINING = {"batch_norm", "rec, zoneout", "self_attention, causal", "spec_augment"}
TIED_TO_THE_BATCH_IN_TRAINING |= {"random, uniform", "random, truncated_normal"}


# By design, their gradient is not the slope of their output.
WITH_ANOTHER_GRADIENT = {"scaled_grad", "scaled_grad, relative", "fast_bw"}

# These run op by op, and the log gives this reason.
NOT_COMPILED = {"eval, opaque": "'y' has TensorFlow code of your own", "print": "'y' prints"} | dict.fromkeys(
    ["slice_nd, the rest", "range_from_length", "repeat", "top_k, computed", "resize by a fraction", "unflatten_nd"],
    "makes an axis whose size depends on values",
)
