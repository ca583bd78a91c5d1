"""A call that repeats an earlier one is not checked again, and gives what its own check would."""

from functools import partial

import pytest

from recipe.base.errors import NetworkError
from recipe.models.conformer import ConformerAttention, ConformerTransducer
from recipe.models.language_models import TransformerLm
from recipe.models.networks import search_net, training_net
from recipe.returnn import nn
from recipe.returnn.netdict.losses import Prediction
from recipe.returnn.nn.checker import Checker
from recipe.returnn.nn.repeats import Signature

LM = partial(TransformerLm, dim=16)


@pytest.mark.parametrize("model", [ConformerAttention, ConformerTransducer])
@pytest.mark.parametrize("make_net", [training_net, partial(search_net, beam_size=2, lm=LM)])
def test_every_recalled_output_is_that_of_the_check(model, make_net, monkeypatch):
    recalled, pairs = [], []
    recall, run = Signature.recall, Checker.run

    def facts(output, owns_parameters):
        tensors = {None: output.tensor, **output.parts}
        return {name: (x.type, x.node.loop) for name, x in tensors.items()}, dict(output.state), owns_parameters

    def compared(*arguments):
        checked = run(*arguments)
        if (repeated := recalled.pop()) is not None:
            pairs.append((facts(*repeated), facts(*checked)))
        return checked

    monkeypatch.setattr(Signature, "recall", lambda self: recalled.append(recall(self)))
    monkeypatch.setattr(Checker, "run", compared)
    for _ in range(2):
        make_net(partial(model, num_layers=2, dim=16), nn.FeatureDim("features", 40), nn.FeatureDim("labels", 9))
    assert len(pairs) > 100
    assert [pair for pair in pairs if pair[0] != pair[1]] == []


def test_dims_of_one_name_and_size_are_still_told_apart():
    def add(is_same_dim):
        first, second = nn.FeatureDim("units", 4), nn.FeatureDim("units", 4)
        with nn.Net():
            x = nn.get_extern_data("x", [nn.batch_dim, first])
            y = nn.get_extern_data("y", [nn.batch_dim, first if is_same_dim else second])
            assert (x + y).dims == (nn.batch_dim, first)

    add(is_same_dim=True)
    add(is_same_dim=True)
    with pytest.raises(NetworkError, match="units"):
        add(is_same_dim=False)


def test_a_repeated_call_with_a_reserved_name_is_refused_at_once():
    with nn.Net():
        x = nn.get_extern_data("x", [nn.batch_dim, nn.FeatureDim("units", 4)])
        nn.make_layer({"class": "copy", "from": x}, name="first")
        with pytest.raises(NetworkError, match="reserved"):
            nn.make_layer({"class": "copy", "from": x}, name="prev:second")


def test_a_repeated_copy_of_a_softmax_still_shows_its_logits():
    with nn.Net():
        x = nn.get_extern_data("x", [nn.batch_dim, units := nn.FeatureDim("units", 4)])
        copies = [nn.make_layer({"class": "copy", "from": each}) for each in (x, nn.softmax(x, axis=units))]
        assert [Prediction.logits_of(each._recorded().output.tensor) is None for each in copies] == [True, False]
