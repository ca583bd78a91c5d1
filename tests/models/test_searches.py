"""Each search, with a beam that holds everything, gives the scores that the training networks give."""

from functools import cache, partial

import numpy as np
import pytest
import tensorflow as tf

from recipe.models.conformer import ConformerAttention, ConformerCtc, ConformerTransducer
from recipe.models.language_models import END, LstmLm, TransformerLm
from recipe.models.networks import LM_NAME, language_model_net, search_net, training_net
from recipe.returnn import NetworkError, nn
from recipe.returnn.backend import Model
from tests.support.alignments import hypotheses
from tests.support.networks import assert_close, make_batch, make_model
from tests.support.searches import search_as_on_gpu

FEATURES, LABELS = nn.FeatureDim("features", 3), nn.FeatureDim("labels", 3)
ENCODER = {"num_layers": 1, "dim": 8, "num_heads": 2, "kernel_size": 3, "conv_layers": 1, "strides": [2]}
MODELS = {
    "ctc": partial(ConformerCtc, **ENCODER),
    "attention": partial(ConformerAttention, label_smoothing=0.0, **ENCODER),
    "transducer": partial(ConformerTransducer, **ENCODER),
}
LMS = {"lstm": partial(LstmLm, num_layers=2, dim=4), "transformer": partial(TransformerLm, num_layers=1, dim=8)}
SCALES = {"ctc_scale": 0.25, "lm_scale": 0.7, "label_bonus": 0.4}
WEIGHTS = {"ctc": {"ctc": 1}, "attention": {"attention": 0.75, "ctc": 0.25}, "transducer": {"transducer": 1}}


@cache
def trained(name):
    """The parameters of a training network, and its losses for one sequence."""
    net = training_net(MODELS[name], FEATURES, LABELS) if name in MODELS else language_model_net(LMS[name], LABELS)
    model = make_model(net.net_dict, net.extern_data)
    keys = model.network.required_inputs()
    evaluate = tf.function(
        lambda feed: model.evaluate(feed, train=False, step=tf.constant(0, tf.int64)).losses,
        input_signature=[model.signature(keys)],
        autograph=False,
    )
    return model.get_params(), lambda batch: evaluate(model.feed(batch, keys))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "lm", "as_on_gpu"),
    [
        ("ctc", None, False),
        ("ctc", "transformer", False),
        ("attention", "lstm", False),
        ("attention", "lstm", True),
        ("transducer", None, False),
        ("transducer", "lstm", False),
        ("transducer", "lstm", True),
    ],
)
def test_scores_are_the_weighted_losses(name, lm, as_on_gpu, monkeypatch):
    if as_on_gpu:
        search_as_on_gpu(monkeypatch)
    net = search_net(MODELS[name], FEATURES, LABELS, beam_size=40, lm=LMS.get(lm))
    net_dict = net.net_dict
    for scale in net_dict.keys() & SCALES.keys():
        net_dict[scale]["value"] = SCALES[scale]
    model = make_model(net_dict, net.extern_data, search=True)
    params = trained(name)[0] | ({f"{LM_NAME}.{key}": x for key, x in trained(lm)[0].items()} if lm else {})
    model.set_params({key: params[key] for key in model.network.params})

    speech, lengths = make_batch((6, 3, 0), (0, 0, 0), junk=np.nan)["data"]
    result = model.search({"data": (speech, lengths)}, ["output"])["output"]
    for row, at_least in enumerate((9, 5, 1)):
        found = {labels: score for labels, score in hypotheses(result, row).items() if END not in labels}
        assert len(found) >= at_least
        for labels, score in found.items():
            batch = {"data": (speech[None, row, : lengths[row]], lengths[row, None])}
            batch["classes"] = np.array([labels], int), [len(labels)]
            losses = trained(name)[1](batch)
            expected = -sum(weight * losses[loss] for loss, weight in WEIGHTS[name].items())
            if lm:
                lm_loss = trained(lm)[1]({"data": batch["classes"]})["ce"]
                expected += SCALES["label_bonus"] * len(labels) - SCALES["lm_scale"] * lm_loss
            assert_close(score, float(expected))


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_every_parameter_is_trained(name):
    model = Model(training_net(MODELS[name], FEATURES, LABELS).network())
    speech = make_batch((12, 7, 0), (0, 0, 0))["data"]
    batch = {"data": speech, "classes": ([[1, 2], [2, 0], [0, 0]], [2, 1, 0])}
    # A block's last weights start at zero, so gradients reach the rest of it from the second step on.
    _, gradients = model.losses_and_gradients(batch)
    model.set_params({key: x - 0.01 * gradients.get(key, 0) for key, x in model.get_params().items()})
    _, gradients = model.losses_and_gradients(batch)
    assert [key for key, x in gradients.items() if not (x.any() and np.isfinite(x).all())] == []


def test_a_ctc_weight_that_leaves_nothing_for_the_decoder_is_refused():
    with pytest.raises(NetworkError, match="ctc_weight must be from 0 to below 1"):
        MODELS["attention"](FEATURES, LABELS, ctc_weight=1)
