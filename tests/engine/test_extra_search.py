"""`extra.search:` layers search while the network trains."""

import numpy as np
import pytest

from recipe.returnn import Network
from tests.engine.returnn_cases import decoder
from tests.support.networks import EXTERN_DATA, assert_close, layer, linear, make_batch, make_model

NET = {"x": linear("data", 6), **decoder(length_normalization=False)}
RISK = {"loss": {"class": "edit_distance"}, "loss_kind": "error", "divide_beam_size": False}


def distance(a, b):
    if not len(a) or not len(b):
        return len(a) + len(b)
    return min(distance(a[1:], b) + 1, distance(a, b[1:]) + 1, distance(a[1:], b[1:]) + int(a[0] != b[0]))


@pytest.mark.slow
def test_the_expected_loss_weights_the_errors_of_the_networks_own_search():
    options = RISK | {"subtract_average_loss": False, "norm_scores_stop_gradient": False}
    model = make_model(
        NET
        | {
            "risk": layer("copy", "extra.search:decoder", loss="expected_loss", target="classes", loss_opts=options),
            "score": layer("choice_get_beam_scores", "extra.search:decoder", loss="as_is", loss_scale=0),
        }
    )
    searcher, batch = make_model(NET, search=True, outputs=["decoder"]), make_batch()
    assert model.network.param_shapes == searcher.network.param_shapes
    found, risk = searcher.search(batch, ["decoder"])["decoder"], 0
    for labels, count, hypotheses, lengths, scores in zip(
        *batch["classes"], found.values, found.lengths, found.scores, strict=True
    ):
        errors = [distance(labels[:count], x[:n]) for x, n in zip(hypotheses, lengths, strict=True)]
        risk += np.average(errors, weights=np.exp(scores))
    losses, gradients = model.losses_and_gradients(batch)
    assert_close(losses, {"risk": risk, "score": found.scores.sum()})

    name = "decoder/rec/scores/b"
    start, direction = model.get_params()[name], np.array([1.0, -1, 0.5, 0])

    def risk_at(step):
        model.set_params({name: start + step * direction})
        return model.losses_and_gradients(batch)[0]["risk"]

    assert (risk_at(1e-3) - risk_at(-1e-3)) / 2e-3 == pytest.approx(gradients[name] @ direction, rel=0.02)


def test_an_extra_layer_of_the_net_dict_is_preferred_by_its_like():
    net = NET | {
        "extra.search:decoder": decoder(beam_size=5)["decoder"],
        "extra.search:output": layer("copy", "decoder"),
        "output": layer("copy", "decoder"),
    }
    network = Network(net, EXTERN_DATA)
    assert network.layer_type("extra.search:output").beam.size == 5
    assert network.layer_type("output").beam is None
    assert not any("extra" in name for name in network.param_shapes)
