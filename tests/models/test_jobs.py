"""Late dims, perplexity and picking scales."""

import json
import math
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from recipe.base.errors import ConfigError
from recipe.base.literals import read_literal
from recipe.models.language_models import LstmLm, TransformerLm
from recipe.models.networks import language_model_net
from recipe.returnn import nn
from recipe.returnn.checkpoints.checkpoint import Checkpoint, write_checkpoint
from recipe.returnn.data.hdf import HDFWriter
from recipe.returnn.identity.late_dims import with_late_dim
from recipe.returnn.run.config.load import load_config
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.perplexity import PerplexityJob
from recipe.tasks.scales import PickScalesJob, with_scales
from recipe.tasks.search import ReturnnSearchJobV2
from recipe.workflow import input_path, tk
from tests.support.jobs import enter_setup, run, text_manifest


@pytest.fixture(autouse=True)
def setup(tmp_path, monkeypatch):
    enter_setup(monkeypatch, tmp_path)
    monkeypatch.chdir(tmp_path)


def hdf(name, sequences, dim, sparse=False):
    with HDFWriter(name, dim, sparse=sparse) as writer:
        for tag, values in sequences.items():
            writer.add(tag, np.array(values, "int32" if sparse else "float32"))
    return {"class": "HDFDataset", "files": [input_path(Path(name).resolve())]}


def checkpoint(params):
    write_checkpoint("model.h5", Checkpoint(params=params))
    return input_path(Path("model.h5").resolve())


def lm_keys(make, size):
    return with_late_dim(lambda labels: language_model_net(make, labels).config, size, name="labels")


def test_a_late_dim_gives_the_network_that_its_size_would_have_given():
    size, make = tk.Variable(str(Path("size").resolve())), partial(TransformerLm, num_layers=1, dim=8)
    config = ReturnnConfig(lm_keys(make, size) | {"task": "eval", "dev": hdf("text.hdf", {"a": [1]}, 7, True)})
    config.check()
    size.set(7)
    config.write("config")
    expected = language_model_net(make, nn.FeatureDim("any", 7)).network()
    assert load_config("config").network.hash == expected.hash


@pytest.mark.parametrize("use", [lambda dim: dim.size - 1, lambda dim: nn.FeatureDim("padded", -(-dim.size // 8) * 8)])
def test_a_network_that_needs_a_late_size_is_refused(use):
    with pytest.raises(ConfigError, match="size of dim 'labels' is not known until its job has run"):
        with_late_dim(lambda dim: {"network": {"output": {"class": "constant", "value": use(dim)}}}, 5, name="labels")


def test_perplexity_counts_the_end_of_each_sentence():
    make = partial(LstmLm, dim=2)
    shapes = language_model_net(make, nn.FeatureDim("labels", 3)).network().param_shapes
    params = {name: np.zeros(shape, "float32") for name, shape in shapes.items()}
    params["projection.bias"] = np.log([0.5, 0.3, 0.2], dtype="float32")
    text = hdf("text.hdf", {"a": [1, 1, 2], "b": [2]}, 3, True)
    job = run(PerplexityJob(text, checkpoint(params), ReturnnConfig(lm_keys(make, 3))))
    assert job.out_perplexity.get() == pytest.approx(math.prod([0.3, 0.2, 0.5]) ** (-1 / 3), rel=1e-5)


@pytest.fixture
def search():
    """A search that says "b" for a frame above `threshold` plus `shift`, and else "a". The first is right at 2."""
    Path("words").write_text("a\nb\n")
    vocab = {"class": "Vocabulary", "vocab_file": input_path(Path("words").resolve()), "unknown_label": None}
    network = {
        "threshold": {"class": "constant", "value": 0.0},
        "shift": {"class": "constant", "value": 0.0},
        "limit": {"class": "combine", "from": ["threshold", "shift"], "kind": "add"},
        "value": {"class": "squeeze", "from": "data", "axis": "F"},
        "above": {"class": "compare", "from": ["value", "limit"], "kind": "greater"},
        "index": {"class": "cast", "from": "above", "dtype": "int32"},
        "output": {"class": "reinterpret_data", "from": "index", "set_sparse_dim": 2},
    }
    extern_data = {"data": {"dim": 1}, "classes": {"dim": 2, "sparse": True, "vocab": vocab}}
    return {
        "search_data": hdf("frames.hdf", {"x": [[0.5], [1.5], [2.5], [3.5]]}, 1),
        "model_checkpoint": checkpoint({}),
        "returnn_config": ReturnnConfig({"network": network, "extern_data": extern_data}),
    }


def pick(search, candidates, **changes):
    manifest = text_manifest(Path("dev.jsonl").resolve(), {"x": "a a b b"})
    return PickScalesJob(**search | changes, manifest=manifest, candidates=candidates)


def test_the_first_of_the_best_scales_is_picked_and_reaches_the_search(search):
    job = run(pick(search, {"threshold": [0, 1, 2], "shift": [0, 1]}))
    table = json.loads(Path(job.out_table.get_path()).read_text())
    assert [row["wer"] for row in table] == [50, 25, 0, 25, 0, 25]
    assert {name: value.get() for name, value in job.out_scales.items()} == {"shift": 0, "threshold": 2}
    tuned = ReturnnSearchJobV2(**search | {"returnn_config": with_scales(search["returnn_config"], job.out_scales)})
    assert read_literal(run(tuned).out_search_file.get_path()) == {"x": "a a b b"}


def test_only_the_candidates_count_for_the_id(search):
    job = pick(search, {"threshold": [0, 1]})
    assert job is pick(search, {"threshold": (0.0, 1.0)}, mem_rqmt=9)
    for name, same in (("threshold", True), ("shift", False)):
        other = with_scales(search["returnn_config"], {name: 5.0})
        assert (job is pick(search, {"threshold": [0, 1]}, returnn_config=other)) == same
    assert job is not pick(search, {"threshold": [0, 2]})


@pytest.mark.parametrize(
    ("candidates", "message"),
    [
        ({"treshold": [1]}, "no scalar 'constant' layer 'treshold'. Did you mean 'threshold'"),
        ({"limit": [1]}, "no scalar 'constant' layer 'limit'"),
        ({"shift": []}, "must be a list of numbers"),
        ({"shift": 0.5}, "must be a list of numbers"),
        ({"shift": [math.nan]}, "must be a list of numbers"),
        ({}, "must name a scale"),
        ({"shift": range(100), "threshold": range(100)}, "at most 1000 combinations"),
    ],
)
def test_bad_candidates(search, candidates, message):
    with pytest.raises(ConfigError, match=message):
        pick(search, candidates)
