"""Ranking epochs, the `learning_rates` file, and damage to the small files that a run writes."""

import math
import random

import numpy as np
import pytest

from recipe.base.errors import DataError
from recipe.returnn.checkpoints.history import (
    EpochData,
    best_epochs,
    criterion,
    position_file,
    read_history,
    save_position,
    saved_position,
    training_warnings,
    write_history,
)
from recipe.returnn.run.config.optimization import LearningRateOptions
from recipe.returnn.run.config.options import Cleanup
from recipe.returnn.run.search.journal import Journal, write_output
from recipe.returnn.run.train.events import Events, read_events
from recipe.returnn.run.train.optimization.schedule import epoch_learning_rate
from recipe.returnn.run.train.retention import epochs_to_keep

# The plain sum is lowest in epoch 2, each loss alone in epoch 1 or 4, and 5 * aux + ctc in epoch 3.
LOSSES = {1: (0.1, 4.0), 2: (1.0, 1.0), 3: (0.3, 2.0), 4: (2.0, 0.9)}
SCALED = {"dev_score_aux": 5.0, "dev_score_ctc": 1.0}


def two_losses(objective):
    return {
        epoch: EpochData(1.0, {"dev_score_aux": a, "dev_score_ctc": c, "dev_score_aux:exp": -c}, objective=objective)
        for epoch, (a, c) in LOSSES.items()
    }


@pytest.mark.parametrize(
    ("objective", "name", "best", "rate"),
    [
        ({}, "dev_score_aux + dev_score_ctc", 2, 1.0),
        (SCALED, "5 * dev_score_aux + dev_score_ctc", 3, 0.5),
        ({"dev_score_aux": 1.0}, "dev_score_aux", 1, 0.5),
    ],
)
def test_the_best_epoch_the_cleanup_and_newbob_go_by_the_objective(objective, name, best, rate):
    history = two_losses(objective)
    assert (criterion(history).name, best_epochs(history)[0]) == (name, best)
    assert best in epochs_to_keep(Cleanup(keep_last_n=1, keep_best_n=1, keep=[]), history, history)
    assert best in epochs_to_keep(Cleanup(keep_last_n=1, keep_best_n=0, keep=[]), history, history, ["lowest-1"])
    newbob = LearningRateOptions(learning_rate=1.0, learning_rate_control="newbob")
    assert epoch_learning_rate(newbob, history, 3) == rate


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        (["train_score_a", "train_score_b", "eval_score_a"], "train_score_a + train_score_b"),
        (["dev_other_error", "dev_other_score", "train_score"], "dev_other_score"),
        (["dev_clean_score", "dev_score", "devtrain_score"], "dev_score"),
        (["dev_error"], "dev_error"),
    ],
)
def test_the_dev_set_ranks_the_epochs_where_there_is_one(keys, name):
    assert criterion({1: EpochData(1.0, dict.fromkeys(keys, 1.0))}).name == name


def test_an_epoch_with_fewer_losses_is_not_the_best_for_that():
    assert best_epochs({0: EpochData(1.0, {"dev_score": 0.01})} | two_losses({})) == [2, 3, 4, 1]


def test_only_a_large_share_of_skipped_sequences_is_a_warning():
    history = {
        1: EpochData(1.0, skipped={"train": {"no_alignment": 0.4, "length": 0.01}}),
        2: EpochData(1.0, skipped={"train": {"no_alignment": 0.3}, "dev": {"no_alignment": 0.049}}),
    }
    (warning,) = training_warnings(history)
    assert warning.startswith("In epoch 1, 40 % of the train sequences had no alignment")


def bit_flips(path):
    """Flips one bit in each byte of a file in turn."""
    content, chance = path.read_bytes(), random.Random(0)
    for index, byte in enumerate(content):
        path.write_bytes(content[:index] + bytes([byte ^ 1 << chance.randrange(8)]) + content[index + 1 :])
        yield


def assert_right_or_named(path, read):
    expected, refusals = read(), 0
    for _ in bit_flips(path):
        try:
            assert read() == expected
        except DataError as error:
            assert str(path) in str(error)
            refusals += 1
    assert refusals


def test_a_damaged_learning_rates_file(tmp_path):
    history = two_losses(SCALED) | {5: EpochData(0.5, {"dev_score": math.inf}, 0.25, {}, {"train": {"length": 0.5}})}
    write_history(path := tmp_path / "learning_rates", history)
    assert read_history(path) == history
    assert_right_or_named(path, lambda: read_history(path))


def test_a_damaged_position_file(tmp_path):
    position_file(model := tmp_path / "epoch").write_text("2.5\n")  # as the first release wrote it
    assert saved_position(model) == 2.5
    save_position(model, 6.53125)
    assert_right_or_named(position_file(model), lambda: saved_position(model))


@pytest.mark.parametrize("damaged", [0, 1])
def test_a_damaged_journal_gives_no_wrong_output_and_no_wrong_resumption(tmp_path, damaged):
    paths = [tmp_path / "first", tmp_path / "second"]
    Journal(paths[0], 12).add(np.arange(2), 6, ["stale\n"] * 2)
    for path, indices in zip(paths, np.split(np.arange(12), 2), strict=True):
        Journal(path, 12).add(indices, 7, [f"wörd {index}\n" for index in indices])

    def joined():
        assert set(Journal(paths[damaged], 12).keys) <= {-1, 6, 7}
        write_output(tmp_path / "out", "txt", paths)
        return (tmp_path / "out").read_text(encoding="utf-8")

    assert joined() == "".join(f"wörd {index}\n" for index in range(12))
    assert_right_or_named(paths[damaged], joined)


def test_a_journal_of_the_first_release_still_counts(tmp_path):
    (tmp_path / "journal").write_text('2\n[1, 7, "b\\n"]\n')
    assert list(Journal(tmp_path / "journal", 2).keys) == [-1, 7]


@pytest.mark.slow
def test_damaged_events(tmp_path, caplog):
    events = Events(tmp_path, epoch=0, step=0)
    events.add("epoch", 1, {"dev_score": 0.5})
    events.close()
    (path,) = tmp_path.iterdir()
    assert_right_or_named(path, lambda: list(read_events(path)))
    Events(tmp_path, epoch=1, step=1).close()
    assert f"{path}: is damaged" in caplog.text
