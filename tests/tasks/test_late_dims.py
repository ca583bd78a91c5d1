"""Networks over a vocabulary whose size is not known when the config loads."""

from functools import partial
from unittest.mock import Mock

import pytest

from recipe.asr.systems import lm_keys
from recipe.base.errors import NetworkError
from recipe.models import language_models
from recipe.returnn import Network, nn
from recipe.returnn.identity.late_dims import with_late_dim
from recipe.returnn.run.config.load import load_config
from recipe.tasks.config import ReturnnConfig
from recipe.workflow import sis_hash_helper, tk

TASK = {"task": "forward", "eval": {"class": "HDFDataset", "files": ["/x.hdf"]}, "output_file": "out.hdf"}


class Bigram(nn.Module):
    def __init__(self, labels, width):
        self.hidden = nn.FeatureDim("hidden", width)
        self.table, self.small = nn.Embedding(labels, labels), nn.Embedding(labels, self.hidden)
        self.out = nn.Linear(labels + self.hidden, 2 * labels + 1)
        self.lstm = nn.LSTM(2 * labels + 1, labels)
        self.labels = labels

    def __call__(self, x, time):
        joined, _ = nn.concat((self.table(x), self.labels), (self.small(x), self.hidden))
        return self.lstm(self.out(joined), spatial_dim=time)[0]


def bigram(labels, width=3):
    with nn.Net(model := Bigram(labels, width)) as net:
        time = nn.SpatialDim("time")
        model(nn.get_extern_data("data", [nn.batch_dim, time], sparse_dim=labels), time).mark_as_default_output()
    return net


def keys(labels, **options):
    return bigram(labels, **options).config


@pytest.fixture
def size(tmp_path):
    return tk.Variable(str(tmp_path / "size"))


def test_square_tables_sums_and_multiples_give_the_network_of_the_real_size(size, tmp_path):
    config = ReturnnConfig(with_late_dim(keys, size, name="labels") | TASK)
    config.check()
    size.set(7)
    config.write(tmp_path / "config")
    assert load_config(tmp_path / "config").network.hash == bigram(nn.FeatureDim("any", 7)).network().hash


def test_a_model_is_built_again_only_if_something_has_changed(size):
    def time_dim(keys):
        return keys["extern_data"]["data"]["dim_tags"][1]

    def identity(keys):
        return sis_hash_helper(ReturnnConfig(keys))

    first, second = (with_late_dim(partial(keys, width=4), size, name="labels") for _ in range(2))
    assert time_dim(first) == time_dim(second) and identity(first) == identity(second)
    first["network"]["output"]["dropout"] = 0.1
    assert identity(first) != identity(second) == identity(with_late_dim(partial(keys, width=4), size, name="labels"))

    widths = [4]

    def build(labels):
        return keys(labels, width=widths[0])

    assert identity(with_late_dim(build, size, name="labels")) == identity(second)
    widths[0] = 5
    assert identity(with_late_dim(build, size, name="labels")) != identity(second)


def test_an_error_that_mentions_the_size_shows_at_once(size):
    def build(labels):
        network = {
            "embedded": {"class": "linear", "from": "data", "out_dim": labels},
            "output": {"class": "reduce", "from": "embedded", "mode": "sum", "axis": nn.SpatialDim("absent")},
        }
        return keys(labels) | {"network": network}

    with pytest.raises(NetworkError, match=r"'output'.*labels\(\?\)"):
        ReturnnConfig(with_late_dim(build, size, name="labels") | TASK).check()


def test_a_shipped_model_is_built_again_once_it_is_patched(size, monkeypatch):
    def built():
        return lm_keys(partial(language_models.LstmLm, dim=4), {"classes": {"dim": size}})

    def halved(self, *arguments, **options):
        original(self, *arguments, **options | {"dim": 2})

    assert built()["extern_data"] == built()["extern_data"]  # A new build would have new dims.
    original, ids = language_models.LstmLm.__init__, [sis_hash_helper(ReturnnConfig(built()))]
    for patch in (
        partial(monkeypatch.setattr, language_models, "END", 1),
        partial(monkeypatch.setitem, original.__kwdefaults__, "num_layers", 3),
        partial(monkeypatch.setattr, language_models.LstmLm, "__init__", halved),
    ):
        patch()
        ids.append(sis_hash_helper(ReturnnConfig(built())))
    assert len(set(ids)) == 4


def test_configs_that_differ_only_in_a_scale_are_checked_with_one_network(monkeypatch):
    def check(value):
        network = {
            "scale": {"class": "constant", "value": value, "dtype": "float32"},
            "output": {"class": "combine", "kind": "mul", "from": ["data", "scale"]},
        }
        ReturnnConfig({**TASK, "network": network, "extern_data": {"data": {"dim": 31}}}).check()

    built = Mock(wraps=Network)
    monkeypatch.setattr("recipe.tasks.config.Network", built)
    check(0.3)
    check(2)
    assert built.call_count == 1
    with pytest.raises(NetworkError, match="not a number"):
        check("0.3")


WIDTH = 3


def first_width(blocks, labels):
    return keys(labels, width=next(iter(blocks.values()))["width"])


def width_by_type(sizes, labels):
    return keys(labels, width=3 if isinstance(sizes, list) else 4)


def first_keyword(labels, **widths):
    return keys(labels, width=next(iter(widths.values())))


def width_by_name(labels):
    return keys(labels, width=globals()["WIDTH"])


def width_by_attribute(labels):
    return keys(labels, width=width_by_attribute.width)


def test_a_model_is_built_again_for_all_that_its_code_can_tell_apart(size, monkeypatch):
    def identity(build):
        return sis_hash_helper(ReturnnConfig(with_late_dim(build, size, name="labels")))

    narrow, wide = {"a": {"class": "conv", "width": 3}}, {"b": {"class": "lstm", "width": 4}}
    assert identity(partial(first_width, narrow | wide)) != identity(partial(first_width, wide | narrow))
    assert identity(partial(width_by_type, [1])) != identity(partial(width_by_type, (1,)))
    assert identity(partial(first_keyword, a=3, b=4)) != identity(partial(first_keyword, b=4, a=3))
    for width in (3, 4):
        monkeypatch.setitem(globals(), "WIDTH", width)
        monkeypatch.setattr(width_by_attribute, "width", width, raising=False)
        assert identity(width_by_name) == identity(width_by_attribute) == identity(partial(keys, width=width))
