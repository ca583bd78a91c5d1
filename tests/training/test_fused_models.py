"""Layers that only a `choice` reads, such as a fused language model, are no part of a training."""

import numpy as np

from recipe.returnn import Network
from recipe.returnn.checkpoints.checkpoint import Checkpoint, checkpoint_path, write_checkpoint
from recipe.returnn.run.config.check import check_config
from recipe.returnn.run.weights import start_of_training
from tests.support.networks import EXTERN_DATA, layer, linear
from tests.support.toy import config_values

STEP = {
    "embedding": linear("prev:output", 2),
    "probabilities": layer("softmax", "embedding", target="classes", loss="ce"),
    "lm_output": layer("softmax", "prev:output", n_out=4),
    "fused": layer("combine", ["probabilities", "lm_output"], kind="mul"),
    "output": layer("choice", "fused", target="classes", beam_size=2),
}
NET = {"output": layer("rec", [], unit=STEP, target="classes", max_seq_len=3)}
SEARCH_SHAPES = Network(NET, EXTERN_DATA, search=True).param_shapes


def test_only_the_search_has_their_parameters():
    assert SEARCH_SHAPES.keys() - Network(NET, EXTERN_DATA).params.keys() == {f"output/rec/lm_output/{p}" for p in "Wb"}


def test_a_training_resumes_from_a_checkpoint_that_has_them(tmp_path):
    preload = {"lm": {"filename": str(tmp_path / "lm.h5"), "prefix": "lm_", "init_for_train": True}}
    config = check_config(config_values(tmp_path, network=NET, extern_data=EXTERN_DATA, preload_from_files=preload))
    assert start_of_training(config).params == {}
    params = {name: np.ones(shape, "float32") for name, shape in SEARCH_SHAPES.items()}
    (tmp_path / "models").mkdir(exist_ok=True)
    write_checkpoint(checkpoint_path(tmp_path / "models/epoch", 1), Checkpoint(params=params, epoch=1))
    resumed = start_of_training(config)
    assert resumed.epoch == 1
    assert resumed.params.keys() == config.network.params.keys()
