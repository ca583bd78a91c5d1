import threading

import numpy as np
import pytest

from recipe.base.errors import ConfigError, DataError
from recipe.returnn.data.batching import InputFormat, collate, plan_batches, prefetched, within_lengths
from recipe.returnn.data.ordering import Ordering
from tests.data.in_memory import InMemory

LENGTHS = np.random.default_rng(0).integers(0, 50, 101)


@pytest.mark.parametrize(
    "method",
    [
        "default",
        "reverse",
        "sorted",
        "sorted_reverse",
        "random",
        "laplace:.10",
        "sort_bin_shuffle_x2:7",
        "sorted_runs:8",
    ],
)
def test_the_parts_of_a_pass_hold_every_sequence_once(method):
    ordering = Ordering(seq_ordering=method, partition_epoch=3)
    parts = [ordering.indices(LENGTHS, epoch=epoch, seed=5) for epoch in (4, 5, 6)]
    assert [len(part) for part in parts] == [34, 34, 33]
    assert sorted(np.concatenate(parts)) == list(range(101))


@pytest.mark.parametrize(
    "method, expected",
    [
        ("default", [0, 1, 2, 3]),
        ("reverse", [3, 2, 1, 0]),
        ("sorted", [1, 0, 3, 2]),
        ("sorted_reverse", [2, 0, 3, 1]),
    ],
)
def test_fixed_orders(method, expected):
    assert Ordering(seq_ordering=method).indices(np.array([2, 1, 3, 2]), epoch=1).tolist() == expected


def test_a_function_gives_each_epoch_its_method():
    ordering = Ordering(seq_ordering=lambda epoch, **_: ["sorted", "reverse", "shuffled"][epoch - 1])
    assert [ordering.indices(np.array([2, 1, 3]), epoch=epoch).tolist() for epoch in (1, 2)] == [[1, 0, 2], [2, 1, 0]]
    with pytest.raises(ConfigError, match="gives 'shuffled' for epoch 3"):
        ordering.indices(LENGTHS, epoch=3)


@pytest.mark.parametrize("method", ["laplace:4", "laplace:.25"])
def test_laplace_goes_up_and_down(method):
    bins = LENGTHS[Ordering(seq_ordering=method).indices(LENGTHS[:100], epoch=1)].reshape(4, 25).tolist()
    assert bins == [sorted(lengths, reverse=number % 2 == 1) for number, lengths in enumerate(bins)]


def test_sorted_bins_are_shuffled_and_sorted_runs_are_random():
    bins = (
        LENGTHS[Ordering(seq_ordering="sort_bin_shuffle:.10").indices(LENGTHS[:100], epoch=1)].reshape(10, 10).tolist()
    )
    assert bins != sorted(bins) == np.sort(LENGTHS[:100]).reshape(10, 10).tolist()
    runs = Ordering(seq_ordering="sorted_runs:25").indices(LENGTHS[:100], epoch=1).reshape(4, 25)
    shuffled = Ordering(seq_ordering="random").indices(LENGTHS[:100], epoch=1).reshape(4, 25)
    assert LENGTHS[runs].tolist() == np.sort(LENGTHS[shuffled]).tolist()


def test_random_order_depends_on_seed_and_epoch_alone():
    def order(epoch, seed, **options):
        return tuple(Ordering(seq_ordering="random", **options).indices(LENGTHS, epoch=epoch, seed=seed))

    assert order(1, 0) == tuple(np.random.RandomState(1).permutation(101))  # As in RETURNN.
    assert len({order(epoch, seed) for epoch in (1, 2) for seed in (0, 1)}) == 4
    assert order(1, 0, fixed_random_seed=3) == order(2, 1, fixed_random_seed=3)


@pytest.mark.parametrize("budget, max_seqs", [(30, None), (100, 3), (400, 20)])
def test_batches_are_full_but_within_the_budget(budget, max_seqs):
    dataset = InMemory(data=[[0] * n for n in LENGTHS], classes=[[0] * n for n in LENGTHS[::-1]])
    order = np.random.default_rng(1).permutation(101)
    plan = plan_batches(dataset, order, frames={"data": budget, "classes": budget}, max_seqs=max_seqs)

    def fits(batch):
        longest = max(LENGTHS[batch].max(), LENGTHS[::-1][batch].max())
        return longest * len(batch) <= budget and len(batch) <= (max_seqs or 101)

    assert np.concatenate(plan).tolist() == order.tolist()
    assert all(fits(batch) or len(batch) == 1 for batch in plan)
    assert not any(fits([*plan[n], plan[n + 1][0]]) for n in range(len(plan) - 1))


def test_length_limits():
    dataset = InMemory(data=[[0] * n for n in (1, 2, 3, 4)])
    assert within_lengths(dataset, np.arange(4), shortest={"data": 2}, longest={"data": 3}).tolist() == [1, 2]


def test_collate_pads_and_serves_inputs_without_time():
    dataset = InMemory(data=[[[1.0]], [[2.0], [3.0]]], speaker=[[4], [5]])
    formats = {
        "data": InputFormat(shape=(1,), dtype="float32"),
        "speaker": InputFormat(shape=(), dtype="int32", has_time=False, num_labels=6),
    }
    batch = collate(dataset, [1, 0], formats)
    assert [array.tolist() for array in batch["data"]] == [[[[2], [3]], [[1], [0]]], [2, 1]]
    assert batch["speaker"][0].tolist() == [5, 4] and batch["speaker"][1] is None


@pytest.mark.parametrize(
    "values, message", [([3], "label 3"), ([-1], "label -1"), ([0.5], "fractions"), ([[1, 1]], r"shape \[1, 2\]")]
)
def test_values_that_do_not_fit_name_their_sequence(values, message):
    with pytest.raises(DataError, match=f"'seq-1'.*{message}"):
        collate(InMemory(data=[[0], values]), [0, 1], {"data": InputFormat(shape=(), dtype="int32", num_labels=3)})


def test_a_few_items_are_prepared_at_once_and_come_in_order():
    together = threading.Barrier(4, timeout=10)
    assert list(prefetched(lambda n: (together.wait(), -n)[1], range(8))) == [(n, -n) for n in range(8)]


def test_the_next_items_are_prepared_while_this_one_is_used():
    prepared = [threading.Event() for _ in range(6)]
    items = prefetched(lambda n: prepared[n].set() or 1 / (2 - n), range(6))
    assert next(items) == (0, 0.5)
    assert prepared[4].wait(10) and not prepared[5].is_set()
    assert next(items) == (1, 1.0)
    with pytest.raises(ZeroDivisionError):
        next(items)
