"""Three bug reports against the real library, in its spelling."""

import numpy as np
import pytest
from returnn_common import nn

from recipe.compat.configs.load import load_config
from recipe.returnn import NetworkError
from recipe.returnn.checkpoints.history import read_history
from tests.returnn_common.cases import holder
from tests.returnn_common.helpers import FEATURES, HIDDEN, LABELS, TIME, compiled, inputs
from tests.support.networks import assert_close, make_batch
from tests.support.setup_folder import SetupFolder, real_sisyphus

HYBRID = """
from returnn_common import nn
from returnn_common.nn import hybrid_hmm
from returnn_common.nn.encoder.blstm import BlstmSingleLayer

from recipe.tasks.config import ReturnnConfig
from recipe.tasks.training import ReturnnTrainingJob
from recipe.workflow import tk

time, features, states = nn.SpatialDim("time"), nn.FeatureDim("features", 9), nn.FeatureDim("states", 2)
audio = nn.Data("data", dim_tags=[nn.batch_dim, time, features])
alignment = nn.Data("classes", dim_tags=[nn.batch_dim, time], sparse_dim=states)


class Encoder(hybrid_hmm.ISeqFramewiseEncoder):
    def __init__(self, size):
        super().__init__()
        self.blstm = BlstmSingleLayer(features, nn.FeatureDim("cells", size))
        self.out_dim = self.blstm.out_dim
        self.norm = nn.BatchNorm(self.out_dim, use_mask=True)

    def __call__(self, source, *, spatial_dim):
        return nn.dropout(self.norm(self.blstm(source, spatial_dim=spatial_dim)), 0.1, axis=self.out_dim)


def get_network(epoch, **kwargs):
    nn.reset_default_root_name_ctx()
    net = hybrid_hmm.HybridHMM(features, states, encoder=Encoder(8))
    log_probs, _ = net(nn.get_extern_data(audio), train=True, targets=nn.get_extern_data(alignment))
    log_probs.mark_as_default_output()
    return nn.get_returnn_config().get_net_dict_raw_dict(net)


extern_data = {data.name: {k: v for k, v in data.get_kwargs().items() if k != "name"} for data in (audio, alignment)}
train = {"class": "Task12AXDataset", "num_seqs": 40}
keys = {"get_network": get_network, "extern_data": extern_data, "train": train, "learning_rate": 0.02, "max_seqs": 5}
job = ReturnnTrainingJob(ReturnnConfig(keys | {"optimizer": {"class": "adam"}}), num_epochs=3)
tk.register_output("models", job.out_model_dir)
"""


@pytest.mark.slow
@pytest.mark.parametrize("manager", ["embedded", "sisyphus"])
def test_a_hybrid_built_in_get_network_trains_and_is_not_rebuilt(tmp_path, manager):
    if manager == "sisyphus" and not real_sisyphus():
        pytest.skip("the real Sisyphus is absent")
    setup = SetupFolder(tmp_path)
    (setup / "config/x.py").write_text(HYBRID)
    (setup / "recipe/returnn_common").mkdir()
    (setup / "recipe/returnn_common/__init__.py").write_text("raise SystemExit('the real library was imported')")
    path = {"PYTHONPATH": real_sisyphus()} if manager == "sisyphus" else {}
    setup.output_of(setup.start(SIS_MANAGER=manager, **path), 0)
    (job,) = (setup / "work/tasks/training").glob("ReturnnTrainingJob.*")
    config = load_config(job / "output/returnn.config")
    assert config.at(1) is config.at(2) is config.at(3)
    assert "encoder/blstm/bw/param_W_re/param" in config.network.param_shapes
    first, _, last = (epoch.scores["train_score"] for epoch in read_history(job / "output/learning_rates").values())
    assert last < 0.8 * first


def shifted(scores, distances, keys, padding=1):
    """From scores by query and distance to scores by query and key, by the trick of Transformer-XL."""
    others = scores.batch_dims_ordered((TIME, distances))
    x = nn.pad(scores, axes=distances, padding=(padding, 0), value=0.0)
    x = nn.reshape(x, (TIME, padding + distances), (padding + distances, TIME))
    x, rest = nn.slice(x, axis=padding + distances, slice_start=1)
    x = nn.reshape(x, (rest, TIME), (TIME, distances))
    return nn.slice_nd(x, axis=distances, size=keys)[0].verify_out_shape({*others, TIME, keys})


class Table(nn.Module):
    """A vector for each distance up to 2. Its two ends are repeated for longer sequences."""

    def __init__(self):
        self.rows = nn.SpatialDim("rows", 5)
        self.vectors = nn.Parameter((self.rows, FEATURES))

    def __call__(self, reach=3):
        distances, beyond = 2 * TIME - 1, TIME - reach
        with nn.Cond(nn.dim_value(TIME) > reach) as cond:
            first, last = (nn.gather(self.vectors, axis=self.rows, position=row) for row in (0, 4))
            parts = (nn.expand_dim(first, dim=beyond), beyond), (nn.expand_dim(last, dim=beyond), beyond)
            joined, total = nn.concat(parts[0], (self.vectors, self.rows), parts[1], allow_broadcast=True)
            cond.true, _ = nn.replace_dim(joined, in_dim=total, out_dim=distances)
            cond.false, _ = nn.slice_nd(self.vectors, axis=self.rows, start=reach - nn.dim_value(TIME), size=distances)
        return cond.result, distances


def test_a_relative_shift_of_a_table_joined_under_a_cond_works_at_every_length():
    (x, _), table = inputs(), Table()
    _, keys = renamed = nn.replace_dim(x, in_dim=TIME)
    vectors, distances = table()
    scores = nn.dot(x, vectors, reduce=FEATURES)
    by_gather = nn.RelPosSelfAttention._rel_shift(scores, TIME, distances, keys)
    for name, weights in {"trick": shifted(scores, distances, keys), "gather": by_gather}.items():
        nn.dot(weights, renamed[0], reduce=keys, name=name).mark_as_output()
    model, batch = compiled(table), make_batch(lengths=range(1, 8), label_lengths=[1] * 7)
    found, rows = model.forward(batch, ["trick", "gather"]), model.get_params()["vectors/param"]
    for row, (values, length) in enumerate(zip(*batch["data"], strict=True)):
        x, places = values[:length], np.arange(length)
        expected = np.einsum("if,ijf->ij", x, rows[np.clip(places - places[:, None], -2, 2) + 2]) @ x
        for result in found.values():
            assert_close(result.values[row, :length], expected)


def test_wrong_arithmetic_in_the_shift_or_the_table_is_refused_at_once():
    (x, _), table = inputs(), Table()
    _, keys = nn.replace_dim(x, in_dim=TIME)
    vectors, distances = table()
    with pytest.raises(NetworkError, match=r"(?s)2\*time.*test_reports.py:\d+: x = nn.reshape\(x, \(rest"):
        shifted(nn.dot(x, vectors, reduce=FEATURES), distances, keys, padding=2)
    with pytest.raises(NetworkError, match=r"(?s)2\*time\+1.*2\*time-1.*test_reports.py:\d+: cond.true"):
        table(reach=2)


def transducer_search(batch_dims_of):
    (x, _), blank = inputs(), LABELS.dimension
    model = holder(nn, embed=nn.Embedding(LABELS, FEATURES), lstm=nn.LSTM(FEATURES, HIDDEN))
    model.joint = nn.Linear(FEATURES + HIDDEN, LABELS + 1)
    loop = nn.Loop(axis=TIME)
    loop.max_seq_len = nn.dim_value(TIME) * 2
    loop.state.labels = nn.LayerState(lstm=model.lstm.default_initial_state(batch_dims=batch_dims_of(x)))
    loop.state.symbol = nn.constant(blank, shape=[nn.batch_dim], sparse_dim=LABELS + 1)
    with loop:
        state = nn.LayerState()
        with nn.MaskedComputation(mask=loop.state.symbol != blank):
            embedded = model.embed(nn.set_sparse_dim(loop.state.symbol, out_dim=LABELS))
            context, state.lstm = model.lstm(embedded, spatial_dim=nn.single_step_dim, state=loop.state.labels.lstm)
        loop.state.labels = state
        logits = model.joint(nn.concat_features(nn.NameCtx.inner_loop().unstack(x), context)) * 3
        search = {"target": None, "search": True, "beam_size": 125, "length_normalization": False}
        loop.state.symbol = nn.choice(nn.log_softmax(logits, axis=LABELS + 1), input_type="log_prob", **search)
        found = loop.stack(loop.state.symbol)
    found.mark_as_default_output()
    return model


def log_probability(symbols, frames, weights):
    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    h, c, total = np.zeros(4), np.zeros(4), 0.0
    for symbol, frame in zip(symbols, frames, strict=True):
        logits = 3 * (np.concatenate([frame, h]) @ weights["joint/weight/param"] + weights["joint/bias/param"])
        total += logits[symbol] - np.logaddexp.reduce(logits)
        if symbol != 4:
            gates = weights["embed/weight/param"][symbol] @ weights["lstm/param_W/param"]
            new, admit, forget, emit = np.split(
                gates + h @ weights["lstm/param_W_re/param"] + weights["lstm/param_b/param"], 4
            )
            c = sigmoid(forget) * c + sigmoid(admit) * np.tanh(new)
            h = sigmoid(emit) * np.tanh(c)
    return total


def test_a_transducer_with_a_masked_label_lstm_searches():
    model = compiled(transducer_search(lambda x: x.batch_dims_ordered((TIME, x.feature_dim))), search=True)
    batch = make_batch(lengths=(3, 2), label_lengths=(1, 1))
    found, weights = model.forward(batch, ["output"])["output"], model.get_params()
    hypotheses = found.values[0]
    assert len({tuple(symbols) for symbols in hypotheses}) == 125
    assert_close(found.scores[0], [log_probability(symbols, batch["data"][0][0], weights) for symbols in hypotheses])


def test_the_feature_dim_among_batch_dims_is_refused_at_the_users_line():
    with pytest.raises(NetworkError, match=r"(?s)batch_dims has features.*test_reports.py:\d+: loop.state.labels = "):
        transducer_search(lambda x: x.batch_dims_ordered(TIME))
