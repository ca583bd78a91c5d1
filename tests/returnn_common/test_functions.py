"""What the recordings can't show: randomness, training, errors, and names that the library has dropped since."""

import numpy as np
import pytest
from returnn_common import nn
from returnn_common.asr.specaugment import random_mask_v2, specaugment_v2

from recipe.returnn import NetworkError
from recipe.returnn import nn as own
from recipe.returnn.backend import Model
from tests.returnn_common.cases import holder
from tests.returnn_common.helpers import FEATURES, HIDDEN, LABELS, STEPS, TIME, compiled, inputs, results
from tests.support.networks import assert_close, make_batch

BATCH = make_batch(lengths=(7, 4), label_lengths=(3, 2))


@pytest.mark.slow
def test_masks_have_their_number_and_size_and_specaugment_waits_for_training():
    (x, _), batch = inputs(), make_batch(lengths=[40] * 29 + [3], label_lengths=[1] * 30)
    sizes = {"mask_axis": TIME, "broadcast_axis": FEATURES, "mask_value": 9.0}
    tensors = {
        "single": random_mask_v2(x, min_num=2, max_num=3, max_dims=1, **sizes),
        "long": random_mask_v2(x, min_num=1, max_num=1, max_dims=4, **sizes),
        "trained": specaugment_v2(x, spatial_dim=TIME, max_consecutive_feature_dims=1),
    }
    for name, tensor in tensors.items():
        nn.copy(tensor, name=name).mark_as_output()
    model = compiled()
    found = model.forward(batch, list(tensors), train=True)
    assert set((found["single"].values == 9).all(-1).sum(1)) == {2, 3}
    assert set((found["long"].values == 9).all(-1).sum(1)) == {1, 2, 3, 4}
    assert 0.1 < (found["trained"].values[:29] == 0).mean() < 0.8
    assert_close(model.forward(batch, ["trained"])["trained"].values, batch["data"][0])


def test_a_learned_table_has_a_row_for_each_distance_at_every_length():
    inputs()
    table = nn.LearnedRelativePositionalEncoding(HIDDEN, clipping=4)
    table(TIME)[0].mark_as_default_output()
    model = compiled(table)
    found, rows = model.forward(BATCH, ["output"])["output"], model.get_params()["pos_emb/param"]
    assert_close(found.values[0], rows[np.clip(np.arange(-6, 7), -4, 4) + 4])
    assert_close(found.values[1, : found.lengths[1]], rows[1:8])


def test_the_last_state_of_a_loop_and_declared_dims():
    (x, _), other = inputs(), nn.FeatureDim("other", 3)
    loop = nn.Loop(axis=TIME)
    loop.state.total = nn.ones([FEATURES])
    with loop:
        loop.state.total = loop.state.total + loop.unstack(x)
    twos = nn.constant(2.0, shape=[other])
    with pytest.raises(NetworkError, match="does not match"):
        loop.state.total * twos
    other.declare_same_as(FEATURES)
    assert_close(results(BATCH, y=loop.state.total * twos)["y"].values, 2 * (BATCH["data"][0].sum(1) + 1))
    with pytest.raises(NetworkError, match="cannot be the same"):
        other.declare_same_as(HIDDEN)


@pytest.mark.slow
def test_a_transformer_searches_with_the_parameters_that_it_trains():
    sizes = {"num_heads": 1, "num_encoder_layers": 1, "num_decoder_layers": 1, "target_eos_symbol": -1}
    model = nn.Transformer(model_dim=FEATURES, target_dim=LABELS, **sizes)
    x, _ = inputs()
    search = nn.SearchFunc(beam_size=1, max_seq_len=nn.length(TIME) // 2)
    nn.decide(model(x, source_spatial_axis=TIME, target=search)[2]).mark_as_default_output()
    best = compiled(model, search=True).forward(BATCH, ["output"])["output"]
    assert list(best.lengths) == [3, 2]
    x, labels = inputs()
    logits = model(x, source_spatial_axis=TIME, target=labels, target_spatial_axis=STEPS)[1]
    forced = results(BATCH | {"classes": (best.values, best.lengths)}, model, logits=logits)["logits"]
    assert_close(forced.values.argmax(-1), best.values)


def test_the_transducer_loss_is_the_engines_and_a_norm_factor_counts():
    (x, labels), model = inputs(), holder(nn, am=nn.Linear(FEATURES, LABELS + 1), lm=nn.Embedding(LABELS, LABELS + 1))
    before, contexts = nn.prev_target_seq(labels, spatial_dim=STEPS, bos_idx=0, out_one_longer=True)
    log_probs = nn.log_softmax(nn.combine_bc(model.am(x), "+", model.lm(before)), axis=LABELS + 1)
    dims = {"input_spatial_dim": TIME, "labels_spatial_dim": STEPS, "prev_labels_spatial_dim": contexts}
    loss = nn.transducer_time_sync_full_sum_neg_log_prob(log_probs, labels=labels, **dims)
    loss.mark_as_loss("library", custom_inv_norm_factor=nn.length(STEPS), use_normalized_loss=True)
    own.Tensor.mark_as_loss(log_probs, "engine", loss="transducer", target=labels, output_in_log_space=True)
    losses, _ = compiled(model).losses_and_gradients(BATCH)
    assert_close(losses["library"], losses["engine"])


def test_starting_values_follow_the_initialisers():
    wide, tall = nn.FeatureDim("wide", 200), nn.FeatureDim("tall", 50)
    starts = [nn.init.Glorot(), nn.init.He(), nn.init.VarianceScaling(0.5, "fan_out"), None]
    inputs()
    model = nn.ParameterList(nn.Parameter([wide, tall]) for _ in starts)
    for parameter, start in zip(model, starts, strict=True):
        parameter.initial = start
    sum(model).mark_as_default_output()
    weights = Model(compiled(model).network).get_params()
    expected = [(2 / 250) ** 0.5, (2 / 200) ** 0.5 / 0.8796, (0.5 / 50) ** 0.5, 0]
    np.testing.assert_allclose([weights[f"{index}/param"].std() for index in range(4)], expected, rtol=0.03)


def test_what_is_unsupported_is_refused_by_name():
    x, _ = inputs()
    with pytest.raises(AttributeError, match=r"returnn_common.nn.fast_baum_welch is not a part"):
        nn.fast_baum_welch(x)
    with pytest.raises(NetworkError, match=r"(?s)'clip_max_axis' of scaled_gradient.*test_functions.py"):
        nn.scaled_gradient(x, scale=2.0, clip_max_axis=FEATURES)
    with pytest.raises(TypeError, match="unroll"):
        nn.Loop(unroll=True)
    nn.Linear(FEATURES, HIDDEN)(x).mark_as_default_output()
    with pytest.raises(NetworkError, match="no attribute of the model leads to it"):
        compiled()
    with own.Net(), pytest.raises(NetworkError, match=r"within Boulder's own nn.Net"):
        nn.zeros([HIDDEN])
