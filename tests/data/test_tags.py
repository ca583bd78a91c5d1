import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from recipe.base.errors import DataError
from recipe.returnn.data import tags
from recipe.returnn.data.hdf import HDFWriter
from recipe.returnn.data.options import parse_dataset
from recipe.returnn.data.tags import PackedStrings, TagIndex, read_tags

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def write(path, names):
    with HDFWriter(path, 2, sparse=True) as writer:
        for name in names:
            writer.add(name, [1])
    return {"class": "HDFDataset", "files": [path]}


@pytest.mark.parametrize("hashed", [hash, len], ids=["plain", "colliding"])
def test_an_index_finds_what_a_list_does(hashed, monkeypatch):
    monkeypatch.setattr(tags, "hash", hashed, raising=False)
    random = np.random.default_rng(0)
    stored, wanted = (["".join(random.choice(list("aßc"), random.integers(5))) for _ in range(60)] for _ in range(2))
    index = TagIndex(PackedStrings(stored))
    assert index.find(wanted).tolist() == [stored.index(tag) if tag in stored else -1 for tag in wanted]
    assert index.repeats().tolist() == [position for position, tag in enumerate(stored) if tag in stored[:position]]


def test_forms_of_a_list_of_tags():
    forms = {"lines": "\ufeffa\r\n\r\n b c\r\n".encode(), "list": b"['a',\n'b c']", "a.pkl": pickle.dumps(["a", "b c"])}
    for name, content in forms.items():
        Path(name).write_bytes(content)
        assert read_tags(name) == ["a", "b c"]


def test_sorting_by_the_lengths_in_a_file():
    options = parse_dataset(write("a.hdf", "abc") | {"seq_order_seq_lens_file": "lengths", "seq_ordering": "sorted"})
    Path("lengths").write_text("{'c': 2, 'a': 2.5, 'b': 1, 'other': 0}")
    with options.open() as dataset:
        assert dataset.epoch_order(options.ordering(), epoch=1).tolist() == [1, 2, 0]
    Path("lengths").write_text("{'c': 2, 'a': 2}")
    with pytest.raises(DataError, match="lengths: has no length for the sequence 'b'"):
        options.open()


def test_a_joined_dataset_holds_no_object_for_each_sequence():
    names = [f"corpus/{number}" for number in range(3000)]
    parts = {"data": write("a.hdf", names), "classes": write("b.hdf", names[::-1])}
    options = parse_dataset(
        {"class": "MetaDataset", "datasets": parts, "data_map": {key: (key, "data") for key in parts}}
    )
    tracemalloc.start()
    try:
        with options.open() as dataset:
            objects = len(tracemalloc.take_snapshot().traces)
    finally:
        tracemalloc.stop()
    assert objects < len(dataset) / 3
