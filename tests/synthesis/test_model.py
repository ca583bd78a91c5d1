"""`ConvSynthesizer` and its two nets, with random parameters."""

import math
from functools import partial

import numpy as np
import pytest

from recipe.base.errors import BoulderError
from recipe.models.synthesis import MAX_DURATION, ConvSynthesizer, synthesis_net, synthesizer_training_net
from recipe.returnn import nn
from tests.support.networks import alone, make_model

MODEL = partial(ConvSynthesizer, dim=6, encoder_layers=1, decoder_layers=1)
DIMS = nn.FeatureDim("phonemes", 4), nn.FeatureDim("speakers", 2), nn.FeatureDim("features", 3)
TEXT = {
    "phonemes": (np.array([[0, 1, 2, 0, 3, 0], [0, 2, 0, 3, 3, 3]]), np.array([6, 3])),
    "speaker": (np.array([[0], [1]]), np.array([1, 1])),
}


def model_of(make_net):
    net = make_net(MODEL, *DIMS)
    return make_model(net.net_dict, net.extern_data)


def test_both_nets_have_the_same_parameters():
    training, synthesis = (make(MODEL, *DIMS).network() for make in (synthesizer_training_net, synthesis_net))
    assert training.param_shapes == synthesis.param_shapes
    assert set(synthesis.required_inputs(["output"])) == {"phonemes", "speaker"}


@pytest.mark.slow
def test_synthesis_upsamples_by_rounded_durations_and_only_pauses_may_vanish():
    model = model_of(synthesis_net)
    cases = {0.1: [3, 1], 1e9: [6 * MAX_DURATION, 3 * MAX_DURATION], 2.4: [12, 6], 2.6: [18, 9]}
    for frames, lengths in cases.items():
        constant = {"weight": np.zeros((32, 1)), "bias": [math.log(frames + 1) - 2]}
        model.set_params(model.get_params() | {f"duration_predictor.output.{key}": x for key, x in constant.items()})
        result = model.forward(TEXT, ["output"])["output"]
        assert result.lengths.tolist() == lengths
    assert model.forward(alone(TEXT, 1), ["output"])["output"].values[0] == pytest.approx(
        result.values[1, :9], abs=1e-3
    )


@pytest.mark.slow
def test_training_ignores_loudness_and_refuses_durations_that_miss_the_frames():
    model, random, frames = model_of(synthesizer_training_net), np.random.RandomState(0), np.array([9, 4])
    mel, durations = random.uniform(0, 20, (2, 9, 3)), np.array([[2, 1, 3, 0, 2, 1], [1, 3, 0, 7, 7, 7]])
    batch = TEXT | {"pitch": (random.uniform(3, 7, (2, 9, 1)), frames), "durations": (durations, np.array([6, 3]))}
    losses = ["duration", "pitch", "mel"]
    quiet, loud = (model.forward(batch | {"data": (mel + gain, frames)}, losses) for gain in (0, 5))
    assert loud["mel"].values[0] == pytest.approx(quiet["mel"].values[0], abs=1e-3)
    assert [loud[name].lengths.tolist() for name in losses] == [[6, 3], [9, 4], [9, 4]]
    with pytest.raises(BoulderError, match="time"):
        model.forward(batch | {"data": (mel, frames), "durations": (durations + 1, np.array([6, 3]))}, losses)
