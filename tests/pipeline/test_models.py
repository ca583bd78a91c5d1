import numpy as np
import pytest

from recipe.models.ctc import ctc_network
from recipe.models.encoders import blstm_encoder, conformer_encoder, conv_encoder
from recipe.returnn import Network
from recipe.returnn.backend import Model

EXTERN_DATA = {"data": {"dim": 5}, "classes": {"dim": 3, "sparse": True}}


@pytest.mark.parametrize("behavior_version", [0, 21])
@pytest.mark.parametrize("encoder", [conv_encoder, conformer_encoder, blstm_encoder])
def test_every_layer_of_an_encoder_leads_to_the_output(encoder, behavior_version):
    net = ctc_network(encoder(num_layers=2, dim=8, strides=(2, 3), spec_augment={}))
    network = Network(net, EXTERN_DATA, behavior_version=behavior_version)
    with_all = Network(net, EXTERN_DATA, behavior_version=behavior_version, outputs=list(net))
    assert network.param_shapes == with_all.param_shapes
    assert network.param_shapes["output/b"] == (4,)


@pytest.mark.parametrize("encoder", [conv_encoder, conformer_encoder, blstm_encoder])
def test_encoders_subsample_and_ignore_the_rest_of_the_batch(encoder):
    net = ctc_network(encoder(num_layers=1, dim=8, strides=(2, 3)))
    model = Model(Network(net, EXTERN_DATA, behavior_version=21))
    frames = np.random.default_rng(0).normal(size=(2, 25, 5)).astype(np.float32)
    both = model.forward({"data": (frames, np.array([25, 12]))}, ["output"])["output"]
    alone = model.forward({"data": (frames[1:, :12], np.array([12]))}, ["output"])["output"]
    assert list(both.lengths) == [5, 2]
    np.testing.assert_allclose(both.values[1, :2], alone.values[0], atol=1e-5)
