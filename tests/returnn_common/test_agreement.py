"""The stand-in against what the real library computed. `record.py` says how to record a case."""

import json
from pathlib import Path

import numpy as np
import pytest
from returnn_common import nn

from recipe.returnn import Network
from recipe.returnn.backend import Model
from tests.returnn_common import cases

RECORDED = json.loads(Path(__file__).with_name("recorded.json").read_text())


def padded_batch():
    batch = {}
    for key in ("data", "labels"):
        rows = [sequence[key] for sequence in cases.sequences()]
        values = np.zeros((len(rows), *rows[0].shape), rows[0].dtype)
        for target, row in zip(values, rows, strict=True):
            target[: len(row)] = row
        batch[key] = values, np.array([len(row) for row in rows])
    return batch


@pytest.mark.parametrize("name", cases.CASES)
def test_parameters_and_results_are_the_real_librarys(name):
    config = cases.build(nn, name)
    model = Model(Network(config["network"], config["extern_data"], behavior_version=config["behavior_version"]))
    shapes = model.network.param_shapes
    model.set_params({key: cases.parameter_value(key, shape) for key, shape in shapes.items()})
    result = model.forward(padded_batch(), ["output"])["output"]
    assert {key: list(shape) for key, shape in shapes.items()} == RECORDED[name]["parameters"]
    for row, expected in enumerate(RECORDED[name]["results"]):
        values = result.values[row] if result.lengths is None else result.values[row, : result.lengths[row]]
        np.testing.assert_allclose(values, expected, atol=1e-4, rtol=1e-4)
