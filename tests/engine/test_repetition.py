"""Layers whose output has lengths that the network computes."""

import numpy as np
import pytest

from recipe.returnn import Dim, Network, NetworkError
from recipe.returnn.backend import Model
from tests.support.networks import EXTERN_DATA, layer, make_batch

PHONES, FRAMES, KEPT = Dim(None, "phones"), Dim(None, "frames"), Dim(None, "kept")
SYNTHESIS = {
    "data": {"dim": 1, "same_dim_tags_as": {"t": PHONES}},
    "durations": {"shape": (None,), "dtype": "int32", "same_dim_tags_as": {"t": PHONES}},
    "audio": {"dim": 2, "same_dim_tags_as": {"t": FRAMES}},
}
BATCH = {
    "data": (np.float32([[[5], [7], [1]], [[2], [8], [99]]]), [3, 2]),
    "durations": (np.int32([[1, 0, 3], [2, 1, 9]]), [3, 2]),
}


def test_durations_give_the_frames_their_lengths_and_are_checked_against_any_audio():
    net = {
        "stretched": layer("repeat", "data", repetitions="data:durations", out_dim=FRAMES),
        "output": layer("reduce", "stretched", mode="mean", axis=FRAMES),
    }
    model = Model(Network(net, SYNTHESIS))
    assert model.forward(BATCH, ["output"])["output"].values.tolist() == [[2], [4]]
    with pytest.raises(NetworkError, match=r"layer 'stretched': .* must be the same"):
        model.forward(BATCH | {"audio": (np.zeros((2, 4, 2)), [4, 4])}, ["output"])


def test_top_k_of_a_sequence_with_too_few_elements_is_filled_with_zeros():
    model = Model(Network({"output": layer("top_k", "data", axis="T", k=3)}, SYNTHESIS))
    results = model.forward(BATCH, ["output", "output/indices"])
    assert results["output"].values[:, 0].tolist() == [[7, 5, 1], [8, 2, 0]]
    assert results["output/indices"].values[:, 0].tolist() == [[1, 0, 2], [1, 0, 0]]


def test_the_longest_length_in_the_batch_is_each_sequences_own():
    net = {
        "length": layer("length", "data"),
        "longest": layer("reduce", "length", mode="max", axis="B"),
        "output": layer("range_from_length", "longest"),
    }
    assert Model(Network(net, EXTERN_DATA)).forward(make_batch(), ["output"])["output"].lengths.tolist() == [7, 4, 1, 0]
    with pytest.raises(NetworkError, match="along the batch dim"):
        Network(net | {"longest": net["longest"] | {"mode": "sum"}}, EXTERN_DATA)


def test_a_shift_to_the_left_shortens_each_sequence():
    model = Model(Network({"output": layer("shift_axis", "data", axis="T", amount=-1)}, SYNTHESIS))
    result = model.forward(BATCH, ["output"])["output"]
    assert (result.values[..., 0].tolist(), result.lengths.tolist()) == ([[7, 1], [8, 0]], [2, 1])


def test_a_mask_gives_the_dim_that_it_names_its_lengths():
    unit = layer("copy", "data")
    net = {
        "spoken": layer("compare", "data:durations", kind="greater", value=0),
        "kept": layer(
            "masked_computation", "data", mask="spoken", unit=unit, in_spatial_dim=PHONES, out_spatial_dim=KEPT
        ),
        "output": layer("reduce", "kept", mode="mean", axis=KEPT),
    }
    assert Model(Network(net, SYNTHESIS)).forward(BATCH, ["output"])["output"].values.tolist() == [[3], [5]]
