"""A layer class, a loss, a dataset, a module, a front end and a decoder from the user's own package, in jobs."""

import json
from contextlib import closing

import pytest

from recipe.returnn.checkpoints.history import read_history
from tests.support.manual import examples
from tests.support.setup_folder import SetupFolder
from tests.support.tones import write_corpus

pytestmark = pytest.mark.slow

PARTS = """
import numpy as np

from recipe.returnn import nn
from recipe.returnn.extend import F, Layer, MapDataset, Tensor


def gain(layer: Layer, *, start: float) -> Tensor:
    return F.mul(layer.input, layer.param("gain", [F.feature_of(layer.input)], start))


def quartic(output: Tensor, target: Tensor) -> Tensor:
    return F.pow(F.sub(output, target), 4)


class Tripled(MapDataset):
    def __init__(self, count: int):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        x = np.float32(np.random.default_rng(index).normal(size=(4, 2)))
        return {"data": x, "wanted": 3 * x}


time, features = nn.SpatialDim("time"), nn.FeatureDim("features", 2)


class Projection(nn.Module):
    def __init__(self):
        self.linear = nn.Linear(features, features, with_bias=False)


def get_network(epoch, **others):
    model = Projection()
    with nn.Net(model) as net:
        x, wanted = (nn.get_extern_data(key, [nn.batch_dim, time, features]) for key in ("data", "wanted"))
        model.linear(x).mark_as_loss("error", loss="mse", target=wanted)
    return net.net_dict
"""
CONFIG = """
from functools import partial

from recipe import asr
from recipe.mine import parts
from recipe.mine.decoder import Greedy
from recipe.mine.frontend import LogSpectrum
from recipe.returnn import nn
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.training import ReturnnTrainingJob

def py():
    data = asr.prepare(asr.get_corpus("tones"), frontend=LogSpectrum(), tokenizer=asr.Bpe(30))
    model = partial(asr.ConvCtc, num_layers=1, dim=32, strides=(2, 3))
    system = asr.train("speech", model, data, asr.Training(epochs=10, learning_rate=1e-2, batch_size=200))
    asr.report("speech", [asr.recognize(system, data, Greedy(), splits=["test"])])

    shape = {"dim_tags": [nn.batch_dim, parts.time, parts.features]}
    tripled, inputs = {"class": parts.Tripled, "count": 20}, {"data": shape, "wanted": shape}
    network = {"output": {"class": parts.gain, "from": "data", "start": 1, "loss": parts.quartic, "target": "wanted"}}
    training = asr.Training(epochs=4, learning_rate=0.3, batch_size=8, weight_decay=0)
    asr.train_network("layer", network, asr.Datasets(train=tripled, dev=tripled, extern_data=inputs), training)

    keys = {"get_network": parts.get_network, "extern_data": inputs, "train": tripled, "dev": tripled}
    job = ReturnnTrainingJob(ReturnnConfig(keys | training.config_keys()), num_epochs=4)
    tk.register_output("module/learning_rates", job.add_alias("module/training").out_learning_rates)
"""


def own_setup(path):
    setup = SetupFolder(path)
    write_corpus(path / "tones")
    frontend, decoder = examples("own-code.md")
    for name, text in {"frontend": frontend, "decoder": decoder, "parts": PARTS}.items():
        (path / f"recipe/mine/{name}.py").write_text(text)
    setup.config(CONFIG)
    return setup


def test_all_of_it_runs_in_jobs(tmp_path, either):
    with closing(own_setup(tmp_path)) as setup:
        setup.run(**either)
    (row,) = json.loads((tmp_path / "output/speech/results.json").read_text())
    assert row["words"] == 10 and row["wer"] <= 10
    for name in ("layer", "module"):
        history = read_history(tmp_path / f"output/{name}/learning_rates")
        assert history[4].scores["dev_score"] < history[1].scores["train_score"] / 20


def test_an_edit_changes_the_ids_of_the_jobs_that_run_the_code_and_no_others(tmp_path):
    setup = own_setup(tmp_path)

    def ids():
        plan = json.loads(setup.boulder("plan", "config/x.py", "--json", PYTHONDONTWRITEBYTECODE="1"))
        return {alias: job["id"] for job in plan for alias in job["aliases"]}

    speech = {"speech/training", "speech/average", "speech/forward-test", "speech/search-test"}
    before = ids()
    for name, old, new, changed in [
        ("parts", "F.mul(", "F.add(", {"layer/training"}),
        ("parts", "target), 4)", "target), 2)", {"layer/training"}),
        ("parts", "3 * x", "2 * x", {"layer/training", "module/training"}),
        ("parts", "with_bias=False", "with_bias=True", {"module/training"}),
        ("frontend", "1e-2", "1e-3", speech),
        ("decoder", "-= self", "+= self", {"speech/search-test"}),
        ("decoder", "    def decode", "    # Only a comment.\n    def decode", set()),
    ]:
        file = tmp_path / f"recipe/mine/{name}.py"
        file.write_text(file.read_text().replace(old, new))
        after = ids()
        assert {alias for alias in after if after[alias] != before[alias]} == changed, old
        before = after
