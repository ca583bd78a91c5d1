import numpy as np
import pytest

from recipe.base.errors import ConfigError, DataError
from recipe.returnn.data.batching import InputFormat, collate, plan_batches
from recipe.returnn.data.chunking import cut
from recipe.returnn.data.options import parse_dataset
from recipe.returnn.data.ordering import Ordering
from tests.data.in_memory import InMemory


def chunks_of(lengths, chunking, min_size=None, context_window=None):
    """The frames of each key count from 1, so that 0 is padding."""
    dataset = InMemory(**{key: [np.arange(1, n + 1) for n in values] for key, values in lengths.items()})
    return cut(dataset, lengths, chunking=chunking, min_size=min_size, context_window=context_window)


def values(chunks, key="data"):
    read = [chunks.read(index, key).tolist() for index in range(len(chunks))]
    assert chunks.streams[key].lengths[:].tolist() == list(map(len, read))
    return read


@pytest.mark.parametrize(
    "chunking, min_size, context_window, expected",
    [
        ("3:2", None, None, [[1, 2, 3], [3, 4, 5], [5]]),
        ("3:2", 1, None, [[1, 2, 3], [3, 4, 5]]),
        ("3", 9, None, [[1, 2, 3]]),
        ((2, 3), None, None, [[1, 2], [4, 5]]),
        (3, None, 4, [[0, 1, 2, 3, 4, 5], [3, 4, 5, 0, 0]]),
        ("0", None, ({"data": 2}, {}), [[0, 0, 1, 2, 3, 4, 5]]),
        *((off, None, 1, [[1, 2, 3, 4, 5]]) for off in ("0", "", 0, None)),
    ],
)
def test_cuts(chunking, min_size, context_window, expected):
    assert values(chunks_of({"data": [5]}, chunking, min_size, context_window)) == expected


def test_sizes_by_key_and_a_label_for_the_whole_sequence():
    sizes = {"data": 4, "classes": 2}, {"data": 2, "classes": 1}
    chunks = chunks_of({"data": [5, 0, 2], "classes": [3, 0, 1], "speaker": [1, 1, 1]}, sizes)
    assert chunks.tags == ["seq-0", "seq-0", "seq-0", "seq-2"]
    assert values(chunks) == [[1, 2, 3, 4], [3, 4, 5], [5], [1, 2]]
    assert values(chunks, "classes") == [[1, 2], [2, 3], [3], [1]]
    assert values(chunks, "speaker") == [[1]] * 4


@pytest.mark.parametrize("seed", range(10))
def test_a_pass_has_every_chunk_once_and_keeps_sequences_together(seed):
    random = np.random.default_rng(seed)
    lengths, (size, step, least) = random.integers(0, 40, 30), random.integers(1, 9, 3).tolist()
    chunks = chunks_of({"data": lengths}, (size, step), least)
    ordering = Ordering(seq_ordering="laplace:3", partition_epoch=2)
    for epoch in (3, 4):
        expected = [
            list(range(start + 1, min(start + size, length) + 1))
            for length in lengths[ordering.indices(lengths, epoch=epoch, seed=seed)]
            for start in range(0, length, step)
            if not start or length - start > least
        ]
        plan = plan_batches(chunks, chunks.epoch_order(ordering, epoch=epoch, seed=seed), frames={"data": 20})
        # Backwards, as no batch may depend on those before it.
        batches = [collate(chunks, batch, {"data": InputFormat(shape=(), dtype="int32")}) for batch in plan[::-1]]
        assert all(batch["data"][0].size <= 20 for batch in batches)
        assert [row[:n].tolist() for batch in batches[::-1] for row, n in zip(*batch["data"], strict=True)] == expected


@pytest.mark.parametrize(
    "chunking, context_window, message",
    [
        ("4:2", None, "'seq-1' has 9 frames of 'data' and 3 of 'classes', which steps of 2 and 2 can't cut alike"),
        ({"data": 2, "classes": 1}, None, "'seq-0' has 4 frames of 'data' and 4 of 'classes'"),
        ({"data": 2}, None, "the data key 'classes' needs a size and a step"),
        (None, {"date": 3}, "no data key 'date'. Did you mean 'data'"),
    ],
)
def test_keys_that_cannot_be_cut_alike(chunking, context_window, message):
    with pytest.raises(DataError, match=message):
        chunks_of({"data": [4, 9], "classes": [4, 3]}, chunking, context_window=context_window)


@pytest.mark.parametrize("chunking", ["50;25", "5:4:3", -1, (2.5, 1), {"data": 0}, print, "50:-1", "9" * 30])
def test_bad_chunking(chunking):
    with pytest.raises(ConfigError, match="chunking must be 'SIZE:STEP'"):
        parse_dataset({"class": "HDFDataset", "files": ["a"], "chunking": chunking})
