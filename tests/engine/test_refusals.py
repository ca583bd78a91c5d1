"""All that a network has wrong or unsupported is named in one error."""

import pickle

import pytest

from recipe.returnn import Dim, Network, NetworkError
from tests.support.networks import EXTERN_DATA, layer, linear

STEP = {
    "cell": layer("rnn_cell", "prev:output", unit="LSTMBlock", n_out=2, unit_opts={"use_peephole": True}),
    "inner": layer("subnetwork", "cell", subnetwork={"output": layer("kenlm", "data")}, load_from="lm"),
    "output": layer("choice", "cell", beam_size=2, cheating=True, keep_beams=True, random_sample_scale=1),
}
NET = {
    **{f"norm{n}": layer("batch_norm", "data", fused_bn=True) for n in range(5)},
    "align": layer("fast_bw", "data", align_target="staircase"),
    "lstm": layer("rec", "data", unit="twodlstm", n_out=2, bias_init="snake", darc1=1),
    "ctc": linear("data", 5, loss="ctc", loss_opts={"use_viterbi": True, "ctc_opts": {"ctc_merge_repeated": False}}),
    "smooth": linear("data", 2, loss="bleu", batch_norm={"force_sample": True}, out_type={"beam": 1}),
    "output": layer("rec", [], unit=STEP, target="classes"),
}
ALWAYS = {
    "'align'": ["staircase"],
    "'lstm'": ["twodlstm", "snake", "darc1"],
    "'norm0', 'norm1', 'norm2' and 2 more": ["fused_bn"],
    "'output/cell'": ["use_peephole"],
    "'output/inner'": ["load_from"],
    "'output/inner/output'": ["kenlm"],
    "'smooth'": ["force_sample", "beam"],
}
BY_TASK = {
    False: [("'ctc'", "use_viterbi"), ("'ctc'", "ctc_merge_repeated"), ("'smooth'", "bleu")],
    True: [("'output/output'", "cheating"), ("'output/output'", "random_sample_scale")],
}


@pytest.mark.parametrize("search", [False, True])
def test_every_fault_has_a_line(search):
    expected = [(path, word) for path, words in ALWAYS.items() for word in words] + BY_TASK[search]
    with pytest.raises(NetworkError) as raised:
        Network(NET, EXTERN_DATA, search=search)
    lines = [line.strip() for line in str(raised.value).splitlines()[1:]]
    assert len(lines) == len(expected)
    for path, word in expected:
        assert any(f"{path}: " in line and repr(word) in line for line in lines), word
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_a_sound_network_has_no_refusals():
    net = {"output": linear("data", 2, loss=None, loss_opts={"scale": 2}, param_device="CPU")}
    assert Network(net, EXTERN_DATA).param_shapes == {"output/W": (3, 2), "output/b": (2,)}


def test_the_message_stays_short():
    with pytest.raises(NetworkError, match="and 950 more") as raised:
        Network({f"layer{n}": linear("data", 2, **{f"option{n}": 1}) for n in range(1000)}, EXTERN_DATA)
    assert len(str(raised.value).splitlines()) == 52


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (layer("copy", "data", register_as_extern_data="twice"), "registered as 'twice' too"),
        (layer("copy", "extra.search:nothing"), "no layer 'extra.search:nothing'"),
        (layer("copy", "data", loss="search_score"), "hypotheses of a finished search"),
        (layer("eval", "data", eval="source(0)", out_type={"dtype": "string"}), "text are not supported"),
        (layer("masked_computation", "data", mask=None, unit=layer("copy", "data")), "'mask' or 'masked_from'"),
        (layer("reinterpret_data", "data", set_axes={"F": "T"}), "'F' is static"),
        (layer("activation", "data", activation="tanh", opts={"eps": 1}), "does not take the opts"),
        (layer("stft", "data", frame_size=4, frame_shift=2), "one sample for each time step"),
        (layer("mel_filterbank", "data"), "513 real features"),
        (layer("edit_distance", a="data", b="data:classes"), "two sequences of labels"),
        (layer("forced_align", "data", align_target="data:classes", topology="ctc", input_type="prob"), "the blank"),
        (layer("scatter_nd", "data", position="data:classes", position_axis="T"), "needs either"),
        (layer("slice_nd", "data", size="data"), "one integer for each sequence"),
        (layer("expand_dims", "data", axis=5), "no place 5"),
        (linear("data", 4, loss="sampling_loss"), "needs the class 'softmax'"),
    ],
)
def test_what_cannot_be_built_is_refused(faulty, message):
    net = {"other": layer("copy", "data", register_as_extern_data="twice"), "output": faulty}
    with pytest.raises(NetworkError, match=f"layer 'output': .*{message}"):
        Network(net, EXTERN_DATA)


@pytest.mark.parametrize(
    ("output", "option"),
    [
        (layer("variable", shape=[], init=2.0, init_by_layer="one"), "init_by_layer"),
        (layer("rec", "data", unit="rhn", n_out=2, bias_init=1.0, unit_opts={"transform_bias": -2}), "transform_bias"),
        (layer("rec", "data", unit={"output": layer("copy", "data:source")}, in_dim=Dim(3, "other")), "in_dim"),
    ],
)
def test_an_option_that_would_have_no_effect_is_refused(output, option):
    with pytest.raises(NetworkError, match=f"'{option}'"):
        Network({"one": layer("constant", value=1.0), "output": output}, EXTERN_DATA)
