"""There is no GPU in CI, so cuDNN's op is replaced by its documented equations and parameter layout."""

import logging

import pytest
import tensorflow as tf

from recipe.returnn.backend.kernels import cudnn_lstm
from recipe.returnn.backend.kernels.lstm import lstm


def documented_op(gate_order):
    def op(*, input, input_h, input_c, params, sequence_lengths, rnn_mode):
        width, hidden = input.shape[2], input_h.shape[2]
        sizes = [4 * hidden * width, 4 * hidden * hidden, 4 * hidden, 4 * hidden]
        w, r, bias_w, bias_r = tf.split(params, sizes)
        h, c, outputs = input_h[0], input_c[0], []
        for x in tf.unstack(input):
            gates = x @ tf.transpose(tf.reshape(w, [-1, width])) + h @ tf.transpose(tf.reshape(r, [-1, hidden]))
            gate = dict(zip(gate_order, tf.split(gates + bias_w + bias_r, 4, 1), strict=True))
            c = tf.sigmoid(gate["f"]) * c + tf.sigmoid(gate["i"]) * tf.tanh(gate["c"])
            h = tf.sigmoid(gate["o"]) * tf.tanh(c)
            outputs.append(h)
        return tf.stack(outputs), h[None], c[None]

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


@pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="needs a machine on which cuDNN fails")
def test_so_does_a_failure_of_the_real_op(choose_on_a_gpu, caplog):
    assert choose_on_a_gpu() is lstm
    assert "cuDNN's kernel failed with" in caplog.text
