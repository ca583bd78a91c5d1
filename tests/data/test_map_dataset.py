from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from recipe.base.errors import ConfigError, DataError
from recipe.returnn.data.batching import InputFormat, collate
from recipe.returnn.data.hdf import HDFWriter
from recipe.returnn.data.map_dataset import MapDataset
from recipe.returnn.data.options import parse_dataset
from tests.support.manual import examples

FORMATS = {"data": InputFormat(shape=(2,), dtype="float32"), "classes": InputFormat(shape=(), dtype="int32")}
calls = Counter()


class Ramps(MapDataset):
    def __init__(self, count: int, start: float = 0.0, name: str = "ramp", folder: Path | None = None):
        self.count, self.start, self.name, self.folder = count, start, name, folder
        calls.clear()

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        calls[index] += 1
        frames = np.arange(1 + index * 5 % 7)
        return {"data": np.column_stack([frames + self.start, frames * index]), "classes": frames % 3}

    def tag(self, index):
        return f"{self.name}-{index}"

    def close(self):
        calls["close"] += 1


def ramps(**methods):
    return {"class": type("Mine", (Ramps,), methods), "count": 9}


def test_a_sequence_is_got_once_for_all_keys_while_other_threads_read():
    with parse_dataset(ramps()).open_chunks(FORMATS) as dataset, ThreadPoolExecutor(1) as other:
        dataset.read(1, "data")
        other.submit(dataset.read, 2, "data").result()
        dataset.read(1, "classes")
        assert calls[1] == calls[2] == 1


def epochs(options):
    parsed = parse_dataset(options)
    with parsed.open_chunks(FORMATS) as dataset:
        orders = [dataset.epoch_order(parsed.ordering(), epoch=epoch) for epoch in (1, 2, 3)]
        return [([dataset.tags[index] for index in order], collate(dataset, order, FORMATS)) for order in orders]


@pytest.mark.parametrize(
    "options",
    [{}, {"seq_ordering": "laplace:2", "partition_epoch": 2}, {"seq_ordering": "random", "chunking": "3:2"}],
    ids=["plain", "ordered", "chunked"],
)
def test_it_gives_the_batches_of_the_same_data_in_hdf_files_also_inside_a_meta_dataset(tmp_path, options):
    source, own = Ramps(9), {"class": Ramps, "count": 9}
    with HDFWriter(tmp_path / "data", 2) as data, HDFWriter(tmp_path / "classes", 3, sparse=True) as classes:
        for index in range(9):
            data.add(source.tag(index), source[index]["data"])
            classes.add(source.tag(8 - index), source[8 - index]["classes"])
    files = {key: {"class": "HDFDataset", "files": [tmp_path / key]} for key in FORMATS}
    joined = {"class": "MetaDataset", "datasets": files, "data_map": {key: (key, "data") for key in FORMATS}}
    expected = epochs(joined | options)
    np.testing.assert_equal(epochs(own | options), expected)
    np.testing.assert_equal(epochs(joined | options | {"datasets": files | {"data": own}}), expected)


@pytest.mark.parametrize("knows_lengths", [False, True])
def test_a_sequence_is_read_once_for_its_lengths_and_once_for_its_batch(knows_lengths):
    methods = {"length": lambda self, index, key: 1 + index * 5 % 7} if knows_lengths else {}
    with parse_dataset(ramps(**methods)).open() as dataset:
        assert [stream.lengths[:].tolist() for stream in dataset.streams.values()] == [[1, 6, 4, 2, 7, 5, 3, 1, 6]] * 2
        collate(dataset, range(9), FORMATS)
    assert {calls[index] for index in range(1, 9)} == {1 if knows_lengths else 2} and calls["close"] == 1


def test_text_single_numbers_and_silence():
    @dataclass
    class Sentences(MapDataset):
        texts: list[str]

        def __post_init__(self):
            self.vocabularies = {"classes": {"labels": ["no", "yes"]}}

        def __len__(self):
            return len(self.texts)

        def __getitem__(self, index):
            return {"classes": self.texts[index], "speaker": index}

    formats = {"classes": FORMATS["classes"], "speaker": InputFormat(shape=(), dtype="int32", has_time=False)}
    with parse_dataset({"class": Sentences, "texts": ("yes no", "")}).open() as dataset:
        expected = {"classes": ([[1, 0], [0, 0]], [2, 0]), "speaker": ([0, 1], None)}
        np.testing.assert_equal(collate(dataset, [0, 1], formats), expected)
        assert (dataset.tags, dataset.streams["classes"].vocabulary.decode([1])) == (["seq-0", "seq-1"], "yes")


def test_augmentation_follows_from_seed_epoch_and_tag_and_leaves_the_data_alone():
    stored = {"data": np.zeros((1, 2)), "classes": [0]}

    def augment(self, sequence, random):
        sequence["data"] += random.random()
        return sequence

    with parse_dataset(ramps(augment=augment, __getitem__=lambda self, index: stored)).open() as dataset:
        draws = [(1, (0, 1)), (2, (0, 1)), (1, (0, 2)), (1, (5, 1)), (1, (0, 1))]
        values = [dataset.read_augmented(index, "data", draw)[0, 0] for index, draw in draws]
        assert len(set(values)) == 4 and values[0] == values[-1] and not dataset.read(1, "data").any()


def test_options_reach_the_class_as_its_annotations_say():
    parsed = parse_dataset({"class": Ramps, "count": 1e1, "name": "x", "folder": "a/b", "partition_epoch": 2})
    assert parsed.arguments == {"count": 10, "name": "x", "folder": Path("a/b")} and not list(parsed.hints())
    passing_on = ramps(__init__=lambda self, *args, **options: Ramps.__init__(self, **options))
    assert parse_dataset(passing_on | {"start": 1, "chunking": 2}).arguments == {"count": 9, "start": 1}


@pytest.mark.parametrize(
    "options, message",
    [
        ({"class": Ramps}, r"\(Ramps\): the option 'count' is missing"),
        ({"class": Ramps, "count": "9"}, "count must be a whole number, not '9'"),
        (ramps() | {"stat": 1}, "'stat' is not supported. Did you mean 'start'"),
        (ramps() | {"seq_order": "random"}, "Did you mean 'seq_ordering'"),
        (ramps() | {"partition_epoch": -1}, "partition_epoch must be"),
        (ramps(__init__=lambda self, count, chunking=0: None), "'chunking' is an option of every dataset"),
        ({"class": dict}, "must be a subclass of recipe.returnn.extend.MapDataset"),
        ({"class": type("Half", (MapDataset,), {"__len__": len})}, r"\(Half\): the class must define __getitem__"),
    ],
)
def test_bad_options_show_when_the_config_loads(options, message):
    with pytest.raises(ConfigError, match=f"^train .*{message}"):
        parse_dataset(options, "train")


def at_four(value):
    return {"__getitem__": lambda self, index: value() if index == 4 else Ramps.__getitem__(self, index)}


@pytest.mark.parametrize(
    "methods, message",
    [
        (at_four(lambda: np.load("nowhere.npy")), r"'ramp-4': FileNotFoundError: .*nowhere.npy'\n.*test_map_dataset"),
        (at_four(lambda: np.zeros(3)), "'ramp-4': a sequence must be a dict"),
        (at_four(lambda: {"data": [1]}), r"'ramp-4': it has the data keys \['data'\], but the first"),
        (at_four(lambda: {"data": None, "classes": []}), "'ramp-4': 'data' must hold numbers, not None"),
        (at_four(lambda: {"data": [1], "classes": "a"}), "'ramp-4': 'classes' is text"),
        ({"length": lambda self, index, key: 1}, "'ramp-1': 'data' has 6 frames, but 1 by `length`"),
        ({"length": lambda self, index, key: 0.5}, "'ramp-0': `length` must return"),
        ({"tag": lambda self, index: index}, "sequence 0: `tag` must return a string"),
        ({"augment": lambda self, sequence, random: None}, "'ramp-0': a sequence must be a dict"),
        ({"vocabularies": {"class": {"labels": ["a"]}}}, "no data key 'class'.*Did you mean 'classes'"),
        ({"__len__": lambda self: 0}, "it has no sequences"),
        ({"__init__": lambda self, count: 1 / 0}, "ZeroDivisionError"),
    ],
)
def test_errors_name_the_class_and_the_sequence(methods, message):
    with pytest.raises(DataError, match=f"^Mine.*{message}"):
        epochs(ramps(**methods))


def test_the_example_in_the_manual(in_tmp_path):
    Path("train").mkdir()
    np.save("train/a.npy", np.ones((3, 2)))
    Path("train/a.txt").write_text("yes no\n")
    Path("words.txt").write_text("no\nyes\n")
    names = {}
    exec(next(example for example in examples("datasets.md") if "MapDataset" in example), names)
    expected = ["seq-0"], {"data": (np.ones((1, 3, 2)), [3]), "classes": ([[1, 0]], [2])}
    np.testing.assert_equal(epochs(names["train"])[0], expected)
