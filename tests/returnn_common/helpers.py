"""Small nets in returnn_common's spelling over the engine tests' batches: `data` has 3 features, `classes` 4 labels."""

from returnn_common import nn

from tests.support.networks import make_model

TIME, FEATURES = nn.SpatialDim("time"), nn.FeatureDim("features", 3)
STEPS, LABELS = nn.SpatialDim("steps"), nn.FeatureDim("labels", 4)
HIDDEN = nn.FeatureDim("hidden", 4)


def inputs():
    """Starts a net."""
    nn.reset_default_root_name_ctx()
    audio = nn.get_extern_data(nn.Data("data", dim_tags=[nn.batch_dim, TIME, FEATURES]))
    return audio, nn.get_extern_data(nn.Data("classes", dim_tags=[nn.batch_dim, STEPS], sparse_dim=LABELS))


def compiled(root=None, **options):
    config = nn.get_returnn_config().get_config_raw_dict(nn.Module() if root is None else root)
    return make_model(config["network"], config["extern_data"], behavior_version=config["behavior_version"], **options)


def results(batch, root=None, train=False, **tensors):
    for name, x in tensors.items():
        nn.copy(x, name=name).mark_as_output()
    return compiled(root).forward(batch, list(tensors), train=train)
