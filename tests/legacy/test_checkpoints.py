import json

import numpy as np
import pytest

from recipe.base.errors import BoulderError
from recipe.commands import main
from recipe.compat.tf_checkpoints import write_variables
from recipe.returnn import Network
from recipe.returnn.backend import Model
from recipe.returnn.checkpoints.checkpoint import Checkpoint, average_checkpoints, read_checkpoint, write_checkpoint
from recipe.returnn.checkpoints.history import EpochData, read_history, write_history
from recipe.returnn.checkpoints.parameter_names import with_present_names
from recipe.returnn.run.weights import start_of_training, trained_params
from tests.legacy.corpus import write_data
from tests.legacy.engines import boulder
from tests.legacy.small import load, write

SHAPES = {"hidden/W": (10, 4), "hidden/b": (4,), "output/W": (4, 7), "output/b": (7,)}


def filled(value):
    return {name: np.full(shape, value, "f") for name, shape in SHAPES.items()}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("case", ["attention_loss", "blstm_ctc_loss", "conformer_ctc_loss"])
def test_returnns_files_are_read_and_written_back_to_the_byte(shared, folder, case):
    recorded = shared / "conformance/cases" / case
    values = np.load(recorded / "values.npz")
    expected = {key.removeprefix("param/"): values[key] for key in values if key.startswith("param/")}
    checkpoint = read_checkpoint(recorded / "ckpt/model.001")
    np.testing.assert_equal(checkpoint.params, expected)
    assert checkpoint.epoch == 1
    options = json.loads((recorded / "case.json").read_text())
    network = Network(options["network"], options["extern_data"], behavior_version=options["behavior_version"])
    assert network.param_shapes == {name: value.shape for name, value in checkpoint.params.items()}

    assert main(["convert", str(recorded / "ckpt/model.001"), "ours.h5"]) == main(["convert", "ours.h5", "back"]) == 0
    for extension in (".index", ".data-00000-of-00001"):
        assert (folder / f"back{extension}").read_bytes() == (recorded / f"ckpt/model.001{extension}").read_bytes()


@pytest.mark.parametrize(
    "lines, value",
    [
        ("", 3),
        ("load_epoch = 1", 1),
        ("load_epoch = 2", 2),
        ("load = 'model/epoch.003.meta'\nload_epoch = 3", 3),
        ("load = 'model/epoch.pretrain.001.index'", 1),
        ("model = None\npreload_from_files = {'all': {'filename': 'model/epoch.003'}}", 3),
    ],
)
def test_other_tasks_find_them(folder, lines, value):
    write_variables("model/epoch.pretrain.001", filled(1))
    write_variables("model/epoch.002", filled(-2))
    write_checkpoint("model/epoch.002.h5", Checkpoint(params=filled(2), epoch=2))
    write_variables("model/epoch.003", filled(3))
    np.testing.assert_equal(trained_params(load(folder, f"task = 'eval'\n{lines}")), filled(value))


def test_a_training_starts_from_them(folder):
    write_variables("old.080", filled(1), step=99)
    start = start_of_training(load(folder, "import_model_train_epoch1 = 'old.080'"))
    np.testing.assert_equal((start.params, start.epoch, start.step), (filled(1), 0, 0))


def test_a_subnetwork_loads_what_the_checkpoint_lacks(folder):
    write_variables("inner", {"output/W": filled(5)["hidden/W"], "output/b": filled(5)["hidden/b"]})
    write_variables("outer", {name: value for name, value in filled(1).items() if name.startswith("output")})
    lines = """
network["hidden"] = {"class": "subnetwork", "subnetwork": {"output": network["hidden"]}, "load_on_init": "inner"}
"""
    assert {name: x.max() for name, x in start_of_training(load(folder, lines)).params.items()} == {
        "hidden/output/W": 5,
        "hidden/output/b": 5,
    }
    params = trained_params(load(folder, lines + "task, load = 'eval', 'outer'"))
    assert (params["hidden/output/b"][0], params["output/b"][0]) == (5, 1)


def test_a_training_of_returnns_goes_on_and_keeps_its_files(folder):
    write_variables("model/epoch.002", filled(0.1), step=40)
    history = {1: EpochData(0.01, {"dev_score": 1.0}), 2: EpochData(0.01, {"dev_score": 2.0})}
    write_history("rates", history | {3: EpochData(0.7)})
    lines = "learning_rate_control = 'newbob'\ncleanup_old_models = {'keep_last_n': 1, 'keep_best_n': 0, 'keep': []}"
    boulder(folder, str(write(write_data(folder), lines)))
    after = read_history("rates")
    assert (after[1], after[2], after[3].learning_rate) == (history[1], history[2], 0.005)
    assert 40 < read_checkpoint("model/epoch.003.h5").step < 50
    np.testing.assert_equal(read_checkpoint("model/epoch.002").params, filled(0.1))


def test_the_formats_can_be_averaged_together():
    write_checkpoint("a.h5", Checkpoint(params=filled(1)))
    average = average_checkpoints(["a.h5", write_variables("b.007", filled(3))])
    np.testing.assert_equal((average.params, average.network_epoch), (filled(2), 7))


@pytest.mark.parametrize("extension", [".index", ".data-00000-of-00001"])
@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:9] + bytes([b[9] ^ 1]) + b[10:], lambda b: b""]
)
def test_damage_is_noticed(folder, extension, damage):
    write_variables("model.001", filled(1))
    (folder / f"model.001{extension}").write_bytes(damage((folder / f"model.001{extension}").read_bytes()))
    with pytest.raises(BoulderError, match=r"^model\.001: can't be read as a TensorFlow checkpoint: "):
        read_checkpoint("model.001")


def test_converting_overwrites_nothing(capsys):
    write_variables("a", filled(1))
    write_variables("b", filled(2))
    assert main(["convert", "a", "b"]) == 1
    assert "b: exists already" in capsys.readouterr().err
    np.testing.assert_equal(read_checkpoint("b").params, filled(2))


@pytest.mark.parametrize("order", [1, -1])
def test_one_lstm_unit_takes_the_weights_of_the_other(order):
    units = [{"unit": "nativelstm2"}, {"unit": "standardlstm", "unit_opts": {"forget_bias": 0.0}}][::order]
    old, new = (Network({"output": {"class": "rec", "n_out": 3, **unit}}, {"data": {"dim": 2}}) for unit in units)
    rng = np.random.default_rng(0)
    stored = {name: rng.standard_normal(shape, "f") for name, shape in old.param_shapes.items()}
    stored = with_present_names(stored, new.param_shapes)
    batch, outputs = {"data": (rng.standard_normal((1, 4, 2), "f"), [4])}, []
    for network in (old, new):
        (model := Model(network)).set_params({name: stored[name] for name in network.params})
        outputs.append(model.forward(batch, ["output"])["output"].values)
    np.testing.assert_allclose(*outputs, atol=1e-6)


def test_former_names_of_batch_norm():
    stored = {"a/batch_norm/a_a_output_mean": np.ones((1, 1, 3)), "b/batch_norm/mean": np.zeros((1, 1, 3))}
    found = with_present_names(stored, {"a/batch_norm/v2_mean": (3,), "a/batch_norm/v2_beta": (3,)})
    assert found["a/batch_norm/v2_mean"].tolist() == [1, 1, 1] and "a/batch_norm/v2_beta" not in found


def test_a_trained_initial_state_is_found_in_a_loop_and_out_of_it():
    stored = {"loop/rec/a/rec/initial_c": 1, "loop/rec/b/initial_h": 2}
    found = with_present_names(stored, {"loop/rec/a/initial_c": (), "loop/rec/b/rec/initial_h": ()})
    assert (found["loop/rec/a/initial_c"], found["loop/rec/b/rec/initial_h"]) == (1, 2)


def test_layer_names_are_spelt_as_returnn_spells_them():
    stored = read_checkpoint(write_variables("a", {"loop/rec/dec-1/W": np.ones(1), "_own/b": np.zeros(1)})).params
    assert stored.keys() == {"loop/rec/dec__1/W", ".95.own/b"}
    assert with_present_names(stored, {"loop/rec/dec-1/W": (1,)})["loop/rec/dec-1/W"] == 1
    with pytest.raises(BoulderError, match="two parameters would have one name"):
        write_variables("b", {"a-b/W": np.ones(1), "a__b/W": np.ones(1)})
