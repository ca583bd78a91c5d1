import os
import subprocess
import sys

import numpy as np
import pytest

from recipe.base.errors import BoulderError
from recipe.commands import main
from recipe.returnn.run.config.check import check_config
from recipe.returnn.run.config.load import load_config
from recipe.returnn.run.config.options import KEY_TYPES
from recipe.returnn.run.config.update_rules import SGD, Adam, AdamW, Momentum, Nadam
from recipe.returnn.run.runtime import import_tensorflow
from tests.support.setup_folder import ROOT
from tests.support.toy import NETWORK, config_values, write_config

SEARCH = {"task": "search", "search_data": "train", "search_output_file": "out"}


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"bacth_size": 5}, "unknown key 'bacth_size'. Did you mean 'batch_size'"),
        ({"num_epoch": 5}, "Did you mean 'num_epochs'"),
        ({"optimiser": "adam"}, "Did you mean 'optimizer'"),
        ({"truncation": 50, "adagrad": True}, "not supported: adagrad, truncation"),
        ({"batch_size": 0, "max_seqs": "x"}, "2 problems:\n- batch_size must be .*\n- max_seqs must be"),
        ({"batch_size": "5000"}, "batch_size must be a whole number above 0"),
        ({"num_epochs": 2.5}, "num_epochs must be"),
        ({"learning_rate": float("nan")}, "learning_rate must be a number from 0"),
        ({"learning_rate": None}, "needs learning_rate"),
        ({"model": None}, "needs model"),
        ({"task": "serach"}, "Did you mean 'search'"),
        ({"optimizer": {"class": "adam", "weight_decay": 0.1}}, "optimizer: the option 'weight_decay'"),
        ({"optimizer": "lamb"}, "optimizer: the class 'lamb' is not supported"),
        ({"nadam": True}, "optimizer and nadam"),
        ({"cleanup_old_models": {"keep_last": 1}}, "cleanup_old_models: .*Did you mean 'keep_last_n'"),
        ({"preload_from_files": {"lm": {"file": "x"}}}, r"preload_from_files\['lm'\]: .*'file'"),
        ({"learning_rate_schedule": {"class": "warmup"}}, "either steps or epochs"),
        ({"learning_rate_schedule": {"class": "one_cycle", "first_epoch": 3}}, r"first_epoch \(3\) is after"),
        ({"eval_datasets": {"other": {"class": "NoSuchDataset"}}}, "other: the class 'NoSuchDataset'"),
        ({"task": "eval"}, "needs dev"),
        (SEARCH | {"search_data": "test"}, "search_data must be a dataset"),
        (SEARCH | {"n_best": 2, "beam_size": 2}, "format 'py'"),
        (SEARCH | {"n_best": 3, "beam_size": 2, "search_output_file_format": "py"}, "above beam_size"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(BoulderError, match=message):
        check_config(config_values(**changes))


def test_own_variables_pass_and_unused_ones_are_listed(tmp_path):
    path = write_config(tmp_path, use_tensorflow=True, window=1, adagrad=0, model_dim=3, _private=1)
    path.write_text(path.read_text() + "import os\nBATCH_SIZE = 7\nbatch_size = BATCH_SIZE\ntrain['name'] = 'x'\n")
    config = load_config(path)
    assert config.options.batch_size == 7
    assert config.notes == ["Not used: adagrad, model_dim, use_tensorflow, window, train.name"]


def test_a_future_import_is_no_unused_key(tmp_path):
    path = write_config(tmp_path)
    path.write_text("from __future__ import annotations\n" + path.read_text())
    assert load_config(path).notes == []


def test_numpy_values_are_taken():
    options = check_config(config_values(learning_rates=np.linspace(1, 2, 3), batch_size=np.int64(9))).options
    assert (options.learning_rates, options.batch_size) == ([1.0, 1.5, 2.0], 9)


@pytest.mark.parametrize(
    "changes, rule",
    [
        ({}, Momentum()),
        ({"momentum": 0.9}, Momentum(momentum=0.9)),
        ({"adam": True, "optimizer_epsilon": 1e-8}, Adam(epsilon=1e-8)),
        ({"nadam": True}, Nadam()),
        ({"optimizer": {"class": "AdamOptimizer", "beta_1": 0.8}}, Adam(beta1=0.8)),
        ({"optimizer": {"class": "AdamW", "epsilon": 1e-6}, "optimizer_epsilon": 1e-8}, AdamW(epsilon=1e-6)),
        ({"optimizer": {"class": "sgd", "nesterov": True}, "momentum": 0.5}, SGD(momentum=0.5, use_nesterov=True)),
    ],
)
def test_spellings_of_the_optimiser(changes, rule):
    assert check_config(config_values(**{"optimizer": None} | changes)).options.update_rule == rule


@pytest.mark.parametrize("line, message", [("x = (", "SyntaxError"), ("x = y", "NameError: name 'y' is not defined")])
def test_an_error_in_the_file_names_its_line(tmp_path, capsys, line, message):
    (tmp_path / "config").write_text(f"a = 1\n{line}\n")
    assert main(["run", str(tmp_path / "config")]) == 1
    assert capsys.readouterr().err.startswith(f"Error: {tmp_path / 'config'}, line 2: {message}")


def test_a_bad_network_fails_before_tensorflow_is_imported(tmp_path):
    path = write_config(tmp_path, network=NETWORK | {"hidden": NETWORK["hidden"] | {"activaton": "relu"}})
    code = "import sys, recipe.commands; print(recipe.commands.main(), 'tensorflow' in sys.modules)"
    result = subprocess.run([sys.executable, "-c", code, "run", path], capture_output=True, text=True)
    assert result.stdout == "1 False\n"
    assert "'hidden'" in result.stderr and "activaton" in result.stderr and "Traceback" not in result.stderr


def test_checking_a_config_imports_little():
    code = (
        "import sys, recipe.returnn.run.config.check; print({'h5py', 'tensorflow', 'sentencepiece'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.slow
def test_a_missing_gpu_is_named_with_tensorflow_s_reason(tmp_path):
    command = [sys.executable, "-m", "recipe.commands", "run", write_config(tmp_path, device="gpu")]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 1
    assert result.stderr.startswith("Error: device is 'gpu', but TensorFlow sees none")
    first, *reasons = result.stderr.splitlines()
    assert "./sis install --gpu" in first and len(reasons) < 10
    if import_tensorflow().test.is_built_with_cuda():
        assert first.endswith("TensorFlow says:") and "cu" in " ".join(reasons).lower()


def test_the_documented_example_is_a_valid_config(tmp_path):
    (tmp_path / "config").write_text((ROOT / "docs/training.md").read_text().split("```")[1].removeprefix("python"))
    config = load_config(tmp_path / "config")
    assert (config.notes, config.network.param_shapes["output/W"]) == ([], (256, 29))


def test_the_manual_has_every_key():
    manual = (ROOT / "docs/training.md").read_text()
    assert [key for key in KEY_TYPES if f"`{key}`" not in manual] == []


def test_inference_needs_no_dataset_but_a_search_does(tmp_path, capsys):
    config = check_config(config_values(task="search", beam_size=3))
    assert (config.datasets, config.notes, config.decodes_ctc, config.options.beam_size) == ({}, [], True, 3)
    assert not hasattr(config.options, "learning_rate")
    assert main(["run", str(write_config(tmp_path, task="search"))]) == 1
    assert "the task 'search' needs search_output_file" in capsys.readouterr().err
