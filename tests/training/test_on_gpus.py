"""What a training does differently on a GPU, as far as a CPU can show it."""

import os
import signal
from contextlib import nullcontext

import numpy as np
import pytest
import tensorflow as tf

from recipe.base.errors import BoulderError
from recipe.returnn.run.main import dispatch
from recipe.returnn.run.runtime import prepare_environment
from recipe.returnn.run.train import loop
from recipe.returnn.run.train.distribution.replicas import Replicas
from recipe.returnn.run.train.distribution.workers import Worker
from recipe.returnn.run.train.optimization.steps import Steps
from tests.support.toy import AUTOENCODER, STATEFUL, assert_same_end, run_config, utterances, write_dataset


@pytest.mark.slow
def test_reading_results_a_step_late_changes_no_bit_and_loses_no_diagnosis(tmp_path, monkeypatch, capsys):
    corpus = utterances(5, seed=0) | {"seq-2": (np.full((4, 4), np.nan), "a")}
    settings = STATEFUL | {"train": write_dataset(tmp_path / "data", corpus), "num_epochs": 2}
    settings |= {"max_seqs": 1, "batching": "default", "accum_grad_multiple_step": 2}
    run_config(tmp_path / "at-once", **settings)
    capsys.readouterr()
    events, launch = [], Steps.launch

    def noting(self, feed, *, step, learning_rate):
        events.append(f"launch {step}")
        if step == 2:
            signal.raise_signal(signal.SIGTERM)
        result = launch(self, feed, step=step, learning_rate=learning_rate)
        return lambda: events.append(f"read {step}") or result()

    monkeypatch.setattr(Steps, "launch", noting)
    monkeypatch.setattr(loop, "on_gpu", lambda: True)
    monkeypatch.setattr(dispatch, "terminate", lambda: None)
    run_config(tmp_path / "late", **settings)
    assert events == ["launch 0", "launch 1", "read 0", "launch 2", "read 1", "read 2"]
    run_config(tmp_path / "late", **settings)

    assert_same_end(tmp_path / "at-once", tmp_path / "late", 2)
    assert events[-4:] == ["read 7", "launch 9", "read 8", "read 9"]
    diagnosis = "batch 3/5: the loss or gradient is not finite. It begins in the input 'data'"
    assert capsys.readouterr().out.count(diagnosis) == 2


@pytest.mark.parametrize(
    "error",
    [
        tf.errors.ResourceExhaustedError(
            None, None, "OOM when allocating tensor on device:GPU:0 by allocator GPU_0_bfc"
        ),
        tf.errors.InternalError(None, None, "Failed copying input tensor to GPU:0: Dst tensor is not initialized."),
        tf.errors.UnknownError(None, None, "CUDNN_STATUS_ALLOC_FAILED"),
    ],
)
def test_a_full_gpu_brings_advice_for_a_gpu(tmp_path, data, monkeypatch, error):
    def fail():
        raise error

    monkeypatch.setattr(Steps, "launch", lambda *arguments, **keywords: fail)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind=None: [kind])
    with pytest.raises(
        BoulderError, match=r"^Epoch 1, batch 1/.*out of GPU memory.*Lower batch_size.*accum.*nvidia-smi"
    ):
        run_config(tmp_path, **data, network=AUTOENCODER)


@pytest.mark.parametrize("device_type, way", [("GPU", "NCCL"), ("CPU", "AUTO")])
def test_gpus_of_several_workers_reduce_through_nccl(tmp_path, monkeypatch, device_type, way):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(Worker, "rendezvous", lambda *arguments: nullcontext(["a:1", "b:1"]))
    asked = []
    monkeypatch.setattr(tf.distribute, "MultiWorkerMirroredStrategy", lambda resolver, options: asked.append(options))
    Replicas.connect(Worker(count=2), device_type, tmp_path / "model", "")
    assert [options.implementation.name for options in asked] == [way]


def test_memory_grows_and_cudnn_does_not_tune_unless_the_user_says_otherwise(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    prepare_environment()
    assert os.environ.items() >= {("TF_FORCE_GPU_ALLOW_GROWTH", "true"), ("TF_CUDNN_USE_AUTOTUNE", "0")}
    os.environ["TF_CUDNN_USE_AUTOTUNE"] = "1"
    prepare_environment()
    assert os.environ["TF_CUDNN_USE_AUTOTUNE"] == "1"
