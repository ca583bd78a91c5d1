import subprocess
import sys

import pytest

from recipe.base.errors import BoulderError
from recipe.commands import main
from recipe.compat.configs import load_config, parse_overrides
from recipe.returnn.run.config.update_rules import Adam
from tests.legacy.engines import CONFIGS
from tests.legacy.small import FIRST_OWN_LINE, load, write
from tests.support.toy import write_config


@pytest.mark.parametrize(
    "key, typed, value",
    [
        ("num_epochs", "7", 7),
        ("load_epoch", "080", 80),
        ("eval_datasets", "None", {}),
        ("learning_rate", "learning_rate / 2", 0.005),
        ("newbob_error_threshold", "+-1e-3", -0.001),
        ("model", "123", "123"),
        ("chunking", "50:25", "50:25"),
        ("adam", "true", True),
        ("max_seq_length", "{'classes': 9}", {"classes": 9}),
        ("learning_rate_file", "None", None),
        ("eval", "config:dict(dev, files=['a.hdf'])", {"class": "HDFDataset", "files": ["a.hdf"]}),
        ("dev", "a.hdf,b.hdf", {"class": "HDFDataset", "files": ["a.hdf", "b.hdf"]}),
        ("dev", "None", None),
    ],
)
def test_an_override_wins_over_the_file(tmp_path, key, typed, value):
    assert getattr(load(tmp_path, "", f"++{key}", typed).options, key) == value


def test_the_file_sees_overrides_through_config(tmp_path):
    lines = """
network["hidden"]["n_out"] = config.int("width", 4) * (2 if config.bool("double", False) else 1)
max_seqs = len(config.list("names", [])) if config.has("names") else config.int("num_epochs", 0)
"""
    config = load(tmp_path, lines, "++width", "3", "++double", "yes", "++names", "a,b")
    assert (config.network.param_shapes["hidden/b"], config.options.max_seqs) == ((6,), 2)
    assert config.notes == ["Not used: use_tensorflow"]
    assert load(tmp_path, lines).options.max_seqs == 3
    rates = load(tmp_path, "learning_rates = config.float_list('warmup')", "++warmup", "0.1,0.2").options.learning_rates
    assert rates == [0.1, 0.2]


def test_a_config_of_our_own_style_takes_overrides_but_no_old_names(tmp_path):
    path = write_config(tmp_path)
    assert load_config(path, parse_overrides(["++num_epochs", "9"])).options.num_epochs == 9
    path.write_text(path.read_text() + "__import__('TFUtil')")
    with pytest.raises(BoulderError, match="No module named 'TFUtil'"):
        load_config(path)


@pytest.mark.parametrize(
    "lines, inputs",
    [
        ("", ["[batch, data:time, data:feature(10)]", "[batch, classes:time] int32 of classes:classes(7)"]),
        ("num_outputs = {'data': [3, 1], 'classes': {'dim': 2}}", ["int32 of data:classes(3)", "classes:feature(2)]"]),
        ("sparse_input = True", ["int32 of data:classes(10)", "(7)"]),
        (
            "from TFUtil import DimensionTag\n"
            "frames = DimensionTag(kind=DimensionTag.Types.Spatial, description='frames')\n"
            "shared = {'same_dim_tags_as': {'t': frames}}\n"
            "extern_data = {'data': dict(shared, dim=5), 'classes': dict(shared, dim=2, sparse=True)}",
            ["[batch, frames, data:feature(5)]", "[batch, frames] int32 of classes:classes(2)"],
        ),
    ],
)
def test_old_descriptions_of_the_inputs(tmp_path, lines, inputs):
    found = load(tmp_path, lines).network.inputs
    assert str(found["data"]).endswith(inputs[0]) and str(found["classes"]).endswith(inputs[1])


@pytest.mark.parametrize("arguments", ["Dim.Types.Feature, 'wide', 9", "9, name='wide'", "9, description='wide'"])
def test_a_dim_takes_its_arguments_in_the_old_order_or_the_new(tmp_path, arguments):
    lines = f"from TFUtil import Dim\nnetwork['hidden'].update(n_out=None, out_dim=Dim({arguments}))"
    assert str(load(tmp_path, lines).network.layer_type("hidden").feature) == "wide(9)"


@pytest.mark.parametrize("line", ["pretrain_repetitions = 5", "use_learning_rate_control_always = True"])
def test_diff_sees_the_old_keys(tmp_path, capsys, line):
    first = write(tmp_path, "pretrain = 'default'\n").rename(tmp_path / "first.config")
    assert main(["diff", str(first), str(write(tmp_path, f"pretrain = 'default'\n{line}"))]) == 0
    assert capsys.readouterr().out == line.replace(" =", ": added,") + "\n"


def test_what_means_nothing_is_listed_once(tmp_path):
    lines = "from subprocess import check_output\ncache_size = '0'\nadam = nadam = True\noptimizer_epsiloon = 1\n"
    config = load(tmp_path, lines + "def unused(): pass\n")
    assert config.notes == [
        "Not used: cache_size, nadam (adam comes first), optimizer_epsiloon (did you mean optimizer_epsilon?), "
        "use_tensorflow"
    ]
    assert config.options.update_rule == Adam()


def test_all_that_is_unsupported_is_in_one_message(tmp_path):
    lines = """
truncation = 20
adagrad = True
dev = {"class": "NoSuchDataset"}
network["hidden"]["class"] = "twod_lstm"
network["output"]["loss"] = "sprint"
"""
    with pytest.raises(BoulderError) as error:
        load(tmp_path, lines)
    for name in ("truncation", "adagrad", "NoSuchDataset", "twod_lstm", "sprint"):
        assert name in str(error.value)


@pytest.mark.parametrize(
    "lines, arguments, message",
    [
        ("", ["num_epochs", "2"], "pairs of ++key and value, not 'num_epochs'"),
        ("", ["++task", "++model", "x"], "++task needs a value"),
        ("", ["++num_epoch", "2"], "Did you mean 'num_epochs'?"),
        ("", ["++num_epochs", "many"], "num_epochs must be a whole number above 0 or None, not 'many'"),
        ("config.int('width', 1)", ["++width", "x"], f"line {FIRST_OWN_LINE}: width must be a whole number, not 'x'"),
        ("num_outputs = {'classes': (3, 4)}", [], "'classes' must be (dim, 1) for labels"),
        ("import TFUtil\nTFUtil.OpCodeCompiler()", [], "TFUtil.OpCodeCompiler is a part of RETURNN that is not"),
        ("from returnn.tf.layers.base import LayerBase\nclass Own(LayerBase): pass", [], "base.LayerBase is a part"),
        ("import TFUtil\n2 * TFUtil.width", [], "TFUtil.width is a part of RETURNN that is not"),
        ("config.load_file('base.config')", [], "config.load_file is not supported"),
        ("param_dropout = 0.1", [], "not supported: param_dropout (set it on the layers)"),
        ("on_size_limit = 'chunk'", [], "not supported: on_size_limit"),
        ("", ["++load_ignore_missing_vars", "1"], "not supported: load_ignore_missing_vars"),
        ("network['hidden'] = {'class': 'eval', 'eval': 'where_cb(source(0))'}", [], "Did you mean 'where_bc'?"),
        ("def get_network(epoch): return 1 / 0\ndel network", [], f"old.config, line {FIRST_OWN_LINE}: ZeroDivision"),
    ],
)
def test_mistakes_are_named(tmp_path, capsys, lines, arguments, message):
    assert main(["check", str(write(tmp_path, lines)), *arguments]) == 1
    assert message in capsys.readouterr().err


def test_old_imports_reach_the_configs_own_modules_and_nothing_else(tmp_path, monkeypatch):
    (tmp_path / "lab_networks").mkdir()
    (tmp_path / "lab_networks/__init__.py").write_text("from . import dims\n")
    (tmp_path / "lab_networks/dims.py").write_text("from returnn.tf.util.data import *\nwide = FeatureDim('wide', 9)\n")
    monkeypatch.syspath_prepend(tmp_path)
    lines = "import lab_networks.dims\nnetwork['hidden'].update(n_out=None, out_dim=lab_networks.dims.wide)\n"
    assert load(tmp_path, lines).network.param_shapes["hidden/b"] == (9,)
    assert not {"returnn", "lab_networks"} & sys.modules.keys()


def test_check_shows_the_layers_without_data_or_tensorflow(tmp_path):
    (tmp_path / "config").write_text((CONFIGS / "attention.config").read_text() + "import tensorflow.compat.v1 as tf\n")
    code = "import sys, recipe.commands; print(recipe.commands.main(), 'tensorflow' in sys.modules)"
    command = [sys.executable, "-c", code, "check", tmp_path / "config", "++num_epochs", "4"]
    lines = [" ".join(line.split()) for line in subprocess.check_output(command, text=True).splitlines()]
    assert lines[0] == "Layer Class Parameters Dims" and lines[-1] == "0 False"
    assert "keys linear 90 [batch, ceil(data:time/2), keys:out(6)]" in lines
    assert any(line.startswith("output/cell rnn_cell 1,044 [") for line in lines)
    assert [line.split(":")[0] for line in lines if line.startswith("Epoch")] == ["Epochs 1 to 2", "Epochs 3 to 4"]


def test_an_old_training_keeps_returnn_s_defaults(tmp_path):
    options = load(tmp_path, "del batch_size").options
    assert (options.batch_size, options.rank_epochs_by) == (1, "returnn")
