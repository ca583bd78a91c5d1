"""The user's own modules, layer classes and losses in jobs."""

import pickle
from pathlib import Path

from recipe.models.conformer import ConformerCtc
from recipe.models.networks import training_net
from recipe.returnn import nn
from recipe.returnn.run.config.load import load_config
from recipe.tasks.config import ReturnnConfig

FEATURES, LABELS = nn.FeatureDim("features", 4), nn.FeatureDim("labels", 3)


class Gated(ConformerCtc):
    def __init__(self, features, labels):
        super().__init__(features, labels, num_layers=1, dim=8, conv_layers=1, level_norm=True)
        self.gate = nn.Linear(features, features)

    def encode(self, speech, *, time):
        return super().encode(speech * nn.sigmoid(self.gate(speech)), time=time)


def written(config, folder):
    """The config as a worker finds it."""
    pickle.loads(pickle.dumps(config)).write(path := Path(folder, "returnn.config"))
    assert __name__ not in path.read_text() and "import recipe.models" not in path.read_text()
    return load_config(path)


def test_get_network_builds_a_subclass_of_a_shipped_model(tmp_path):
    time, label_time = nn.SpatialDim("time"), nn.SpatialDim("label-time")

    def get_network(epoch, **kwargs):
        model = Gated(FEATURES, LABELS)
        with nn.Net(model) as net:
            speech = nn.get_extern_data("data", [nn.batch_dim, time, FEATURES])
            labels = nn.get_extern_data("classes", [nn.batch_dim, label_time], sparse_dim=LABELS)
            model.mark_losses(speech, labels, time=time, label_time=label_time)
        return net.net_dict

    inputs = {
        "data": {"dim_tags": [nn.batch_dim, time, FEATURES]},
        "classes": {"dim_tags": [nn.batch_dim, label_time], "sparse_dim": LABELS},
    }
    keys = {"task": "eval", "dev": {"class": "HDFDataset", "files": ["/dev.hdf"]}, "extern_data": inputs}
    config = written(ReturnnConfig(keys | {"get_network": get_network}), tmp_path)
    assert config.network.hash == training_net(Gated, FEATURES, LABELS).network().hash
