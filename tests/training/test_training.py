import math
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from recipe.base.errors import BoulderError
from recipe.base.literals import read_literal
from recipe.returnn.backend import Model
from recipe.returnn.checkpoints.checkpoint import existing_checkpoints
from recipe.returnn.checkpoints.history import criterion, read_history, training_warnings
from recipe.returnn.run.evaluate import Evaluator
from recipe.returnn.run.train.optimization.steps import Steps
from tests.support.toy import (
    AUTOENCODER,
    EXTERN_DATA,
    NETWORK,
    STATEFUL,
    checkpoint,
    run_config,
    utterances,
    write_dataset,
)


@pytest.mark.slow
def test_training_learns_with_one_trace(tmp_path, data, monkeypatch, capsys):
    traces, evaluate = [], Model.evaluate
    monkeypatch.setattr(Model, "evaluate", lambda *args, **kw: traces.append(kw["train"]) or evaluate(*args, **kw))
    cleanup = {"keep_last_n": 1, "keep_best_n": 0, "keep": [8]}
    settings = {"num_epochs": 18, "save_interval": 4, "cleanup_old_models": cleanup, "log": str(tmp_path / "log")}
    run_config(tmp_path, **data, **settings, eval_datasets={"again": data["dev"]})
    history = read_history(tmp_path / "learning_rates")
    assert list(history) == list(range(1, 19))
    scores = history[18].scores
    assert sorted(scores) == ["again_error", "again_score", "dev_error", "dev_score", "train_score"]
    assert scores["dev_error"] == 0 and scores["dev_score"] < history[1].scores["dev_score"] / 4
    assert list(existing_checkpoints(tmp_path / "models/epoch")) == [8, 18]
    assert traces == [True, False]
    assert "Epoch 18/18: train_score" in (log := capsys.readouterr().out) and log == (tmp_path / "log").read_text()

    run_config(tmp_path, dev=data["dev"], task="eval", batch_size=1, eval_output_file=str(tmp_path / "scores"))
    assert read_literal(tmp_path / "scores") == pytest.approx({k: scores[k] for k in ("dev_score", "dev_error")}, 1e-4)


@pytest.mark.slow
def test_several_losses_are_named_by_layer(tmp_path, data):
    copied = {"class": "copy", "from": "data:classes", "loss": "edit_distance", "target": "classes"}
    network = NETWORK | {"aux": NETWORK["output"], "copied": copied}
    run_config(tmp_path, **data, network=network, num_epochs=1, calculate_exp_loss=True)
    scores = read_history(tmp_path / "learning_rates")[1].scores
    assert {"dev_score_aux", "dev_error_aux", "dev_error_output", "train_score_output"} <= scores.keys()
    assert scores["dev_error_copied"] == 0 and not [key for key in scores if key.startswith("train_error")]
    assert scores["dev_score_output:exp"] == math.exp(scores["dev_score_output"])


@pytest.mark.slow
def test_sequences_with_no_alignment_are_counted_and_teach_nothing(tmp_path, capsys):
    """Pitfall: they had a loss of 0 but a gradient."""
    corpus = utterances(3, seed=0)
    impossible = {"long": (np.ones((2, 4)), "abc"), "double": (np.ones((2, 4)), "aa")}
    network = NETWORK | {"output": NETWORK["output"] | {"dropout": 0}}
    for name, sequences in (("clean", corpus), ("mixed", corpus | impossible)):
        train = write_dataset(tmp_path / name, sequences)
        run_config(tmp_path / name, train=train, network=network, optimizer="sgd", batch_size=1000)
    warnings = [line for line in capsys.readouterr().out.splitlines() if "no alignment" in line]
    assert [(line.split(",")[0], line.split()[-1]) for line in warnings] == [
        (f"Warning: Epoch {n}", "2") for n in (1, 2)
    ]
    for name, value in checkpoint(tmp_path / "clean", 2).params.items():
        np.testing.assert_allclose(checkpoint(tmp_path / "mixed", 2).params[name], value, atol=1e-5)


@pytest.mark.slow
def test_a_non_finite_batch_is_named_and_left_out(tmp_path, capsys):
    corpus = utterances(3, seed=0)
    settings = {"network": STATEFUL["network"], "max_seqs": 1, "batching": "default", "num_epochs": 1}
    run_config(tmp_path / "clean", train=write_dataset(tmp_path / "a", corpus), **settings)
    spoilt = write_dataset(tmp_path / "b", corpus | {"spoilt": (np.full((4, 4), np.nan), "a")})
    run_config(tmp_path / "spoilt", train=spoilt, **settings)
    assert (
        "in the input 'data', which the layer 'hidden' reads first. The sequences are 'spoilt'."
        in capsys.readouterr().out
    )
    clean, left_out = (checkpoint(tmp_path / name, 1) for name in ("clean", "spoilt"))
    np.testing.assert_equal((clean.params, clean.optimizer), (left_out.params, left_out.optimizer))
    assert left_out.history == {1: replace(clean.history[1], skipped={"train": {"not_finite": 0.25}})}
    with pytest.raises(BoulderError, match=r"batch 4/4: .*'spoilt'"):
        run_config(tmp_path / "stopped", train=spoilt, **settings, stop_on_nonfinite_train_score=True)


@pytest.mark.slow
def test_a_frozen_layer_keeps_its_preloaded_weights(tmp_path, data):
    run_config(tmp_path / "first", train=data["train"], num_epochs=1)
    entry = {"filename": str(tmp_path / "first/models/epoch.001"), "init_for_train": True}
    frozen = NETWORK | {"hidden": NETWORK["hidden"] | {"trainable": False}}
    settings = {"network": frozen, "preload_from_files": {"first": entry}, "num_epochs": 1, "random_seed": 1}
    run_config(tmp_path / "second", train=data["train"], **settings)
    first, second = (checkpoint(tmp_path / name, 1).params for name in ("first", "second"))
    assert sorted(name for name in first if np.array_equal(first[name], second[name])) == ["hidden/W", "hidden/b"]


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"extern_data": EXTERN_DATA | {"data": {"dim": 5}}}, r"train: sequence 'seq-0': .* says \[time, 5\]"),
        ({"max_seq_length": 1}, "train: epoch 1 has no sequence"),
        ({"max_seq_length": {"clases": 9}}, "Did you mean 'classes'"),
        ({"dev": {"class": "HDFDataset", "files": ["absent.hdf"]}}, "dev: absent.hdf: can't be read"),
    ],
)
def test_unusable_data_is_named(tmp_path, data, changes, message):
    with pytest.raises(BoulderError, match=message):
        run_config(tmp_path, **data | changes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "name"), [("objective", "0.25 * dev_score_aux + dev_score_output"), ("returnn", "dev_score_output")]
)
def test_the_objective_and_the_rate_that_was_used_are_recorded(tmp_path, data, capsys, rule, name):
    scales = {"aux": 0.25, "watched": 0.0}
    network = AUTOENCODER | {name: AUTOENCODER["output"] | {"loss_scale": scale} for name, scale in scales.items()}
    network["measured"] = AUTOENCODER["output"] | {"only_on_eval": True}
    settings = {"network": network, "rank_epochs_by": rule, "learning_rate_schedule": {"class": "warmup", "epochs": 4}}
    run_config(tmp_path, **data, **settings)
    history = read_history(tmp_path / "learning_rates")
    assert criterion(history).name == name and capsys.readouterr().out.count(f"Epochs are ranked by {name}\n") == 1
    rates = [(epoch.learning_rate, epoch.effective_learning_rate) for epoch in history.values()]
    assert rates == [(0.05, 0.0125), (0.05, 0.025)] and history == checkpoint(tmp_path, 2).history


@pytest.mark.parametrize(("rule", "name"), [("objective", "dev-clean_score"), ("returnn", "train_score")])
def test_a_single_loss_is_ranked_on_a_dev_set_of_another_name(tmp_path, data, rule, name):
    datasets = {"train": data["train"], "eval_datasets": {"devtrain": data["train"], "dev-clean": data["dev"]}}
    run_config(tmp_path, **datasets, network=AUTOENCODER, rank_epochs_by=rule, num_epochs=1)
    assert criterion(read_history(tmp_path / "learning_rates")).name == name


@pytest.mark.slow
def test_a_training_that_can_align_nothing_fails_and_such_a_dev_set_has_no_score(tmp_path):
    impossible = {f"short-{number}": (np.ones((2, 4)), "abc") for number in range(2)}
    nothing = write_dataset(tmp_path / "nothing", impossible)
    with pytest.raises(BoulderError, match="Epoch 1: none of the 2 sequences has an alignment in the layer 'output'"):
        run_config(tmp_path, train=nothing)
    assert not existing_checkpoints(tmp_path / "models/epoch")
    half = write_dataset(tmp_path / "half", impossible | utterances(2, seed=0))
    run_config(tmp_path, train=half, dev=nothing, num_epochs=1)
    history = read_history(tmp_path / "learning_rates")
    assert math.isnan(history[1].scores["dev_score"])
    dev, train = training_warnings(history)
    assert "100 % of the dev sequences had no alignment" in dev and "50 % of the train sequences" in train


@pytest.mark.parametrize(("first_epoch", "warns"), [(1, True), (2, False)])
def test_raising_num_epochs_warns_of_a_jump_in_the_cycle(tmp_path, data, capsys, first_epoch, warns):
    settings = {"train": data["train"], "network": AUTOENCODER}
    run_config(tmp_path, **settings, num_epochs=1, learning_rate_schedule="one_cycle")
    cycle = {"class": "one_cycle", "first_epoch": first_epoch}
    run_config(tmp_path, **settings, num_epochs=2, learning_rate_schedule=cycle)
    assert ("Warning: The learning rate jumps from 5e-05 to 0.045" in capsys.readouterr().out) == warns


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"task": "train"},
            r"^Epoch 1, batch 1/1: .* 2 sequences of up to 9 frames \('a', 'b'\)\. Lower batch_size",
        ),
        ({"task": "train", "max_seqs": 1}, r"one sequence of 4 frames \('a'\)\. .* Leave it out with max_seq_length"),
        ({"task": "eval"}, "^dev: out of memory in a batch of 2 .* Lower batch_size to below 18"),
        ({"task": "forward", "forward_batch_size": 99}, "^forward_data: out of memory .* Lower forward_batch_size"),
        ({"task": "search", "search_output_file": "out"}, "^search_data: out of memory .* Lower batch_size"),
        ({"task": "compute_priors"}, "^train: out of memory .* Lower batch_size"),
    ],
)
def test_running_out_of_memory_names_the_batch_and_the_key(tmp_path, monkeypatch, keys, message):
    def exhaust(*arguments, **keywords):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")

    for owner, name in ((Steps, "launch"), (Evaluator, "launch_evaluation"), (Model, "forward")):
        monkeypatch.setattr(owner, name, exhaust)
    monkeypatch.chdir(tmp_path)
    dataset = write_dataset(tmp_path / "data", {"a": (np.ones((4, 4)), "a"), "b": (np.ones((9, 4)), "b")})
    datasets = dict.fromkeys(("train", "dev", "forward_data", "search_data"), dataset)
    with pytest.raises(BoulderError, match=message):
        run_config(tmp_path, **datasets, **keys, batching="default", output_file="out", allow_random_model_init=True)
