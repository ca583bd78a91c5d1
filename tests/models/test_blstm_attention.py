import numpy as np
import pytest

from config import tagger
from recipe.models.blstm_attention import LM_PREFIX, attention_network, attention_search_network
from recipe.models.encoders import blstm_encoder
from recipe.models.lstm_lm import lstm_lm_layers, lstm_lm_network
from recipe.returnn import Network
from tests.support.networks import EXTERN_DATA, alone, assert_close, make_batch, make_model, on_and_off
from tests.support.searches import hypotheses, padded

ENCODER = blstm_encoder(num_layers=1, dim=2, strides=[2])
NETWORK = attention_network(ENCODER, dim=3, internal_lm_scale=0.5)
LM = lstm_lm_layers(num_layers=2, dim=3)


@pytest.mark.slow
def test_the_internal_language_model_shares_all_weights_and_ignores_the_speech():
    model = on_and_off(NETWORK, make_batch((9, 6), (2, 3)), ["output/internal_probabilities"])
    assert model.network.param_shapes == Network(attention_network(ENCODER, dim=3), EXTERN_DATA).param_shapes
    assert "internal" not in model.network.notes[0]
    batch, layers = make_batch((9, 6), (2, 3)), ["output/internal_probabilities", "output/probabilities"]
    first = model.forward(batch, layers)
    second = model.forward(batch | {"data": make_batch((4, 5), (1, 1), seed=1)["data"]}, layers)
    assert [np.allclose(first[name].values, second[name].values) for name in layers] == [True, False]


@pytest.mark.slow
def test_search_adds_the_language_model_and_subtracts_the_internal_one():
    net = attention_search_network(NETWORK, beam_size=4, lm=LM, lm_scale=0.6, internal_lm_scale=0.25)
    net["output"]["unit"]["output"]["length_normalization"] = False
    batch = make_batch((7, 5), (1, 1))
    searcher = on_and_off(net, batch, ["output"], search=True)
    forced, lm = make_model(NETWORK), make_model(lstm_lm_network(LM))
    searcher.set_params({LM_PREFIX + name: value for name, value in lm.get_params().items()})
    found = hypotheses(searcher.search(batch, ["output"])["output"], 0)
    for labels, score in found.items():
        labels = (*labels, 0)[:4]  # the encoder has four frames, and the search as many steps
        feed = alone(batch, 0) | {"classes": padded([labels])}
        results = forced.forward(feed, ["output/probabilities", "output/internal_probabilities"]) | lm.forward(
            feed, ["output"]
        )
        sums = [np.log(result.values[0, range(len(labels)), labels]).sum() for result in results.values()]
        assert score == pytest.approx(np.dot(sums, [1, -0.25, 0.6]), abs=1e-3)
    assert len(found) == 4


@pytest.mark.slow
def test_the_shipped_tagger_is_the_same_with_the_optimisation_on_and_off():
    model = on_and_off(tagger.NETWORK, make_batch(), ["output"])
    assert_close(model.forward(make_batch(), ["output"])["output"].values[1].sum(), 3)
