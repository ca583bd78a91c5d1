"""Small nets over the engine tests' batches: `data` has 3 features, and `classes` 4 labels."""

import numpy as np

from recipe.returnn import nn

TIME, FEATURES = nn.SpatialDim("time"), nn.FeatureDim("features", 3)
LABEL_TIME, LABELS = nn.SpatialDim("label-time"), nn.FeatureDim("labels", 4)
HIDDEN = nn.FeatureDim("hidden", 6)


def data():
    return nn.get_extern_data("data", [nn.batch_dim, TIME, FEATURES])


def classes():
    return nn.get_extern_data("classes", [nn.batch_dim, LABEL_TIME], sparse_dim=LABELS)


class Holder(nn.Module):
    def __init__(self, **members):
        vars(self).update(members)


def model_of(net, **options):
    """With random parameters that depend only on their names."""
    from tests.support.networks import make_model  # needs TensorFlow, unlike the rest

    return make_model(net.net_dict, net.extern_data, search=net.search, **options)


def outputs(function, batch, root=None, **options):
    """The results of the dict of tensors that `function` gives."""
    with nn.Net(root) as net:
        tensors = function()
        for name, x in tensors.items():
            x.mark_as_output(name)
    return model_of(net, **options).forward(batch, list(tensors))


def sequences(values, lengths):
    return [row[:length] for row, length in zip(values, lengths, strict=True)]


def assert_sequences(result, expected):
    assert list(result.lengths) == [len(row) for row in expected]
    for actual, row in zip(sequences(result.values, result.lengths), expected, strict=True):
        np.testing.assert_allclose(actual, row, atol=2e-5, rtol=1e-4)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))
