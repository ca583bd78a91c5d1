import re

import pytest

from recipe.commands import main
from tests.support import toy

NETWORK = {
    "small": {"class": "linear", "from": "data", "n_out": 4},
    "loop": {
        "class": "rec",
        "from": "small",
        "unit": {"output": {"class": "linear", "from": ["data:source", "prev:output"], "n_out": 900}},
    },
    "output": toy.NETWORK["output"] | {"from": "loop"},
}


@pytest.mark.parametrize("task", ["train", "forward"])
def test_it_shares_out_the_time_by_layer_and_writes_nothing(task, tmp_path, capsys):
    data = toy.write_dataset(tmp_path / "data", toy.utterances(8, 0))
    forward = {"forward_data": data, "output_file": str(tmp_path / "out.hdf"), "allow_random_model_init": True}
    config = toy.write_config(tmp_path, network=NETWORK, train=data, task=task, **forward)
    before = set(tmp_path.iterdir())
    assert main(["run", "--profile", str(config)]) == 0
    rows = re.findall(r"^ *[\d.]+ +([\d.]+)% +(\d+)%  (.*)", capsys.readouterr().out, re.MULTILINE)
    shares = {layer: (float(share), int(in_matmuls)) for share, in_matmuls, layer in rows}
    assert shares.pop("(all)")[0] == 100
    assert sum(share for share, _ in shares.values()) == pytest.approx(100, abs=0.5)
    assert shares["loop/output"][1] > 0
    assert set(tmp_path.iterdir()) == before
