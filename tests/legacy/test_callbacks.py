import numpy as np
import pytest

from recipe.base.errors import NetworkError
from recipe.returnn.backend import Model
from recipe.returnn.checkpoints.checkpoint import read_checkpoint
from tests.legacy.corpus import write_data
from tests.legacy.engines import boulder
from tests.legacy.small import CALLBACK, FIRST_OWN_LINE, MASKING, load, write

X = np.random.default_rng(0).uniform(1, 2, (3, 5, 10)).astype("f")
BATCH = {"data": (X, np.int32([5, 5, 2]))}


def forward(folder, lines, seed=0, train=False):
    return Model(load(folder, lines).network, seed=seed).forward(BATCH, ["source"], train=train)["source"].values


def test_specaugment_masks_in_training_alone(tmp_path):
    lines = CALLBACK + MASKING
    np.testing.assert_array_equal(forward(tmp_path, lines)[:2], X[:2])
    first, again, other = (forward(tmp_path, lines, seed, train=True) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()
    np.testing.assert_array_equal(first[2, :2], X[2, :2])
    assert ((first[:2] == 0) | (first[:2] == X[:2])).all()
    assert (first[:2, 0] == 0).sum(axis=1).max() > 1


@pytest.mark.slow
def test_a_resumed_training_draws_the_same_masks_and_noise(tmp_path):
    path = str(write(write_data(tmp_path), CALLBACK + MASKING + "gradient_noise = 0.5\n"))
    last = tmp_path / "model/epoch.003.h5"
    ends = []
    for arguments in ([], [], ["++gradient_noise", "0"]):
        boulder(tmp_path, path, *arguments)
        ends.append(read_checkpoint(last))
        last.unlink()
    np.testing.assert_equal(ends[0].params, ends[1].params)
    # Plain SGD adds up the steps' noise, which is cut off at two standard deviations.
    steps = ends[0].step - read_checkpoint(tmp_path / "model/epoch.002.h5").step
    noise = ends[0].params["hidden/W"] - ends[2].params["hidden/W"]
    assert noise.std() == pytest.approx(0.01 * 0.5 * 0.88 * steps**0.5, rel=0.4)


def test_masks_differ_from_step_to_step_of_a_loop(tmp_path):
    lines = """
noise = {"class": "eval", "from": "data:source", "eval": "tf.random_normal(tf.shape(source(0)))"}
network["source"] = {"class": "rec", "from": "data", "unit": {"output": noise}}
"""
    values = forward(tmp_path, lines)[:2]
    assert len(np.unique(values)) == values.size


@pytest.mark.parametrize(
    "code, expected",
    [
        ("tf.log(source(0, auto_convert=False))", np.log(X)),
        ("safe_exp(source(0)) * tf.to_float(get_shape(source(0))[-1])", 10 * np.exp(X)),
        ("where_bc(source(0)[:, 0, 0] > 1.5, source(0), 0.)", X * (X[:, :1, :1] > 1.5)),
        ("tf.where(tf.range(10) < 3, source(0), -source(0))", X * np.where(np.arange(10) < 3, 1, -1)),
        ("tf.cond(self.network.train_flag, lambda: -source(0), lambda: source(0))", X),
        ("tile_transposed(source(0)[:, :, :5], 2, 2)", X[:, :, :5].repeat(2, axis=2)),
        ("tf.gather_nd(source(0), nd_indices(tf.zeros(tf.shape(source(0))[:2], tf.int32)))", X[:, [0] * 5]),
    ],
)
def test_old_names_in_eval_code(tmp_path, code, expected):
    values = forward(tmp_path, f"network['source'] = dict(eval={code!r}, **{{'class': 'eval'}})")
    np.testing.assert_allclose(values[:2], expected[:2], rtol=1e-5)


def test_out_type_as_a_function(tmp_path):
    lines = """
def labels_like(sources, **kwargs):
    from TFUtil import Data
    x = sources[0].output
    return Data(name="x", sparse=True, dim=x.dim, size_placeholder={0: x.get_sequence_lengths()})
network["source"] = {"class": "eval", "eval": "tf.argmax(source(0), -1, output_type=tf.int32)", "out_type": labels_like}
"""
    assert str(load(tmp_path, lines).network.layer_type("source")) == "[batch, data:time] int32 of source:classes(10)"
    np.testing.assert_array_equal(forward(tmp_path, lines)[:2], X[:2].argmax(-1))


def test_a_failure_names_the_layer_and_the_line(tmp_path):
    lines = "def transform(data, network):\n    import TFUtil; TFUtil.get_shared_vocab([])\n" + CALLBACK
    message = f"(?s)'source'.*TFUtil.get_shared_vocab is a part of RETURNN.*old.config, line {FIRST_OWN_LINE + 1}"
    with pytest.raises(NetworkError, match=message):
        forward(tmp_path, lines)


def test_code_that_names_anything_still_hashes_by_what_it_says(tmp_path):
    lines = """
class Scale: value = 2
network["hidden"] = {"class": "eval", "eval": lambda source, **kwargs: source(0) * Scale.value * config.int("k", 1)}
"""
    hashes = [load(tmp_path, text).network.hash for text in (lines, lines, lines.replace("* Scale", "+ Scale"))]
    assert hashes[0] == hashes[1] != hashes[2]


def test_the_cross_entropy_between_alignments_leaves_out_padding(tmp_path):
    lines = """
code = "softmax_cross_entropy_over_size(source(0, as_data=True, auto_convert=False), source(0, as_data=True))"
out_type = lambda sources, **_: sources[0].output.copy_template_excluding_spatial_dim(-1)
network["source"] = {"class": "eval", "eval": code, "out_type": out_type}
"""
    expected = [-(x * (x - np.log(np.exp(x).sum(axis=0)))).sum(axis=0) for x in (X[0], X[1], X[2, :2])]
    np.testing.assert_allclose(forward(tmp_path, lines), expected, rtol=1e-5)
