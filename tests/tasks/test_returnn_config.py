import copy
import pickle
import runpy
from pathlib import Path

import pytest

from recipe.base.errors import BoulderError, ConfigError
from recipe.returnn import Dim, NetworkError
from recipe.tasks.config import CodeWrapper, ReturnnConfig, WriteReturnnConfigJob
from recipe.tasks.training import ReturnnTrainingJob
from recipe.workflow import Job, sis_hash_helper, tk
from tests.support.jobs import run


class Measure(Job):
    def __init__(self, value):
        self.value = value
        self.out_value = self.output_var("value")

    def run(self):
        self.out_value.set(self.value)


def double(number):
    return 2 * number


def twice(number):
    return 2 * number


def triple(number):
    return 3 * number


def identity(*arguments, **options):
    return sis_hash_helper(ReturnnConfig(*arguments, **options))


def training(values, **changes):
    return ReturnnTrainingJob(ReturnnConfig(values | changes), num_epochs=1)


def with_classes(values, dim):
    return values | {"extern_data": {"data": {"dim": 4}, "classes": {"dim": dim, "sparse": True}}}


def test_keys_that_cannot_change_results_are_hashed_nowhere():
    quiet = {"device": "gpu", "log_verbosity": 1, "cleanup_old_models": True, "tf_log_memory_usage": True}
    assert identity({"a": 1}) == identity({"a": 1}, quiet) == identity({"a": 1} | quiet) != identity({"a": 2})


@pytest.mark.parametrize("key", ["learning_rate", "num_epochs", "batch_size", "my_function"])
def test_other_keys_are_refused_in_post_config(key):
    with pytest.raises(ConfigError, match=f"post_config is not hashed, so it can't have '{key}'"):
        ReturnnConfig({}, {key: 1})
    config = ReturnnConfig({})
    config.post_config[key] = 1
    with pytest.raises(ConfigError, match=key):
        ReturnnTrainingJob(config)


def test_a_key_cannot_be_in_both_parts():
    with pytest.raises(ConfigError, match="'device' is in both"):
        ReturnnConfig({"device": "cpu"}, {"device": "gpu"})


def test_update_takes_over_keys_from_either_part():
    config = ReturnnConfig({"a": 1, "device": "cpu"}, python_prolog="import math")
    config.update(ReturnnConfig({"b": 2}, {"device": "gpu"}, python_prolog="import os"))
    assert (config.config, config.post_config) == ({"a": 1, "b": 2}, {"device": "gpu"})
    assert config.python_prolog == "import math\nimport os"


def test_the_prolog_counts_by_its_code():
    assert identity({}, python_prolog="x = 1") == identity({}, python_prolog="x=1  # one\n")
    assert identity({}, python_prolog="x = 1") != identity({}, python_prolog="x = 2")
    with pytest.raises(ConfigError, match=r"imports your module 'recipe.mine'"):
        ReturnnConfig({}, python_prolog="from recipe.mine import helper")


def test_delayed_values_count_by_their_origin_and_their_functions_by_code():
    one, two = Measure(1).out_value, Measure(2).out_value
    delayed = [one, two, one + 1, one + 2, one.function(double), one.function(triple), two.function(double)]
    delayed += [one.function(min, 3), one.function(max, 3), tk.Path("a"), tk.Path("b"), "a"]
    assert len({identity({"a": value}) for value in delayed}) == len(delayed)
    assert identity({"a": one.function(double)}) == identity({"a": one.function(twice)})
    with pytest.raises(ConfigError, match="Define it at the top of a module"):
        identity({"a": one.function(lambda number: number)})


def test_a_job_keeps_the_config_as_it_was(values):
    rates = [0.1]
    config = ReturnnConfig(values | {"dynamic_learning_rate": lambda **_: rates[0]})
    job = ReturnnTrainingJob(config, num_epochs=1)
    rates[0] = 0.2
    config.config["network"]["hidden"]["n_out"] = 9
    assert ReturnnTrainingJob(config, num_epochs=1) is not job

    pickle.loads(pickle.dumps(job.returnn_config)).write(job.out_returnn_config_file.get_path())
    written = runpy.run_path(job.out_returnn_config_file.get_path())
    assert (written["network"]["hidden"]["n_out"], written["dynamic_learning_rate"]()) == (8, 0.1)


def test_a_copy_is_independent_and_shares_its_dims():
    config = ReturnnConfig({"network": {"a": {"out_dim": Dim(3)}}})
    twin = copy.deepcopy(config)
    assert twin.config == config.config and sis_hash_helper(twin) == sis_hash_helper(config)
    twin.config["network"]["b"] = {}
    assert list(config.config["network"]) == ["a"]


def test_outputs_of_other_jobs_are_inputs_and_are_written_by_value(values):
    size, rate = Measure(2), Measure(0.25)
    step = rate.out_value
    keys = with_classes(values, size.out_value + 1) | {"model": "model", "num_epochs": CodeWrapper("math.isqrt(9)")}
    keys["dynamic_learning_rate"] = lambda **_: step
    job = WriteReturnnConfigJob(ReturnnConfig(keys, python_prolog="import math"))
    assert {path.creator for path in job._sis_inputs} == {size, rate, None}

    run(size), run(rate), run(job)
    written = runpy.run_path(job.out_returnn_config_file.get_path())
    assert written["extern_data"]["classes"]["dim"] == written["num_epochs"] == 3
    assert written["dynamic_learning_rate"]() == 0.25
    assert Path(written["train"]["datasets"]["labels"]["files"][0]).is_file()


def test_a_typo_shows_although_the_vocabulary_is_unknown(values):
    values["network"]["hidden"]["dropuot"] = 0.1
    with pytest.raises(NetworkError, match=r"'hidden'.*'dropuot'.*'dropout'"):
        training(with_classes(values, Measure(3).out_value))


def test_failing_code_is_reported(values):
    with pytest.raises(ConfigError, match=r"CodeWrapper.*name 'math' is not defined"):
        training(values, learning_rate=CodeWrapper("math.e"))


@pytest.mark.parametrize(
    ("layer", "option", "make"),
    [
        ("output", "n_out", lambda size: size + 1),
        ("output", "n_out", lambda size: 4),
        ("hidden", "dropout", lambda size: Measure(0.1).out_value),
        ("hidden", "dropout", lambda size: size / 10),
        ("hidden", "activation", lambda size: Measure("relu").out_value),
        ("hidden", "with_bias", lambda size: Measure(True).out_value),
        ("hidden", "n_out", lambda size: Measure({"units": 5}).out_value["units"]),
    ],
)
def test_unknown_values_cause_no_false_errors(values, layer, option, make):
    size = Measure(3).out_value
    values["network"][layer][option] = make(size)
    job = training(with_classes(values, size))
    for path in job._sis_inputs:
        if path.creator:
            run(path.creator)
    job.create_files()
    assert option in Path(job.out_returnn_config_file.get_path()).read_text()


def test_what_depends_on_an_unknown_value_is_checked_before_the_queue(values):
    values["network"]["output"]["n_out"] = 2
    size = Measure(3)
    job = training(with_classes(values, size.out_value))
    run(size)
    first = next(job.tasks())
    with pytest.raises(BoulderError, match="'output'"):
        getattr(job, first.name())()
    assert first.mini_task
