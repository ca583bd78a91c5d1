"""From modules through a written config to training, preloading and search."""

import pytest

from recipe.base.literals import read_literal
from recipe.returnn import nn
from recipe.returnn.run.main import run
from recipe.tasks.config import ReturnnConfig
from tests.support.toy import EXTERN_DATA, config_values, utterances, write_dataset

TIME, FEATURES = nn.SpatialDim("time"), nn.FeatureDim("features", 4)
POSITIONS, LETTERS = nn.SpatialDim("positions"), nn.FeatureDim("letters", 3)


def ctc_net(model, prefix):
    with nn.Net(modules={prefix: model}) as net:
        x = nn.get_extern_data("data", [nn.batch_dim, TIME, FEATURES])
        vocab = EXTERN_DATA["classes"]["vocab"]
        y = nn.get_extern_data("classes", [nn.batch_dim, POSITIONS], sparse_dim=LETTERS, vocab=vocab)
        nn.softmax(model(x), axis=LETTERS + 1).mark_as_loss("output", loss="ctc", target=y)
    return net


def run_values(path, values):
    config = ReturnnConfig(values)
    config.check()
    config.write(path)
    run(path)


@pytest.mark.slow
def test_a_trained_model_recognises_when_preloaded_under_a_prefix(tmp_path):
    hidden = nn.FeatureDim("hidden", 8)
    model = nn.Sequential(nn.Linear(FEATURES, hidden), nn.tanh, nn.Linear(hidden, LETTERS + 1))
    train, test = utterances(60, 0), utterances(8, 1)
    values = config_values(tmp_path, train=write_dataset(tmp_path / "train", train), num_epochs=6)
    run_values(tmp_path / "train.config", values | ctc_net(model, "").config)
    search = {
        **ctc_net(model, "am").config,
        "task": "search",
        "preload_from_files": {"am": {"filename": f"{tmp_path}/models/epoch.006", "prefix": "am."}},
        "search_data": write_dataset(tmp_path / "test", test),
        "search_output_file": f"{tmp_path}/found.py",
        "search_output_file_format": "py",
        "batch_size": 60,
    }
    run_values(tmp_path / "search.config", search)
    assert read_literal(tmp_path / "found.py") == {tag: text for tag, (_, text) in test.items()}
