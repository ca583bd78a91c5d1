"""Configs in the style that returnn_common writes."""

import numpy as np
import pytest

from recipe.base.errors import BoulderError
from recipe.returnn.backend import Model
from tests.legacy.small import load

SQUARE = """
from returnn.tensor import Dim, batch_dim, single_step_dim
from returnn.tensor.marked_dim import ImplicitDynSizeDim, ImplicitSparseDim

behavior_version = 16
frames, both = Dim(None, name="frames"), Dim(6, name="both")
half = both.div_left(2)
rows = half.copy(match_priority=1)
extern_data = {"data": {"dims": (batch_dim, frames, both), "dtype": "float32", "version": 1}}
network = {
    "halves": {"class": "slice", "from": "data:data", "axis": both, "slice_end": half.dimension, "out_dim": half},
    "start": {"class": "random", "shape": (rows, half), "distribution": "normal", "static": True},
    "matrix": {"class": "variable", "shape": [rows, half], "param_name": "param", "init_by_layer": "start"},
    "best": {"class": "reduce", "from": "output", "mode": "argmax", "axis": half, "is_output_layer": True,
             "out_shape": {frames, ImplicitDynSizeDim(batch_dim), ImplicitSparseDim(half)}},
    "output": {"class": "dot", "from": ["halves", "matrix"], "reduce": half, "loss": "as_is",
               "out_shape": {batch_dim, frames, half}},
}
"""


def test_a_square_matrix_over_a_divided_dim(tmp_path):
    model = Model(load(tmp_path, SQUARE).network)
    x = np.random.default_rng(0).normal(size=(1, 4, 6)).astype("float32")
    found = model.forward({"data": (x, [4])}, ["output"])["output"].values
    np.testing.assert_allclose(found, x[..., :3] @ model.get_params()["matrix/param"], atol=1e-5)


def test_div_left_leaves_no_remainder(tmp_path):
    with pytest.raises(BoulderError, match="not divisible by 4"):
        load(tmp_path, SQUARE.replace("div_left(2)", "div_left(4)"))
