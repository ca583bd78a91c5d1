import numpy as np
import pytest

from recipe.base.errors import BoulderError
from recipe.compat.configs.pretrain import Pretrain
from recipe.returnn.run.train.warm_start import carried_params
from tests.legacy.small import FIRST_OWN_LINE, load
from tests.returnn_reference.configs import CONSTRUCTION_ALGOS, RECORDED, STACK, pretraining_question

GROWING = """
def grow(idx, net_dict):
    net_dict["hidden"]["n_out"] = idx + 1
    return net_dict if idx < 2 else None
num_epochs = 7
"""


@pytest.mark.parametrize(
    "repetitions, widths",
    [
        (None, [1, 2, 4, 4, 4, 4, 4]),
        (2, [1, 1, 2, 2, 4, 4, 4]),
        ([1, 3], [1, 2, 2, 2, 4, 4, 4]),
        ({"default": 3, 0: 0, "final": 1}, [2, 2, 2, 4, 4, 4, 4]),
    ],
)
def test_each_step_is_repeated(tmp_path, repetitions, widths):
    config = load(tmp_path, GROWING + f"pretrain = dict(construction_algo=grow, repetitions={repetitions})")
    assert [config.at(epoch).network.param_shapes["hidden/b"][0] for epoch in range(1, 8)] == widths


def test_values_by_epoch_and_a_steps_own_repetition(tmp_path):
    lines = """
from Pretrain import WrapEpochValue
network["hidden"]["n_out"] = WrapEpochValue(lambda epoch: epoch)
pretrain = {"construction_algo": lambda idx, net_dict: None if idx else dict(net_dict, **{"#repetition": 2})}
"""
    config = load(tmp_path, lines)
    assert [config.at(epoch).network.param_shapes["hidden/b"][0] for epoch in range(1, 6)] == [1, 2, 3, 3, 3]


def test_a_steps_config_has_the_old_meanings(tmp_path):
    lines = "pretrain = 'default'\nnetwork['hidden']['from'] = None\n"
    options = load(tmp_path, lines + "network['#config'] = {'batch_size': 0, 'train': 'a.hdf'}").options
    assert options.train == {"class": "HDFDataset", "files": ["a.hdf"]} and options.batch_size > 10**9


@pytest.mark.parametrize("always, rates", [(False, [0.5, 0.5, 0.5, 0.01, None]), (True, [None] * 5)])
def test_the_rate_is_held_during_pretraining(tmp_path, always, rates):
    lines = "pretrain = {'construction_algo': grow}\npretrain_learning_rate = 0.5\n"
    config = load(tmp_path, GROWING + lines + f"use_learning_rate_control_always = {always}")
    assert [config.at(epoch).stage.overrides.get("learning_rate") for epoch in range(1, 6)] == rates


@pytest.mark.parametrize("algo", ["from_output", "from_input"])
def test_the_built_in_ways_add_a_level_at_a_time(algo):
    net_dicts = Pretrain(construction_algo=algo).net_dicts(STACK)
    tops = [net_dict["output"]["from"] for net_dict in net_dicts]
    assert tops == [["pool"] if algo == "from_output" else ["a1", "b1"], ["a2"], ["a3"]]


@pytest.mark.parametrize("algo", CONSTRUCTION_ALGOS)
def test_the_built_in_ways_are_returnns(algo):
    theirs = RECORDED.answer(algo, pretraining_question(algo))
    assert Pretrain(construction_algo=algo, repetitions=2).net_dicts(STACK) == theirs


@pytest.mark.parametrize("mode", ["subset", "ifpossible", "reset"])
def test_weights_grow_gate_by_gate_and_source_by_source(tmp_path, mode):
    lines = f"""
network["hidden"] = {{"class": "rec", "unit": "nativelstm2", "n_out": 3}}
network["output"]["from"] = ["hidden", "data"]
pretrain = dict(construction_algo=grow, copy_param_mode={mode!r})
"""
    config = load(tmp_path, GROWING + lines)
    old, new = config.at(2), config.at(3)
    values = {
        name: 9 + np.arange(np.prod(shape), dtype="f").reshape(shape)
        for name, shape in old.network.param_shapes.items()
    }
    carried = carried_params(old, new, values)
    assert carried.keys() == {"subset": values.keys(), "ifpossible": {"output/b"}, "reset": set()}[mode]
    if mode == "subset":
        assert carried["hidden/rec/b"].tolist() == [9, 10, 0, 11, 12, 0, 13, 14, 0, 15, 16, 0]
        gates = carried["hidden/rec/W_re"].reshape(3, 4, 3)
        np.testing.assert_array_equal(gates[:2, :, :2], values["hidden/rec/W_re"].reshape(2, 4, 2))
        np.testing.assert_array_equal(np.delete(carried["output/W"], 2, axis=0), values["output/W"])
        np.testing.assert_array_equal(carried["output/W"][2], new.network.params["output/W"].initial_value(0)[2])


@pytest.mark.parametrize(
    "lines, message",
    [
        ("pretrain = {'greedy': True}", "pretrain: greedy must be False"),
        ("pretrain = {'repetition': 2}", "Did you mean 'repetitions'"),
        ("pretrain = {'repetitions': [1, 2, 3]}", "only 1 steps"),
        ("pretrain = {'output_layers': ['top']}", "'top' is no layer"),
        ("pretrain = {'construction_algo': lambda idx, net_dict: net_dict['x']}", f"line {FIRST_OWN_LINE}: KeyError"),
        ("pretrain = {'construction_algo': lambda idx, net_dict: net_dict}", "must return None at last"),
        ("pretrain = {'construction_algo': lambda idx, net_dict: 3}", "must return a net dict or None, not 3"),
        ("pretrain = 'default'\nnetwork['hidden']['from'] = 'output'", "'output' depends on itself"),
        ("pretrain = 'default'\nnetwork['#repetition'] = -1", "#repetition must be a whole number"),
        ("pretrain = 'default'\nnetwork['#config'] = 3", "#config must be a dict, not 3"),
    ],
)
def test_mistakes_are_named(tmp_path, lines, message):
    with pytest.raises(BoulderError, match=message):
        load(tmp_path, lines)
