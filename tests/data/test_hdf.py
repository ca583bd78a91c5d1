import os
import pickle
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

from recipe.base.errors import BoulderError, DataError
from recipe.returnn.data.hdf import HDFDataset, HDFWriter
from recipe.returnn.data.options import parse_dataset
from recipe.returnn.data.ordering import Ordering


def write(path, sequences, dim=9, sparse=True):
    with HDFWriter(path, dim, sparse) as writer:
        for tag, values in sequences.items():
            writer.add(tag, values)
    return {"class": "HDFDataset", "files": [path]}


def content(dataset, key="data"):
    return [(tag, dataset.read(index, key).tolist()) for index, tag in enumerate(dataset.tags)]


@pytest.mark.parametrize("name, keys", [("simple", ["data"]), ("with_targets", ["data", "classes"])])
def test_reads_what_returnn_wrote(shared, name, keys):
    expected = np.load(shared / "conformance/hdf/expected.npz")
    with HDFDataset([shared / f"conformance/hdf/{name}.hdf"]) as dataset:
        assert dataset.tags == expected[f"{name}/tags"].tolist()
        assert list(dataset.streams) == keys
        for key in keys:
            for index in range(len(dataset)):
                np.testing.assert_array_equal(dataset.read(index, key), expected[f"{name}/{key}/{index}"], strict=True)


def test_threads_read_features_at_once_across_scattered_chunks(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    sequences = [random.random((frames, 80), np.float32) for frames in random.integers(1, 900, 40)]
    with HDFWriter(tmp_path / "features", 80) as writer:
        for number, values in enumerate(sequences):  # The chunks of the second key come between those of the first.
            writer.add(str(number), values, {"other": -values})
    together, waited, preadv = threading.Barrier(4, timeout=10), set(), os.preadv

    def meeting_preadv(*arguments):
        if threading.get_ident() not in waited:
            waited.add(threading.get_ident())
            together.wait()
        return preadv(*arguments)

    monkeypatch.setattr(os, "preadv", meeting_preadv)
    with HDFDataset([tmp_path / "features"]) as dataset, ThreadPoolExecutor(4) as threads:
        np.testing.assert_equal(list(threads.map(lambda index: dataset.read(index, "data"), range(40))), sequences)
    assert len(waited) == 4


def test_features_that_were_compressed_afterwards_are_still_read(tmp_path):
    write(tmp_path / "a", {"one": [1, 2], "two": [3]})
    with h5py.File(tmp_path / "a", "r+") as file:
        file.create_dataset("inputs", data=file.pop("inputs")[()], compression="gzip")
    with HDFDataset([tmp_path / "a"]) as dataset:
        assert content(dataset) == [("one", [1, 2]), ("two", [3])]


def test_round_trip_with_empty_sequences_and_files(tmp_path):
    write(tmp_path / "a", {"größe 1": [1, 2], "empty": []})
    write(tmp_path / "b", {})
    write(tmp_path / "c", {"last": [8]})
    with HDFDataset([tmp_path / name for name in "abc"]) as dataset:
        assert content(dataset) == [("größe 1", [1, 2]), ("empty", []), ("last", [8])]


@pytest.mark.slow
def test_more_files_than_may_be_open(tmp_path):
    files = [write(tmp_path / str(n), {str(n): [n]}, dim=70)["files"][0] for n in range(70)]
    before = len(h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE))
    with HDFDataset(files) as dataset:
        assert content(dataset) == content(dataset) == [(str(n), [n]) for n in range(70)]
        assert len(h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE)) - before == 64


@pytest.mark.parametrize(
    "tag, values, message",
    [("a", [1], "repeated"), ("b", [9], "0 to 8"), ("b", [0.5], "whole numbers"), ("b", [[1]], "shape")],
)
def test_a_failed_write_leaves_the_old_file(tmp_path, tag, values, message):
    write(tmp_path / "file", {"old": [1]})
    with pytest.raises(DataError, match=message), HDFWriter(tmp_path / "file", 9, True) as writer:
        writer.add("a", [2])
        writer.add(tag, values)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
    assert HDFDataset([tmp_path / "file"]).tags == ["old"]


@pytest.mark.parametrize("damage", ["missing", "truncated", "text", "lengths", "no tags", "absurd count"])
def test_a_corrupt_file_is_named(tmp_path, damage):
    path = tmp_path / "broken.hdf"
    write(path, {"a": [1, 2], "b": [3]})
    if damage == "missing":
        path.unlink()
    elif damage in ("truncated", "text"):
        path.write_bytes(path.read_bytes()[:3000] if damage == "truncated" else b"hello")
    else:
        with h5py.File(path, "r+") as file:
            if damage == "lengths":
                file["seqLengths"][0, 0] = 7
            else:
                del file["seqTags"]
            if damage == "absurd count":
                del file["seqLengths"]
                file.create_dataset("seqTags", (2**40,), "S8", chunks=True)
                file.create_dataset("seqLengths", (2**40, 2), "i4", chunks=True)
    with pytest.raises(DataError, match=re.escape(str(path))):
        HDFDataset([path])


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_sequences_across_buffers_and_chunks(tmp_path, compression):
    random = np.random.default_rng(0)
    sequences = {
        str(number): random.random((length, 300), np.float32) for number, length in enumerate([3, 700, 0, 90, 5])
    }
    write(tmp_path / "file", sequences, dim=300, sparse=False)
    with h5py.File(tmp_path / "file", "r+") as file:
        file.create_dataset("inputs", data=file.pop("inputs")[()], chunks=(64, 100), compression=compression)
    with HDFDataset([tmp_path / "file"]) as dataset:
        for tag in reversed(sequences):
            np.testing.assert_array_equal(dataset.read(int(tag), "data"), sequences[tag], strict=True)


@pytest.mark.parametrize(
    "names, text", [(["ja", "nö"], "nö ja"), (["a", "b"], "ba"), (["dummy"], None), (["a", "a"], None), ([], None)]
)
def test_label_names_are_the_vocabulary(tmp_path, names, text):
    write(tmp_path / "file", {"a": [1, 0]})
    with h5py.File(tmp_path / "file", "r+") as file:
        del file["labels"]
        file["labels"] = file["targets/labels/classes"] = np.array([name.encode() for name in names], "S8")
        file["targets/data/classes"], file["seqLengths"][0, 1] = [1, 0], 2
    with HDFDataset([tmp_path / "file"]) as dataset:
        vocabularies = [stream.vocabulary for stream in dataset.streams.values()]
    assert [vocabulary and vocabulary.decode([1, 0]) for vocabulary in vocabularies] == [text, text]


def test_files_of_different_dims_are_refused(tmp_path):
    write(tmp_path / "a", {"a": np.ones((2, 3))}, dim=3, sparse=False)
    write(tmp_path / "b", {"b": np.ones((2, 4))}, dim=4, sparse=False)
    with pytest.raises(DataError, match=r"\(4,\).*\(3,\)"):
        HDFDataset([tmp_path / "a", tmp_path / "b"])


def meta(features, labels, **options):
    return {
        "class": "MetaDataset",
        "datasets": {"features": features, "labels": labels},
        "data_map": {"data": ("features", "data"), "classes": ("labels", "data")},
        "seq_order_control_dataset": "features",
        **options,
    }


def test_meta_dataset_joins_by_tag(tmp_path):
    features = write(tmp_path / "f", {"a": [1], "b": [2, 2]})
    labels = write(tmp_path / "l", {"extra": [0], "b": [4], "a": [3, 3, 3]})
    with parse_dataset(meta(features, labels)).open() as dataset:
        assert content(dataset, "classes") == [("a", [3, 3, 3]), ("b", [4])]
        assert dataset.streams["classes"].lengths.tolist() == [3, 1]
        assert dataset.sort_lengths.tolist() == [1, 2]
    with pytest.raises(DataError, match=r"'labels' lacks 1 of the 3 sequences, such as 'extra'"):
        parse_dataset(meta(labels, features)).open()


def test_meta_dataset_joins_parts_that_name_their_sequences_differently(tmp_path):
    parts = write(tmp_path / "f", {"a": [1], "b": [2]}), write(tmp_path / "l", {"line-0": [3], "line-1": [4]})
    lists = {"features": ["b", "a"], "labels": ["line-0", "line-1"]}
    (tmp_path / "lists.pkl").write_bytes(pickle.dumps(lists))
    for name, tags in lists.items():
        (tmp_path / name).write_text("\n".join(tags))
    files = {name: tmp_path / name for name in lists}
    for given in (tmp_path / "lists.pkl", files):
        with parse_dataset(meta(*parts, seq_list_file=given)).open() as dataset:
            assert (content(dataset), content(dataset, "classes")) == (
                [("b", [2]), ("a", [1])],
                [("b", [3]), ("a", [4])],
            )
    files["labels"].write_text("line-0")
    with pytest.raises(DataError, match="labels: each dataset needs the same number of tags"):
        parse_dataset(meta(*parts, seq_list_file=files)).open()


def test_nested_partitions_apply_once(tmp_path):
    """Pitfall: a dataset and its part both partitioned, and most of the data was never seen."""
    part = write(tmp_path / "f", {str(n): [1] for n in range(10)}) | {"partition_epoch": 3}
    options = parse_dataset(meta(part, part, partition_epoch=3, seq_ordering="random"))
    with options.open() as dataset:
        epochs = [options.ordering().indices(dataset.sort_lengths, epoch=epoch) for epoch in (1, 2, 3)]
    assert sorted(np.concatenate(epochs)) == list(range(10))
    assert parse_dataset(meta(part, part)).ordering() == Ordering(partition_epoch=3)
    with pytest.raises(BoulderError, match="Set it once"):
        parse_dataset(meta(part, part, partition_epoch=2))


def test_filter_and_unique_tags(tmp_path):
    options = write(tmp_path / "f", {"a": [1], "b": [2], "c": [3]})
    (tmp_path / "list").write_bytes(b"\xef\xbb\xbfc\r\n\r\na\r\n")
    options |= {"files": options["files"] * 2, "seq_list_filter_file": tmp_path / "list", "unique_seq_tags": True}
    with parse_dataset(options).open() as dataset:
        assert content(dataset) == [("a", [1]), ("c", [3])]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"class": "HdfDataset"}, "Did you mean 'HDFDataset'"),
        ({"class": "HDFDataset"}, "'files' is missing"),
        ({"class": "HDFDataset", "files": "a.hdf"}, "files must be a list"),
        ({"class": "HDFDataset", "files": ["a"], "partition_epochs": 2}, "Did you mean 'partition_epoch'"),
        ({"class": "HDFDataset", "files": ["a"], "seq_ordering": "laplace:0"}, "seq_ordering must be"),
        ({"class": "LmDataset", "corpus_file": "a", "phone_info": {}}, "'phone_info' is not supported"),
        (meta({"class": "HDFDataset", "files": ["a"]}, {"class": "HDFDataset"}), r"datasets\['labels'\]: .*'files'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(BoulderError, match=f"^train: .*{message}"):
        parse_dataset(options, "train")


def test_later_files_may_have_more_keys_and_old_ones_one_length_for_all(tmp_path):
    write(tmp_path / "new", {"a": [1]})
    with h5py.File(tmp_path / "old", "w") as file:
        file["inputs"], file["targets/data/classes"] = [1, 2, 3], [4, 5, 6]
        file["seqTags"], file["seqLengths"] = [b"b", b"c"], [2, 1]
    assert content(HDFDataset([tmp_path / "old"]), "classes") == [("b", [4, 5]), ("c", [6])]
    assert content(HDFDataset([tmp_path / "new", tmp_path / "old"])) == [("a", [1]), ("b", [1, 2]), ("c", [3])]
    with pytest.raises(DataError, match="new: its data keys"):
        HDFDataset([tmp_path / "old", tmp_path / "new"])
