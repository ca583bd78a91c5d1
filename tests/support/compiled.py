"""Comparing a model with its compiled twin."""

import numpy as np

from recipe.returnn.backend import Model
from tests.support.networks import assert_close


def compiled_twin(model):
    twin = Model(model.network, compile=True)
    twin.set_params(model.get_params())
    return twin


def roomy(batch, frames=11, labels=5):
    """The batch in larger arrays, whose padding is junk."""

    def widened(values, size, junk):
        return np.pad(
            values, [(0, 0), (0, size - values.shape[1]), *[(0, 0)] * (values.ndim - 2)], constant_values=junk
        )

    (data, lengths), (classes, counts) = batch["data"], batch["classes"]
    return {"data": (widened(data, frames, np.nan), lengths), "classes": (widened(classes, labels, 99), counts)}


def assert_same_gradients(model, twin, batch):
    for found, expected in zip(twin.losses_and_gradients(roomy(batch)), model.losses_and_gradients(batch), strict=True):
        assert_close(found, expected)
