"""The cases to compare with RETURNN: those of `layer_cases.py` that it can build, and more for options and losses."""

import numpy as np

from recipe.returnn import Dim
from tests.engine.layer_cases import CASES as LAYER_CASES
from tests.engine.loop_cases import BEAM_CASES
from tests.support.networks import layer, linear

TIME = Dim(None, "time")
EXTERN_DATA = {
    "data": {"dim": 3, "same_dim_tags_as": {"t": TIME}},
    "classes": {"dim": 4, "sparse": True},
    "history": {"dim": 4, "sparse": True},
    "frames": {"dim": 4, "sparse": True, "same_dim_tags_as": {"t": TIME}},
    "soft": {"dim": 4, "same_dim_tags_as": {"t": TIME}},
}

# They have a class that only Boulder has, or spell a dim in a way that only Boulder knows.
_OURS = {
    "affine", "convolve", "ctc_prefix_scores", "dot_self_attention", "lstm_recurrence", "normalize", "pad by a dim",
    "range_over_dim and sinusoids", "rec_unstack and state", "reshape", "slice_nd", "spec_augment",
}  # fmt: skip
_OURS |= {"best_path", "full_sum_loss"}
# RETURNN refuses these, or fails on them.
_OURS |= {"concat of features", "slice of the end"}
_OURS |= {"tile of time", "top_k, computed"}
# RETURNN draws other numbers.
_OURS |= {"random, uniform", "random, truncated_normal", "random with a state", "rand_int"}
_TWO, _THREE, _SIX = Dim(2, "two"), Dim(3, "three"), Dim(6, "six")


def _frames(loss, target="frames", **loss_opts):
    return layer("softmax", "x", loss=loss, target=target, loss_opts=loss_opts)


def _in_a_loop(unit, **options):
    return layer("rec", "x", unit={"output": {"from": ["data:source", "prev:output"], **unit}}, **options)


def _layer_norm_lstm(**unit_opts):
    return layer("rec", "x", unit="layernormvariantslstm", n_out=4, unit_opts=unit_opts)


def decoder(beam_size=3, target="classes", loss=None, **choice):
    unit = {
        "embedding": linear("prev:output", 3),
        "state": layer("rnn_cell", ["embedding", "base:summary"], unit="LSTMBlock", n_out=3),
        "scores": layer("softmax", "state", n_out=4, target=target, loss=loss),
        "output": layer("choice", "scores", target=target, beam_size=beam_size, initial_output=0, **choice),
        "end": layer("compare", "output", value=0),
    }
    return {
        "summary": layer("reduce", "x", mode="mean", axis="T"),
        "decoder": layer("rec", [], unit=unit, max_seq_len=4),
    }


def _minimum_error_rate(**loss_opts):
    # In training, RETURNN would run a loop that names a target along that target, and ignore `end`.
    loss_opts |= {"loss": {"class": "edit_distance"}, "loss_kind": "error"}
    return {
        **decoder(target=None, length_normalization=False),
        "risk": layer("copy", "extra.search:decoder", loss="expected_loss", target="classes", loss_opts=loss_opts),
        "y": layer("decide", "extra.search:decoder"),
    }


_PREDICTOR = {"embedding": linear("data", 2), "output": layer("rec", "embedding", unit="nativelstm2", n_out=2)}
_TRANSDUCER_STEP = {
    "masked": layer(
        "masked_computation",
        "label",
        mask="prev:emits",
        masked_from="base:history",
        unit=layer("subnetwork", "data", subnetwork=_PREDICTOR),
    ),
    "label": layer("reinterpret_data", "prev:choice", set_sparse_dim=4),
    "context": layer("unmask", "masked", mask="prev:emits"),
    "output": layer("softmax", ["data:source", "context"], target="path", loss="ce"),
    "choice": layer("choice", "output", target="path", beam_size=2, initial_output=0, cheating="exclusive"),
    "emits": layer("compare", "choice", kind="not_equal", value=3, initial_output=True),
}  # fmt: skip


def _stricter(name, part, **options):
    """A case of `layer_cases.py`, with what RETURNN demands of one of its layers."""
    case = LAYER_CASES[name]
    return {name: case | {part: case[part] | options} if part else case | options}


_STEP = LAYER_CASES["rec, loop"]["labels"]["unit"]
_GREEDY = _STEP | {
    "output": _STEP["output"] | {"initial_output": 0},
    "scores": _STEP["scores"] | {"is_output_layer": True},
}
_FLAG = {
    "flag": layer("train_flag"),
    "y": layer(
        "cond",
        [],
        condition="flag",
        true_layer=layer("copy", "x"),
        false_layer=layer("activation", "x", activation="exp"),
    ),
}

CASES = {name: case for name, case in LAYER_CASES.items() if name not in _OURS} | {
    **_stricter("combine", "y", **{"from": ["x", "weights", "z"]}),
    **_stricter("constant", "c", value=np.arange(6, dtype="float32")),
    **_stricter("conv, valid", None, filter_size=[2]),
    **_stricter("range_in_axis", "at", dtype="float32"),
    **_stricter("get_last_hidden_state", "y", n_out=6),
    # RETURNN can unmask only in a loop.
    **_stricter("masked_computation", "y", **{"class": "masked_computation", "from": "x", "unit": linear("data", 3)}),
    **_stricter("rec, loop", "labels", unit=_GREEDY),
    "boolean_mask": {
        "summary": layer("reduce", "x", mode="mean", axis="T"),
        "z": layer("linear", "summary", out_dim=_SIX),
        "mask": layer("constant", value=np.array([True, False, True, True, False, True]), shape=[_SIX]),
        "y": layer("boolean_mask", "z", mask="mask", dims=[_SIX], out_dim=Dim(None, "kept")),
    },
    "dot": {"z": linear("x", 5), "y": layer("dot", ["x", "z"], red1="T", red2="T", var1="F", var2="F")},
    "dot, nothing kept": {"z": linear("x", 6), "y": layer("dot", ["x", "z"], red1="F", red2="F", var1=None, var2=None)},
    "softmax_over_spatial": {
        "length": layer("length", "x"),
        "place": layer("eval", "length", eval="source(0) // 2"),
        "y": layer("softmax_over_spatial", "x", window_start="place", window_size=3, energy_factor=2),
    },
    "cond": _FLAG,
    "relative_positional_encoding, other keys": {
        "at": layer(
            "relative_positional_encoding",
            "x",
            n_out=2,
            clipping=2,
            query_spatial_dim=TIME,
            key_value_spatial_dim=_THREE,
            query_offset=1,
        ),
        "y": layer("expand_dims", "summed", axis="spatial"),
        "summed": layer("reduce", "scaled", mode="sum", axis=_THREE),
        "scaled": layer("combine", ["at", "energy"], kind="mul", allow_broadcast_all_sources=True),
        "energy": layer("reduce", "x", mode="sum", axis="F"),
    },
    "fast_bw": {
        "scores": linear("x", 5),
        "y": layer("fast_bw", "scores", align_target="ctc", align_target_key="classes", am_scale=0.7),
    },
    "via_layer": {
        "scores": layer("softmax", "x", n_out=5),
        "soft": layer("fast_bw", "scores", align_target="ctc", align_target_key="classes", input_type="prob"),
        "y": layer(
            "copy", "scores", loss="via_layer", loss_opts={"align_layer": "soft", "loss_wrt_to_act_in": "softmax"}
        ),
    },
    "as_is with a count": {
        "count": layer("length", "data:classes"),
        "y": linear("x", 2, loss="as_is", loss_opts={"custom_inv_norm_factor": "count", "use_normalized_loss": True}),
    },
    # Otherwise RETURNN's tensor keeps the frames that its lengths leave out.
    **_stricter("shift_axis, left", None, adjust_size_info=False),
    **_stricter("edit_distance_table and optimal_completions", "y", optimize_move_layers_out=False),
    "top_k of two axes": LAYER_CASES["top_k of two axes"]
    | {
        "image": layer("split_dims", "x", axis="F", dims=[3, 2]),
        "best": layer("top_k", "image", axis=["dim:3", "F"], k=4),
    },
    # Whatever is drawn, these have only one value.
    "random": {
        "noise": layer("random", shape=[_SIX], distribution="normal", mean=2.0, stddev=0.0),
        "start": layer("random_state_init"),
        "at": layer("rand_int", shape=[_TWO], minval=3, maxval=4),
        "scales": layer("gather", "noise", axis=_SIX, position="at"),
        "z": layer("linear", "x", out_dim=_TWO),
        "y": layer("combine", ["z", "scales"], kind="mul"),
    },
    "cumsum from a value": layer("cumsum", "x", initial_output=2),
    "cumsum from a value, in a loop": layer(
        "rec", "x", unit={"output": layer("cumsum", "data:source", initial_output=2)}
    ),
    "transposed_conv to a known length": {
        "short": layer("conv", "x", n_out=2, filter_size=[3], strides=3, padding="same"),
        "y": layer("transposed_conv", "short", n_out=2, filter_size=[5], strides=[3], out_spatial_dims=[TIME]),
    },
    "train_flag": {"flag": layer("train_flag"), "y": layer("switch", condition="flag", true_from="x", false_from=0.5)},
    "choice and decide": {**decoder(loss="ce"), "y": layer("decide", "decoder")},
    "hidden": layer("hidden", "x", n_out=2, activation="relu", L2=0.3),
    **{
        f"activation {name}": layer("activation", "x", activation=name)
        for name in ("exp", "log_softmax", "log_sigmoid", "softplus", "abs", "sigmoid")
    },
    "activation with opts": {
        "z": layer("activation", "x", activation="relu"),
        "y": layer("activation", "z", activation="safe_log", opts={"eps": 0.1}),
    },
    "concat": {"z": linear("x", 2), "y": layer("concat", [("z", "F"), ("x", "F")])},
    "reshape": {
        "z": layer("linear", "x", out_dim=_SIX),
        "y": layer("reshape", "z", in_dims=[_SIX], out_dims=[_TWO, _THREE]),
    },
    "rec_unstack": layer("rec", "x", unit={"output": layer("rec_unstack", "base:x")}, axis=TIME),
    "length, sparse": layer("length", "x", sparse=True),
    "length with a time axis": layer("length", "x", add_time_axis=True),
    "expand_dims at a place": layer("expand_dims", "x", axis=2, dim=2),
    "reinterpret_data, set_axes": {
        "image": layer("split_dims", "x", axis="F", dims=[3, 2]),
        "z": layer("reinterpret_data", "image", set_axes={"F": "dim:3"}),
        "y": linear("z", 4),
    },
    "softmax_over_spatial, static": {
        "image": layer("split_dims", "x", axis="F", dims=[6, 1]),
        "z": layer("softmax_over_spatial", "image", axis="static:0"),
        "y": layer("merge_dims", "z", axes="except_time"),
    },
    "softmax_over_spatial, two times": {
        "few": layer("pool", "x", mode="max", pool_size=[2]),
        "energy": layer("dot", ["x", "few"], red1="F", red2="F", var1="T", var2="T"),
        "y": layer("softmax_over_spatial", "energy", axis="dyn:1"),
    },
    "transposed_conv, cut": layer(
        "transposed_conv", "x", n_out=2, filter_size=[4], strides=[3], padding="valid", remove_padding=1
    ),
    **{
        f"rec, {unit}": layer("rec", "x", unit=unit, n_out=3)
        for unit in ("lstmp", "nativelstm", "lstmblock", "basiclstm")
    },
    "rec, forget_bias": layer("rec", "x", unit="standardlstm", n_out=3, unit_opts={"forget_bias": 0.3}),
    "rec, layer norm of the sum": _layer_norm_lstm(
        global_norm=False, global_norm_joined=True, cell_norm_in_output=False
    ),
    "rec, layer norm of gates": _layer_norm_lstm(
        global_norm=False, per_gate_norm=True, cell_norm=False, hidden_norm=True
    ),
    "rec, layer norm with concat": _layer_norm_lstm(global_norm=False, with_concat=True),
    "rec, layer norm of the cell": _layer_norm_lstm(global_norm=False),
    "rnn_cell, layer norm": _in_a_loop(layer("rnn_cell", unit="layernormvariantslstm", n_out=4)),
    "rnn_cell, zoneout": _in_a_loop(
        layer(
            "rnn_cell",
            unit="zoneoutlstm",
            n_out=3,
            unit_opts={"zoneout_factor_output": 0.3, "use_zoneout_output": True},
        )
    ),
    "rnn_cell, zoneout of nothing": _in_a_loop(layer("rnn_cell", unit="zoneoutlstm", n_out=3)),
    "initial state in a loop": _in_a_loop(layer("rec", unit="nativelstm2", n_out=3, initial_state="var")),
    "initial state of a cell in a loop": _in_a_loop(layer("rnn_cell", unit="lstmblock", n_out=3, initial_state="var")),
    "initial state, moved out": _in_a_loop(
        layer("rec", "data:source", unit="nativelstm2", n_out=3, initial_state="var")
    ),
    "initial output": _in_a_loop(layer("linear", activation="tanh", n_out=3, initial_output="var")),
    "back_prop off": _in_a_loop(layer("linear", activation="tanh", n_out=3), back_prop=False),
    "register_as_extern_data and masked_from": {
        "a_path": layer("copy", "data:frames", register_as_extern_data="path"),
        "history": layer("copy", "data:history"),
        "y": layer("rec", "x", unit=_TRANSDUCER_STEP, target="path", size_target="path"),
    },
    "ce": _frames("ce", label_smoothing=0.1),
    "ce, focal": _frames("ce", focal_loss_factor=2.0, scale=0.5),
    "ce, not fused": _frames("ce", use_fused=False, use_normalized_loss=True),
    "ce, dense": _frames("ce", "soft"),
    "ce after batch_norm": layer("softmax", "x", loss="ce", target="frames", batch_norm=True),
    "ctc": _frames("ctc", "classes", beam_width=1, ctc_opts={"ignore_longer_outputs_than_inputs": True}),
    "ctc, not normalized": {
        "z": linear("x", 5, "log_softmax"),
        "y": layer(
            "copy",
            "z",
            loss="ctc",
            target="classes",
            loss_opts={
                "beam_width": 1,
                "use_native": True,
                "output_in_log_space": True,
                "ctc_opts": {"logits_normalize": False},
            },
        ),
    },
    "sampling_loss": _frames("sampling_loss", use_full_softmax=True),
    **{loss: linear("x", 4, None, loss=loss, target="soft") for loss in ("mse", "mean_l1", "bin_ce")},
    "bin_ce, weighted": linear("x", 4, None, loss="bin_ce", target="soft", loss_opts={"pos_weight": 3.0}),
    "as_is": linear("x", 2, loss="as_is", loss_scale=0.5),
    "edit_distance loss": {
        "labels": layer("reduce", "data:soft", mode="argmax", axis="F"),
        "z": layer("copy", "labels", loss="edit_distance", target="classes"),
        "y": layer("copy", "x"),
    },
    "expected_loss": _minimum_error_rate(),
    "expected_loss, plain": _minimum_error_rate(
        divide_beam_size=False, norm_scores_stop_gradient=False, subtract_average_loss=False
    ),
    **BEAM_CASES,
    "search_score": {
        **decoder(target=None),
        "best": layer("copy", "extra.search:decoder", loss="search_score"),
        "y": layer("choice_get_beam_scores", "extra.search:decoder"),
    },
}

# Not compared in training, where the two engines draw other masks, or RETURNN has no gradient.
FORWARD_ONLY = {"copy with dropout", "self_attention, causal", "rec, zoneout", "rnn_cell, zoneout"}
FORWARD_ONLY |= {"fast_bw", "forced_align, ctc", "forced_align, rna"}
FORWARD_ONLY |= BEAM_CASES.keys()
# These differ between behavior versions, and are compared under a late one too.
VERSIONED = ["batch_norm", "conv", "dot, nothing kept", "merge_dims, time inside", "pad", "rec, zoneout"]
# RETURNN's name changes when it moves the layer out of its loop, and ours never does.
RENAMED = {"initial state, moved out": {f"y/rec/output/initial_{x}": f"y/rec/output/rec/initial_{x}" for x in "ch"}}
