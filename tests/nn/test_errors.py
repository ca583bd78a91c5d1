"""Each mistake raises at the call that makes it, and shows that line."""

import inspect

import numpy as np
import pytest

from recipe.returnn import NetworkError, nn
from tests.nn.helpers import FEATURES, HIDDEN, LABEL_TIME, LABELS, TIME, Holder, classes, data

STEP = nn.single_step_dim
OTHER = nn.FeatureDim("other", 3)
MODEL = Holder(
    linear=nn.Linear(HIDDEN, LABELS),
    embedding=nn.Embedding(LABELS, HIDDEN),
    lstm=nn.LSTM(FEATURES, HIDDEN),
    attention=nn.SelfAttention(FEATURES, None, key_dim_total=HIDDEN, value_dim_total=HIDDEN, num_heads=2),
    decoder=nn.TransformerDecoder(None, LABELS, HIDDEN, num_layers=1, num_heads=2),
)
state = MODEL.lstm.default_initial_state


def scores(dim=LABELS):
    classes()
    return nn.zeros([nn.batch_dim, LABEL_TIME, dim])


def ce():
    return {"loss": "ce", "target": classes()}


def assert_fails_at_its_line(function, cause, *arguments):
    with pytest.raises(NetworkError, match=cause) as error:
        function(*arguments)
    line = inspect.getsourcelines(function)[0][0].strip()
    assert str(error.value).splitlines()[1:] == [f"  at {__file__}:{function.__code__.co_firstlineno}: {line}"]


MISTAKES = {
    r"'linear.affine': there is no dim hidden\(6\) in \[batch, time, features": lambda: MODEL.linear(data()),
    "needs labels of hidden": lambda: MODEL.linear(classes()),
    "an embedding needs labels": lambda: MODEL.embedding(data()),
    r"other\(3\).* does not match dim features\(3\)": lambda: data() + nn.zeros([OTHER]),
    "does not match": lambda: data() + nn.cast(classes(), "float32"),
    r"batch_dims has features\(3\), which is a feature dim": lambda: state(batch_dims=[nn.batch_dim, FEATURES]),
    r"batch_dims has hidden\(6\)": lambda: state(batch_dims=[HIDDEN]),
    r"the state .* other.* no place": lambda: MODEL.lstm(data(), spatial_dim=TIME, state=state(batch_dims=[OTHER])),
    "needs the state before it": lambda: MODEL.lstm(data(), spatial_dim=STEP),
    "no axis 'label-time'": lambda: nn.softmax(data(), axis=LABEL_TIME),
    "only inside an nn.Loop": lambda: MODEL.decoder(classes(), spatial_dim=STEP),
    "has an encoder_dim": lambda: MODEL.decoder(classes(), spatial_dim=LABEL_TIME, encoder=data()),
    "no attribute of the model leads to it": lambda: nn.Linear(FEATURES, HIDDEN)(data()),
    "in_dim must be a Dim, not 3": lambda: nn.Linear(3, HIDDEN),
    "must have a fixed size, unlike time": lambda: nn.Linear(TIME, HIDDEN),
    "cannot be divided into 4": lambda: nn.TransformerLayer(HIDDEN, causal=True, num_heads=4),
    "Did you mean 'glorot_uniform'": lambda: nn.Parameter([HIDDEN], initial="glorot_unifrom"),
    "must be a positive integer or None, not 'time'": lambda: nn.SpatialDim("time", "time"),
    "no value for Python to test": lambda: bool(data() > 0),
    "cannot be indexed or unpacked": lambda: data()[0],
    "Use nn.length": lambda: data() / TIME,
    "Use nn.constant": lambda: data() * np.ones(3),
    "must be a Tensor": lambda: nn.relu((data(), TIME)),
    "Did you mean 'linear'": lambda: nn.make_layer({"class": "linaer", "from": data()}),
    "needs a Tensor where it gets 'data'": lambda: nn.make_layer({"class": "copy", "from": "data"}),
    "written with nn.Loop": lambda: nn.make_layer({"class": "rec", "from": data(), "unit": {}}),
    "does not fit into dim time": lambda: nn.slice(data(), axis=TIME, start=1, size=TIME),
    "gives dim nowhere its lengths": lambda: nn.zeros([nn.SpatialDim("nowhere")]),
    "one more class for the blank": lambda: data().mark_as_loss("ctc", loss="ctc", target=classes()),
    "has no option 'smoothing'": lambda: data().mark_as_loss("ce", loss="ce", target=data(), smoothing=0.1),
    "Give output_in_log_space=True": lambda: scores(LABELS + 1).mark_as_loss("ctc", loss="ctc", target=classes()),
    "Give input_type='logits'": lambda: nn.log_softmax(scores(), axis=LABELS).mark_as_loss("ce", **ce()),
    "nn.softmax over labels": lambda: nn.softmax(scores(), axis=LABEL_TIME).mark_as_loss("ce", **ce()),
    "axis must be a Dim, not -1": lambda: nn.softmax(data(), axis=-1),
    "out_dim must be a Dim, not 8": lambda: nn.Conv1d(FEATURES, 8, 3, padding="same"),
    "in_dim must be a Dim, not 8": lambda: nn.LayerNorm(8),
    "argument of its own, not a list": lambda: nn.Sequential([nn.relu]),
    r"must be a Tensor, not \(<Tensor": lambda: MODEL.linear(MODEL.lstm(data(), spatial_dim=TIME)),
    "needs a target": lambda: data().mark_as_loss("ce", loss="ce"),
    "'y' is taken": lambda: data().mark_as_output("y").mark_as_output("y"),
    "described differently": lambda: data() + nn.get_extern_data("data", [nn.batch_dim, TIME]),
    "or one for each sequence": lambda: nn.Cond(data() > 0),
    "outside a loop the mask needs a time dim": lambda: nn.MaskedComputation(nn.train_flag()),
    "belongs directly in a loop": lambda: nn.choice(data(), input_type="logits", beam_size=2),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_mistake(cause):
    with nn.Net(MODEL):
        assert_fails_at_its_line(MISTAKES[cause], cause)


IN_A_LOOP = {
    r"the new value .* has no place": lambda loop, x: setattr(loop.state, "sum", x),
    "but the initial one is": lambda loop, x: setattr(loop.state, "sum", loop.iter_idx),
    "must be nested like": lambda loop, x: setattr(loop.state, "sum", (x, x)),
    "needs an initial value before the loop. Did you mean 'sum'": lambda loop, x: loop.state.sums,
    "none if it runs along an axis": lambda loop, x: loop.end(loop.iter_idx > 2),
    "the loop's own axis": lambda loop, x: loop.stack(data()),
    "must be marked outside": lambda loop, x: x.mark_as_loss("loss"),
    "so it must be causal": lambda loop, x: MODEL.attention(x, axis=STEP),
    "needs nn.Net\\(search=True\\)": lambda loop, x: nn.choice(x, input_type="logits", beam_size=2),
}


@pytest.mark.parametrize("cause", IN_A_LOOP)
def test_mistake_in_a_loop(cause):
    with nn.Net(MODEL):
        x, loop = data(), nn.Loop(axis=TIME)
        loop.state.sum = nn.zeros([])
        with loop:
            assert_fails_at_its_line(IN_A_LOOP[cause], cause, loop, loop.unstack(x))
            loop.state.sum += 1


def test_blocks_that_are_left_incomplete():
    with nn.Net():
        with pytest.raises(NetworkError, match="never ends"), nn.Loop():
            pass
        loop = nn.Loop(max_seq_len=3)
        loop.state.sum = nn.zeros([])
        with pytest.raises(NetworkError, match=r"loop\.state\.sum is never assigned"), loop:
            pass
        with pytest.raises(NetworkError, match="needs both"), nn.Cond(nn.train_flag()) as cond:
            cond.true = data()


def test_a_tensor_stays_in_its_loop_and_in_its_net():
    with nn.Net() as net:
        x = data()
        with nn.Loop(axis=TIME) as loop:
            frame = loop.unstack(x)
        assert_fails_at_its_line(lambda: frame + 1, "belongs to 'loop_1'.*Take it out with stack")
    assert_fails_at_its_line(lambda: x + 1, "inside `with nn.Net")
    assert_fails_at_its_line(lambda: net.net_dict, "nothing is marked")
    with nn.Net():
        assert_fails_at_its_line(lambda: x + 1, "belongs to another nn.Net")


def test_dim_arithmetic_in_a_net_shows_its_line():
    with pytest.raises(NetworkError, match=r"would have the size -1\n.*: FEATURES - 4"), nn.Net():
        FEATURES - 4


def test_an_outer_product_needs_permission():
    with nn.Net():
        y = nn.combine(data(), "+", nn.cast(classes(), "float32"), allow_broadcast_all_sources=True)
        assert y.dims == (nn.batch_dim, TIME, LABEL_TIME, FEATURES)


def test_a_loss_option_that_names_a_layer_takes_a_tensor():
    def network(make_count):
        with nn.Net() as net:
            x = nn.get_extern_data("x", [nn.batch_dim])
            x.mark_as_loss("mine", custom_inv_norm_factor=make_count(x))
        return net.network()

    assert list(network(lambda x: x * 2).losses) == ["mine"]
    with pytest.raises(NetworkError, match="needs a Tensor where it gets 'x'"):
        network(lambda x: "x")
