"""`Loop`, `Cond`, `MaskedComputation` and search, each against the same computation written another way."""

import itertools

import numpy as np
import pytest

from recipe.returnn import nn
from tests.nn.helpers import (
    FEATURES,
    HIDDEN,
    LABEL_TIME,
    LABELS,
    TIME,
    Holder,
    assert_sequences,
    classes,
    data,
    model_of,
    outputs,
    sequences,
)
from tests.support.networks import alone, assert_close, assert_row_equals, make_batch, on_and_off

BATCH = make_batch(junk=np.nan)
ROWS = sequences(*BATCH["data"])
STEP = nn.single_step_dim


@pytest.mark.slow
def test_an_lstm_step_by_step_equals_one_along_the_axis_and_is_moved_out_of_the_loop():
    lstm = nn.LSTM(FEATURES, HIDDEN)
    with nn.Net(lstm) as net:
        whole, state = lstm(data(), spatial_dim=TIME)
        loop = nn.Loop(axis=TIME)
        loop.state.lstm = lstm.default_initial_state()
        with loop:
            y, loop.state.lstm = lstm(loop.unstack(data()), state=loop.state.lstm, spatial_dim=STEP)
            steps, last = loop.stack(y), loop.last(loop.state.lstm.c)
        for name, x in {"whole": whole, "steps": steps, "c": state.c, "last": last}.items():
            x.mark_as_output(name)
        nn.sin(steps).mark_as_loss("probe")
    model = on_and_off(net.net_dict, BATCH, extern_data=net.extern_data)
    results = model.forward(BATCH, ["whole", "steps", "c", "last"])
    assert_close(results["steps"].values, results["whole"].values)
    assert_close(results["last"].values, results["c"].values)
    assert ": 0 of" in model.network.notes[0]


@pytest.mark.parametrize("include_eos", [False, True])
def test_an_open_loop_ends_by_its_condition_or_its_limit(include_eos):
    def count():
        data()
        loop = nn.Loop(max_seq_len=TIME + 1)
        loop.state.sums = {"total": nn.zeros([nn.batch_dim])}
        with loop:
            loop.state.sums = {"total": loop.state.sums["total"] + nn.cast(loop.iter_idx, "float32")}
            total = loop.state.sums["total"]
            loop.end(total >= 6, include_eos=include_eos)
            totals, doubles, last = loop.stack(total), loop.stack(2 * total), loop.last(total)
        return {"totals": doubles - totals + nn.zeros([loop.axis]), "last": last}

    results = outputs(count, BATCH)
    expected = [[0, 1, 3, 6][: min(len(row) + 1, 3 + include_eos)] for row in ROWS]
    assert_sequences(results["totals"], expected)
    assert list(results["last"].values) == [row[-1] for row in expected]


def test_nested_loops_and_a_static_axis():
    def horner():
        x, outer = data(), nn.Loop(axis=TIME)
        outer.state.sum = nn.zeros([])
        with outer:
            frame, inner = outer.unstack(x), nn.Loop(axis=FEATURES)
            inner.state.value = outer.state.sum
            with inner:
                inner.state.value = 0.5 * inner.state.value + inner.unstack(frame)
                value = inner.last(inner.state.value)
            outer.state.sum = value
            return {"y": outer.stack(value)}

    def expected(row):
        return list(itertools.accumulate(row.ravel(), lambda value, x: 0.5 * value + x))[2::3]

    assert_sequences(outputs(horner, BATCH)["y"], [expected(row) for row in ROWS])


def test_cond_picks_for_each_sequence_and_the_other_branch_spoils_no_gradient():
    linear = nn.Linear(FEATURES, FEATURES)
    with nn.Net(linear) as net:
        x = data()
        margin = nn.cast(nn.length(TIME), "float32") - 2
        with nn.Cond(margin > 0) as cond:
            cond.true = linear(x) * nn.sqrt(margin), margin
            cond.false = x, -margin
        cond.result[0].mark_as_loss("y"), cond.result[1].mark_as_output("size")
    model = model_of(net)
    p, results = model.get_params(), model.forward(BATCH, ["y", "size"])
    expected = [(a @ p["weight"] + p["bias"]) * np.sqrt(len(a) - 2) if len(a) > 2 else a for a in ROWS]
    assert_sequences(results["y"], expected)
    assert list(results["size"].values) == [5, 2, 1, 2]
    assert_close(model.losses_and_gradients(BATCH)[1]["bias"], np.full(3, 7 * 5**0.5 + 4 * 2**0.5))


@pytest.mark.slow
def test_a_mask_over_steps_equals_one_over_frames():
    root = Holder(
        lstm=nn.LSTM(FEATURES, HIDDEN),
        attention=nn.CausalSelfAttention(
            HIDDEN, HIDDEN, key_dim_total=HIDDEN, value_dim_total=HIDDEN, num_heads=2, att_dropout=0
        ),
    )

    def masked_model(x, state):
        with nn.MaskedComputation(nn.gather(x, position=0, axis=FEATURES) > -0.3) as masked:
            y, new = root.lstm(masked.select(x), state=state and state.lstm, spatial_dim=masked.spatial_dim)
            if state:
                state.lstm = new
            y += nn.sinusoidal_positional_encoding(spatial_dim=masked.spatial_dim, feat_dim=HIDDEN)
            return masked.output(root.attention(y, axis=masked.spatial_dim))

    with nn.Net(root) as net:
        masked_model(data(), None).mark_as_output("frames")
        loop = nn.Loop(axis=TIME)
        loop.state.lstm = root.lstm.default_initial_state()
        with loop:
            steps = loop.stack(masked_model(loop.unstack(data()), loop.state))
        nn.sin(steps).mark_as_loss("probe"), steps.mark_as_output("steps")
    results = on_and_off(net.net_dict, BATCH, extern_data=net.extern_data).forward(BATCH, ["frames", "steps"])
    assert_close(results["steps"].values, results["frames"].values)
    repeats = np.isclose(results["steps"].values[0, 1:], results["steps"].values[0, :-1]).all(-1)
    assert list(repeats) == list(ROWS[0][1:, 0] <= -0.3) and 0 < repeats.sum() < 6


class Recognizer(nn.Module):
    def __init__(self):
        options = {"num_layers": 1, "num_heads": 2, "ff_dim": HIDDEN, "dropout": 0, "att_dropout": 0}
        self.encoder = nn.TransformerEncoder(FEATURES, HIDDEN, **options)
        self.decoder = nn.TransformerDecoder(HIDDEN, LABELS, HIDDEN, **options)

    def net(self, search):
        with nn.Net(self, search=search) as net:
            encoder = {"encoder": self.encoder(data(), spatial_dim=TIME), "encoder_spatial_dim": TIME}
            loop = nn.Loop(target=classes(), max_seq_len=3)
            loop.state.label = nn.constant(0, sparse_dim=LABELS)
            with loop:
                logits = self.decoder(loop.state.label, spatial_dim=STEP, **encoder)
                loop.state.label = nn.choice(logits, input_type="logits", beam_size=64, length_normalization=False)
                loop.end(loop.state.label == 0, include_eos=True)
                logits, labels = loop.stack(logits), loop.stack(loop.state.label)
            if search:
                labels.mark_as_default_output(), nn.decide(labels).mark_as_output("best")
            else:
                nn.cross_entropy(target=classes(), estimated=logits, estimated_type="logits").mark_as_loss("ce")
                shifted, longer = nn.pad(classes(), axis=LABEL_TIME, padding=(1, 0))
                shifted, _ = nn.slice(shifted, axis=longer, end=-1)
                self.decoder(shifted, spatial_dim=LABEL_TIME, **encoder).mark_as_output("whole")
                logits.mark_as_output("steps")
        return net


@pytest.mark.slow
def test_a_transformer_decoder_step_by_step_equals_one_along_the_axis_and_is_moved_out_of_the_loop():
    net = Recognizer().net(search=False)
    model = on_and_off(net.net_dict, BATCH, extern_data=net.extern_data)
    results = model.forward(BATCH, ["whole", "steps"])
    assert_close(results["steps"].values, results["whole"].values)
    assert ": 0 of" in model.network.notes[0]


@pytest.mark.slow
def test_a_full_beam_ranks_all_hypotheses_by_their_training_loss():
    training, search = (model_of(Recognizer().net(search)) for search in (False, True))
    assert training.network.param_shapes == search.network.param_shapes
    assert search.network.layer_target("output") == "classes"
    assert search.network.required_inputs(["output"]) == ["data"]
    words = [(*start, 0) for n in range(3) for start in itertools.product((1, 2, 3), repeat=n)]
    words += itertools.product((1, 2, 3), repeat=3)
    batch = {"data": make_batch((5, 3), (1, 1))["data"]}
    found = search.search(batch, ["output", "best"])
    for row in range(2):
        labels = np.array([word + (0,) * (3 - len(word)) for word in words]), np.array(list(map(len, words)))
        audio = tuple(part[[row] * len(words)] for part in batch["data"])
        scores = -training.forward({"data": audio, "classes": labels}, ["ce"])["ce"].values.sum(1)
        beam = found["output"]
        hypotheses = [tuple(word) for word in sequences(beam.values[row], beam.lengths[row])][: len(words)]
        assert hypotheses == [words[index] for index in np.argsort(-scores)]
        assert_close(beam.scores[row, : len(words)], np.sort(scores)[::-1])
        assert tuple(found["best"].values[row, : found["best"].lengths[row]]) == hypotheses[0]


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["default", "classic"])
def test_a_conformer_is_independent_of_its_batch_and_trains_every_parameter(variant):
    options = {"input_layer": nn.Conv1dSubsample(FEATURES, HIDDEN, strides=[2])}
    if variant == "classic":
        front_end = nn.ConformerConvSubsample(FEATURES, out_dims=[HIDDEN] * 2, filter_sizes=[3, 2], strides=[2, (1, 2)])
        attention = {"learnable_pos_emb": False, "with_linear_pos": True, "with_pos_bias": True}
        options = {"input_layer": front_end, "conv_norm": nn.BatchNorm, "self_att_opts": attention}
    rates = {"dropout": 0.01, "input_dropout": 0}
    encoder = nn.ConformerEncoder(FEATURES, HIDDEN, num_layers=1, num_heads=2, conv_kernel_size=3, **rates, **options)
    with nn.Net(encoder) as net:
        y, frames = encoder(data(), in_spatial_dim=TIME)
        nn.sin(y).mark_as_loss("y")
    assert y.dims == (nn.batch_dim, frames, HIDDEN) and frames == TIME.ceildiv(2)
    model = model_of(net)
    together = model.forward(BATCH, ["y"])["y"]
    for row in range(4):
        assert_row_equals(together, model.forward(alone(BATCH, row), ["y"])["y"], row)
    _, gradients = model.losses_and_gradients(BATCH)
    assert gradients.keys() == encoder.named_parameters().keys()
    assert all(np.isfinite(gradient).all() and gradient.any() for gradient in gradients.values())


@pytest.mark.slow
def test_a_search_along_frames_feeds_only_the_labels_to_a_masked_decoder():
    with_blank = LABELS + 1
    options = {"num_layers": 1, "num_heads": 2, "ff_dim": HIDDEN}
    root = Holder(
        decoder=nn.TransformerDecoder(None, with_blank, HIDDEN, **options), joint=nn.Linear(FEATURES, with_blank)
    )

    def build(search):
        with nn.Net(root, search=search) as net:
            x = data()
            alignment = nn.get_extern_data(
                "alignment", [nn.batch_dim, TIME], sparse_dim=with_blank, available_for_inference=False
            )
            loop = nn.Loop(axis=TIME)
            loop.state.label = nn.constant(0, sparse_dim=with_blank)
            with loop:
                with nn.MaskedComputation(loop.state.label != LABELS.size) as masked:
                    context = masked.output(root.decoder(loop.state.label, spatial_dim=STEP))
                scores = nn.log_softmax(context + root.joint(loop.unstack(x)), axis=with_blank)
                label = nn.choice(scores, input_type="log_prob", beam_size=25) if search else loop.unstack(alignment)
                loop.state.label = label
                labels, picked = loop.stack(label), loop.stack(nn.gather(scores, position=label, axis=with_blank))
            labels.mark_as_default_output(), nn.reduce(picked, mode="sum", axis=TIME).mark_as_output("score")
        return model_of(net)

    audio = make_batch((4,), (1,))["data"]
    found = build(True).search({"data": audio}, ["output", "score"])
    alignments = found["output"].values[0]
    assert (alignments[:, :-2] == LABELS.size).any()
    batch = {"data": tuple(part[[0] * 25] for part in audio), "alignment": (alignments, np.full(25, 4))}
    assert_close(build(False).forward(batch, ["score"])["score"].values, found["score"].values[0])


def test_the_axis_of_a_search_has_each_hypothesis_s_own_length():
    embedding = nn.Embedding(LABELS, LABELS)
    with nn.Net(embedding, search=True) as net:
        data()
        loop = nn.Loop(max_seq_len=TIME)
        loop.state.label = nn.constant(1, sparse_dim=LABELS)
        with loop:
            loop.state.label = nn.choice(embedding(loop.state.label), input_type="logits", beam_size=5)
            loop.end(loop.state.label == 0)
            labels, last = loop.stack(loop.state.label), loop.last(loop.state.label)
        labels.mark_as_default_output(), last.mark_as_output("last"), nn.length(loop.axis).mark_as_output("length")
    found = model_of(net).search(make_batch((4, 3), (1, 1)), ["output", "last", "length"])
    beam = found["output"]
    assert len(set(beam.lengths[0])) > 1 and (found["length"].values == beam.lengths).all()
    assert list(found["last"].values[0]) == [
        row[-1] if len(row) else 0 for row in sequences(beam.values[0], beam.lengths[0])
    ]


def test_a_condition_in_a_loop_and_a_dim_that_leaves_a_branch():
    def build():
        x, loop = data(), nn.Loop(axis=TIME)
        loop.state.best = nn.constant(-9.0, [FEATURES])
        with loop:
            frame = loop.unstack(x)
            with nn.Cond(loop.iter_idx % 2 == 0) as cond:
                cond.true = nn.maximum(loop.state.best, frame)
                cond.false = loop.state.best
            loop.state.best = cond.result
            best = loop.stack(cond.result)
        with nn.Cond(nn.train_flag()) as cond:
            cond.true, end = nn.slice(x, axis=TIME, start=-2)
            cond.false = nn.slice(-x, axis=TIME, start=-2, out_dim=end)[0]
        return {"best": best, "end": cond.result * nn.length(end)}

    results = outputs(build, BATCH)
    assert_sequences(results["best"], [np.maximum.accumulate(a[::2]).repeat(2, 0)[: len(a)] for a in ROWS])
    assert_sequences(results["end"], [-a[-2:] * min(len(a), 2) for a in ROWS])
