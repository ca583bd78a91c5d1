import random

import numpy as np
import pytest

from recipe.returnn import Dim, Network
from recipe.returnn.graph.core import ancestors
from recipe.returnn.graph.ops.loops import Loop
from recipe.returnn.netdict.build import Builder
from tests.support.networks import (
    EXTERN_DATA,
    alone,
    assert_close,
    assert_row_equals,
    layer,
    linear,
    make_batch,
    make_model,
    on_and_off,
    probe,
)

SAME_LENGTHS = {"lengths": (5, 3, 1, 0), "label_lengths": (5, 3, 1, 0), "junk": np.nan}


def loop(unit, source="data", **options):
    return {"output": layer("rec", source, unit=unit, **options)}


def run(net, batch, name="output", **options):
    return on_and_off(net, batch, [name], **options).forward(batch, [name])[name]


def loops_in(network):
    return sum(isinstance(node.op, Loop) for node in ancestors([network.tensor("output")]))


def test_prev_starts_from_the_initial_output():
    batch = make_batch()
    total = layer("combine", ["prev:output", "data:source"], kind="add", initial_output=10)
    result = run(loop({"output": total}), batch)
    assert_close(result.values[1, :4], 10 + batch["data"][0][1, :4].cumsum(0))


def test_a_loop_runs_backwards_from_each_sequences_own_end():
    batch = make_batch()
    total = layer("combine", ["prev:output", "data:source"], kind="add")
    result = run(loop({"output": total}, direction=-1), batch)
    assert_close(result.values[1, :4], batch["data"][0][1, 3::-1].cumsum(0)[::-1])


def test_the_initial_output_can_be_a_layer():
    batch = make_batch(lengths=(3, 2), label_lengths=(1, 1))
    unit = {"now": layer("copy", "data:source", initial_output="base:mean"), "output": layer("copy", "prev:now")}
    result = run({"mean": layer("reduce", "data", mode="mean", axis="T"), **loop(unit)}, batch)
    data = batch["data"][0][1]
    assert_close(result.values[1, :2], [data[:2].mean(0), data[0]])


@pytest.mark.parametrize(("include_eos", "lengths"), [(False, [4, 2, 0]), (True, [4, 3, 1])])
def test_an_open_loop_ends_for_each_sequence_alone(include_eos, lengths):
    unit = {"output": layer("copy", ":i"), "end": layer("compare", [":i", "base:length"], kind="greater_equal")}
    net = {"length": layer("length", "data"), **loop(unit, [], max_seq_len=4, include_eos=include_eos)}
    result = run(net, make_batch(lengths=(7, 2, 0), label_lengths=(1, 1, 1)))
    assert result.lengths.tolist() == lengths
    assert result.values[1, : lengths[1]].tolist() == list(range(lengths[1]))


@pytest.mark.slow
def test_a_step_can_attend_to_the_sequence_that_its_loop_runs_along():
    unit = {
        "energy": layer("dot", ["base:data", "data:source"], reduce="F"),
        "weights": layer("softmax_over_spatial", "energy"),
        "output": layer("generic_attention", weights="weights", base="base:data"),
    }
    batch = make_batch()
    data = batch["data"][0][1, :4]
    weights = np.exp(data @ data.T)
    assert_close(run(loop(unit), batch).values[1, :4], weights / weights.sum(1, keepdims=True) @ data)
    assert run(loop(unit), batch, "output/weights").values.shape == (4, 7, 7)


def test_a_window_in_a_loop_looks_back():
    """Pitfall: moved out of its loop, the window would be centred."""
    batch = make_batch()
    inside = run(loop({"output": layer("window", "data:source", window_size=5)}), batch)
    outside = make_model({"output": layer("window", "data", window_size=5, window_left=4)}).forward(batch, ["output"])
    assert_close(inside.values, outside["output"].values)


STEP_OR_SEQUENCE = {
    "lstm": {"output": layer("rec", "x", n_out=3)},
    "gru": {"output": layer("rec", "x", unit="gru", n_out=3)},
    "cumsum": {"output": layer("cumsum", "x")},
    "transformer": {
        "placed": layer("positional_encoding", "x", add_to_input=True),
        "relative": layer("relative_positional_encoding", "placed", n_out=2, clipping=2),
        "output": layer(
            "self_attention",
            "placed",
            num_heads=2,
            total_key_dim=4,
            n_out=4,
            attention_left_only=True,
            key_shift="relative",
        ),
    },
}


def with_parameters_of(model, other, old, new):
    other.set_params({name.replace(old, new, 1): value for name, value in model.get_params().items()})
    return other


@pytest.mark.slow
@pytest.mark.parametrize("name", STEP_OR_SEQUENCE)
def test_a_layer_with_state_computes_in_a_loop_what_it_does_on_a_sequence(name):
    batch, layers = make_batch(junk=np.nan), {"x": linear("data", 4), **STEP_OR_SEQUENCE[name]}
    stepped = on_and_off(loop({**layers, "probe": probe("output")}), batch, ["output"])
    whole = with_parameters_of(stepped, make_model(layers), "output/rec/", "")
    assert_close(*(model.forward(batch, ["output"])["output"].values for model in (stepped, whole)))


@pytest.mark.slow
@pytest.mark.parametrize("name", STEP_OR_SEQUENCE)
def test_a_mask_in_a_loop_equals_a_mask_on_the_sequence(name):
    unit = layer("subnetwork", "data", subnetwork={"x": linear("data", 4), **STEP_OR_SEQUENCE[name]})
    layers = {
        "first": layer("gather", "data", axis="F", position=0),
        "mask": layer("compare", "first", kind="less", value=0.3),
        "kept": layer("masked_computation", "data", mask="mask", unit=unit, initial_output=2),
        "output": layer("unmask", "kept", mask="mask"),
    }
    batch = make_batch(lengths=(9, 6, 1, 0), junk=np.nan)
    stepped = on_and_off(loop({**layers, "probe": probe("output")}), batch, ["output"])
    whole = with_parameters_of(stepped, make_model(layers), "output/rec/", "")
    assert_close(*(model.forward(batch, ["output"])["output"].values for model in (stepped, whole)))


def test_only_cycles_stay_in_the_loop():
    unit = {
        "before": linear("data:source", 2),
        "state": linear(["before", "prev:state"], 2),
        "delayed": layer("activation", "prev:before", activation="relu"),
        "output": linear(["state", "delayed"], 2),
    }
    assert Network(loop(unit), EXTERN_DATA).notes == ["loop 'output': 1 of 4 layers run step by step: state"]
    (note,) = Network(loop(unit), EXTERN_DATA, optimize_move_layers_out=False).notes
    assert note.startswith("loop 'output': 4 of 4")


@pytest.mark.parametrize("name", ["lstm", "transformer"])
def test_a_teacher_forced_language_model_needs_no_loop_at_all(name):
    unit = {"label": layer("choice", "output", target="classes", beam_size=2), "x": linear("prev:label", 4)}
    net = loop({**unit, **STEP_OR_SEQUENCE[name]}, [], target="classes")
    assert loops_in(Network(net, EXTERN_DATA)) == 0
    assert loops_in(Network(net, EXTERN_DATA, optimize_move_layers_out=False)) == 1


@pytest.mark.parametrize(("shape", "shared"), [(None, True), ({"*": None}, False), ({"T": None}, False)])
def test_a_dropout_mask_is_shared_over_time_by_default(shape, shared):
    ones = linear("data:source", 50, None, forward_weights_init=0, bias_init=1)
    net = loop({"ones": ones, "output": layer("dropout", "ones", dropout=0.5, dropout_noise_shape=shape)})
    model = on_and_off(net, make_batch(), ["output"])
    kept = model.forward(make_batch(), ["output"], train=True)["output"].values[0] != 0
    assert 0.25 < kept.mean() < 0.75
    assert (kept == kept[0]).all() == shared


@pytest.mark.slow
def test_batch_statistics_in_a_loop_leave_out_ended_sequences():
    batch = make_batch(lengths=(3, 3, 1), label_lengths=(1, 1, 1), junk=1e4)
    net = loop({"output": layer("batch_norm", "data:source", masked_time=True), "probe": probe("output")})
    result = on_and_off(net, batch, ["output"], behavior_version=21).forward(batch, ["output"], train=True)
    model = make_model(net, behavior_version=21)
    gamma, beta = (model.get_params()[f"output/rec/output/batch_norm/v2_{name}"] for name in ("gamma", "beta"))
    step = batch["data"][0][:2, 2]
    assert_close(result["output"].values[:2, 2], (step - step.mean(0)) / np.sqrt(step.var(0) + 1e-3) * gamma + beta)


@pytest.mark.slow
def test_nothing_after_a_sequences_end_reaches_the_gradient():
    unit = {
        "size": layer("eval", "data:source", eval="tf.math.log(tf.abs(source(0)))"),
        "output": linear(["size", "prev:output"], 2),
        "probe": probe("output"),
    }
    _, gradients = on_and_off(loop(unit), make_batch()).losses_and_gradients(make_batch())
    assert all(np.isfinite(gradient).all() and gradient.any() for gradient in gradients.values())


@pytest.mark.slow
def test_nested_loops_see_each_others_steps():
    inner = {
        "output": layer("combine", ["prev:output", "data:source", "base:prev:output"], kind="add"),
        "probe": probe("output"),
    }
    outer = {
        "sums": layer("rec", "base:encoder", unit=inner),
        "output": layer("reduce", "sums", mode="mean", axis="T", n_out=3, initial_output=1),
    }
    batch = make_batch(lengths=(3, 2), label_lengths=(1, 2))
    net = {"encoder": linear("data", 3), **loop(outer, "data:classes")}
    results = on_and_off(net, batch, ["output", "output/sums"]).forward(batch, ["output", "encoder"])
    value = 1
    for step in range(2):
        value = (results["encoder"].values[1, :2] + value).cumsum(0).mean(0)
        assert_close(results["output"].values[1, step], value)


@pytest.mark.slow
def test_a_condition_in_a_loop_takes_one_branch_each_step():
    root = layer("eval", "x", eval="tf.sqrt(source(0))")
    unit = {
        "hidden": linear("data:source", 2, None),
        "x": layer("gather", "hidden", axis="F", position=0),
        "output": layer(
            "cond", condition=layer("compare", "x", kind="greater", value=0), true_layer=root, false_layer="prev:output"
        ),
        "probe": probe("output"),
    }
    model = on_and_off(loop(unit), make_batch(), ["output"])
    results = model.forward(make_batch(), ["output", "output/x"])
    value, signs = 0, set()
    for x, output in zip(results["output/x"].values[0], results["output"].values[0], strict=True):
        value = np.sqrt(x) if x > 0 else value
        signs.add(bool(x > 0))
        assert output == pytest.approx(value)
    assert signs == {True, False}


@pytest.mark.slow
def test_parts_of_a_layer_can_be_carried_and_read_outside():
    unit = {"parts": layer("split", "data:source", size_splits=[1, 2]), "output": layer("copy", "prev:parts/1")}
    batch = make_batch()
    assert_close(run(loop(unit), batch).values[0, 1:], batch["data"][0][0, :-1, 1:])
    assert_close(run(loop(unit), batch, "output/parts/0").values[0], batch["data"][0][0, :, :1])


@pytest.mark.slow
def test_a_loss_deep_inside_a_loop_with_a_target_named_nowhere_else():
    cell = {
        "lstm": layer("rnn_cell", "data", unit="LSTMBlock", n_out=3),
        "output": layer("softmax", "lstm", target="classes", loss="ce"),
    }
    unit = {
        "tag_embedding": linear("data:source", 2),
        "output": layer("subnetwork", "prev:tag_embedding", subnetwork=cell),
    }
    batch = make_batch(junk=np.nan)
    model = on_and_off(loop(unit, "data:classes"), batch, ["output"])
    probabilities = model.forward(batch, ["output"])["output"].values
    classes, lengths = batch["classes"]
    expected = -sum(np.log(probabilities[row, t, classes[row, t]]) for row in range(4) for t in range(lengths[row]))
    assert_close(model.losses_and_gradients(batch)[0], {"output/output/output": expected})


def random_unit(rng):
    """Layers of 4 features that read earlier layers of this step, and any layer of the step before."""
    names = [f"layer{number}" for number in range(rng.randint(3, 7))]
    unit = {"start": linear("data:source", 4)}
    for name in names:
        a, b = (rng.choice([*unit, f"prev:{rng.choice(names)}"]) for _ in range(2))
        attention = {
            "energy": layer("dot", ["base:base:encoder", "data"], red1="F", red2="F"),
            "weights": layer("softmax_over_spatial", "energy"),
            "output": layer("generic_attention", weights="weights", base="base:base:encoder"),
        }
        masked = {
            "score": layer("reduce", "base:start", mode="sum", axis="F"),
            "mask": layer("compare", "score", kind="less", value=0),
            "output": layer("masked_computation", "data", mask="mask", unit=layer("rec", "data", n_out=4)),
        }
        choices = [
            linear([a, b], 4, dropout=0.2, dropout_noise_shape=rng.choice([None, {"*": None}])),
            linear(a, 4, reuse_params="base:shared", loss="ce", target="classes", activation="softmax"),
            layer("combine", [a, b], kind=rng.choice(["add", "mul"])),
            layer("eval", [a, ":i"], eval="tf.tanh(source(0)) / (source(1) + 1)"),
            layer("rec", a, unit=rng.choice(["nativelstm2", "gru"]), initial_state=rng.choice([0, "var"])),
            layer("rnn_cell", [a, b], unit="LSTMBlock"),
            layer("self_attention", a, num_heads=2, total_key_dim=4, attention_left_only=True, attention_dropout=0.2),
            layer("subnetwork", a, subnetwork=attention),
            layer("subnetwork", a, subnetwork=masked),
            layer("batch_norm", a, masked_time=True, epsilon=0.1),
        ]
        unit[name] = rng.choice(choices) | {"n_out": 4, "initial_output": rng.choice([0, 0.5, "var"])}
    return {**unit, "output": layer("copy", names[1:]), "probe": probe("output")}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_loops_give_the_same_with_the_optimisation_on_and_off(seed):
    time = {"same_dim_tags_as": {"t": Dim(None, name="time")}}
    extern_data = {key: options | time for key, options in EXTERN_DATA.items()}
    net = {"encoder": linear("data", 4), "shared": linear("encoder", 4), **loop(random_unit(random.Random(seed)))}
    batch = make_batch(**SAME_LENGTHS)
    model = on_and_off(net, batch, ["output"], extern_data, behavior_version=21)
    batched = model.forward(batch, ["output"])["output"]
    assert_row_equals(batched, model.forward(alone(batch, 1), ["output"])["output"], 1)


def chain(size, wiring):
    """A loop of `size` layers, in which each reads the one before it, now or a step ago, or the one after it."""
    source = {"now": "layer{before}", "prev": "prev:layer{before}", "backwards": "prev:layer{after}"}[wiring]
    unit = {
        f"layer{n}": layer("activation", source.format(before=n - 1, after=n + 1), activation="tanh")
        for n in range(1, size)
    }
    first, last = (size, 1) if wiring == "backwards" else (0, size - 1)
    unit[f"layer{first}"] = linear(["data:source", f"prev:layer{last}"], 2)
    return loop({**unit, "output": layer("copy", f"layer{last}")})


@pytest.mark.parametrize("wiring", ["now", "prev", "backwards"])
def test_construction_visits_each_layer_a_fixed_number_of_times(wiring, monkeypatch):
    visits, run_layer = [], Builder.run
    monkeypatch.setattr(Builder, "run", lambda self, spec, reads: visits.append(spec) or run_layer(self, spec, reads))
    Network(chain(1500, wiring), EXTERN_DATA)
    assert 1500 <= len(visits) <= 2 * 1500 + 10


def test_subnetworks_nest_deeper_than_the_recursion_limit():
    net = {"output": linear("data", 2)}
    for _ in range(1200):
        net = {"output": layer("subnetwork", "data", subnetwork=net)}
    assert Network(net, EXTERN_DATA).param_shapes["output/" * 1201 + "W"] == (3, 2)
