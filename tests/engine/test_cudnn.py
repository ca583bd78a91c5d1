"""There is no GPU in CI, so cuDNN's op is replaced by its documented equations and parameter layout."""

import logging

import pytest
import tensorflow as tf

from recipe.returnn.backend.kernels import cudnn_lstm
from recipe.returnn.backend.kernels.lstm import lstm
from recipe.returnn.backend.lowerings import sequences
from tests.support.networks import assert_close, layer, linear, make_batch, make_model, probe


def documented_op(gate_order, calls=None):
    def op(*, input, input_h, input_c, params, sequence_lengths, rnn_mode, is_training):
        width, hidden = input.shape[2], input_h.shape[2]
        if calls is not None:
            calls.append((width, is_training))
        sizes = [4 * hidden * width, 4 * hidden * hidden, 4 * hidden, 4 * hidden]
        w, r, bias_w, bias_r = tf.split(params, sizes)

        def step(state, x):
            h, c = state
            gates = x @ tf.transpose(tf.reshape(w, [-1, width])) + h @ tf.transpose(tf.reshape(r, [-1, hidden]))
            gate = dict(zip(gate_order, tf.split(gates + bias_w + bias_r, 4, 1), strict=True))
            c = tf.sigmoid(gate["f"]) * c + tf.sigmoid(gate["i"]) * tf.tanh(gate["c"])
            return tf.sigmoid(gate["o"]) * tf.tanh(c), c

        hs, cs = tf.scan(step, input, (input_h[0], input_c[0]))
        return hs, hs[-1:], cs[-1:]

    return op


@pytest.fixture
def choose_on_a_gpu(monkeypatch, caplog):
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: [kind])
    caplog.set_level(logging.WARNING)
    return cudnn_lstm.best_lstm.__wrapped__


@pytest.mark.slow
def test_a_gpu_uses_cudnn_when_it_agrees(choose_on_a_gpu, monkeypatch, caplog):
    monkeypatch.setattr(tf.raw_ops, "CudnnRNNV3", documented_op("ifco"))
    chosen = []
    tf.function(lambda: chosen.append(choose_on_a_gpu()), autograph=False)()
    assert chosen == [cudnn_lstm.cudnn_lstm]
    assert "portable" not in caplog.text


def test_other_results_bring_a_warning_and_the_portable_kernel(choose_on_a_gpu, monkeypatch, caplog):
    monkeypatch.setattr(tf.raw_ops, "CudnnRNNV3", documented_op("ifoc"))
    assert choose_on_a_gpu() is lstm
    assert "cuDNN's kernel gave results that differ by" in caplog.text


@pytest.mark.slow
def test_cudnn_gets_the_input_weights_where_there_are_some_and_keeps_no_reserve_outside_training(monkeypatch):
    net = {
        "standard": layer("rec", "data", unit="standardlstm", n_out=2, direction=-1),
        "gates": linear("data", 8, activation=None),
        "weights": layer("variable", shape=[2, 8], add_batch_axis=False),
        "reversed": layer("lstm_recurrence", "gates", weights="weights", axis="T", direction=-1),
        "of_labels": layer("rec", "data:classes", unit="nativelstm2", n_out=2),
    }
    layers = ["standard", "reversed", "of_labels"]
    net |= {f"{name}_loss": probe(name) for name in layers}
    batch, calls = make_batch(junk=7.0), []
    expected = make_model(net).losses_and_gradients(batch)
    monkeypatch.setattr(tf.raw_ops, "CudnnRNNV3", documented_op("ifco", calls))
    monkeypatch.setattr(sequences, "best_lstm", lambda: cudnn_lstm.cudnn_lstm)
    model = make_model(net)

    for found, portable in zip(model.losses_and_gradients(batch), expected, strict=True):
        assert_close(found, portable)
    model.forward(batch, ["standard"])
    assert sorted(calls) == [(3, False), (3, True), (3, True), (8, True)]


@pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="needs a machine on which cuDNN fails")
def test_so_does_a_failure_of_the_real_op(choose_on_a_gpu, caplog):
    assert choose_on_a_gpu() is lstm
    assert "cuDNN's kernel failed with" in caplog.text
