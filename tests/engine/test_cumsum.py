"""`cumsum` starts from its `initial_output`, wherever it stands."""

import numpy as np
import pytest

from recipe.returnn import Dim, Network
from recipe.returnn.backend import Model
from tests.support.networks import layer

TIME = Dim(None, "time")
INPUTS = {"data": {"dim": 1, "same_dim_tags_as": {"t": TIME}}}


def total(source, **options):
    return layer("cumsum", source, **{"initial_output": 10, **options})


def loop(**unit):
    return layer("rec", "data", unit=unit)


_MASKED = loop(
    level=layer("squeeze", "data:source", axis="F"),
    large=layer("compare", "level", kind="greater", value=1.5),
    output=layer("masked_computation", "data:source", mask="large", unit=total("data")),
)
CASES = {
    "outside a loop": (total("data"), [11, 14, 15, 17]),
    "from a layer": (total("data", initial_output="peak"), [4, 7, 8, 10]),
    "in a loop": (loop(output=total("data:source")), [11, 14, 15, 17]),
    "in a loop, from a layer": (loop(output=total("data:source", initial_output="base:peak")), [4, 7, 8, 10]),
    "in a loop, along its dim": (loop(output=total("data:source", axis=TIME)), [11, 14, 15, 17]),
    "read with prev:": (loop(sum=total("data:source"), output=layer("copy", "prev:sum")), [10, 11, 14, 15]),
    "under a mask": (_MASKED, [10, 13, 13, 15]),
}


@pytest.mark.parametrize("name", CASES)
def test_the_sum_starts_from_the_initial_output(name):
    output, expected = CASES[name]
    model = Model(Network({"peak": layer("reduce", "data", mode="max", axis="T"), "output": output}, INPUTS))
    batch = {"data": (np.array([[[1.0], [3], [1], [2]]]), [4])}
    assert model.forward(batch, ["output"])["output"].values.ravel().tolist() == expected
