import math
import re
import resource
import zlib

import h5py
import numpy as np
import pytest

from recipe.base.errors import BoulderError, DataError
from recipe.returnn.checkpoints.checkpoint import (
    Checkpoint,
    NewerFormatError,
    average_checkpoints,
    existing_checkpoints,
    read_checkpoint,
    write_checkpoint,
)
from recipe.returnn.checkpoints.history import EpochData, best_epochs, read_history, write_history

WEIGHTS = np.arange(1000, 1006, dtype=np.float32)
CHECKPOINT = Checkpoint(
    params={"a/W": WEIGHTS, "a/W/größe": np.array(3), "a%2FW": np.zeros((0, 2), np.float32)},
    optimizer={"m/a/W": -WEIGHTS},
    epoch=7,
    step=70,
    history={7: EpochData(0.1 + 0.2, {"dev_score": math.inf})},
    network_hash="abc",
)


@pytest.fixture
def path(tmp_path):
    write_checkpoint(tmp_path / "epoch.007.h5", CHECKPOINT)
    return tmp_path / "epoch.007.h5"


def test_round_trip(path):
    np.testing.assert_equal(vars(read_checkpoint(path.with_suffix(""))), vars(CHECKPOINT))


def test_a_file_from_before_checkpoints_within_epochs_opens(path):
    state = b'{"epoch": 7, "history": {}, "network_hash": "abc", "step": 70}'
    with h5py.File(path, "r+") as file:
        del file["state"]
        file.create_dataset("state", data=np.frombuffer(state, np.uint8)).attrs["crc32"] = zlib.crc32(state)
    assert read_checkpoint(path).position == "after epoch 7"


def test_only_whole_checkpoints_of_this_model_are_found(path):
    for name in ("epoch.1000.h5", ".epoch.008.h5.partial", "epoch.best.h5", "epoch2.001.h5"):
        path.with_name(name).touch()
    assert existing_checkpoints(path.parent / "epoch") == {7: path, 1000: path.with_name("epoch.1000.h5")}


@pytest.mark.parametrize(
    "damage", [lambda content: content[:-100], lambda content: content.replace(WEIGHTS.tobytes(), bytes(24))]
)
def test_damage_is_found_and_the_file_named(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DataError, match=re.escape(str(path))):
        read_checkpoint(path)


def test_a_newer_format_is_not_taken_for_damage(path):
    with h5py.File(path, "r+") as file:
        file.attrs["version"] = 2
    with pytest.raises(NewerFormatError):
        read_checkpoint(path)


def test_a_write_that_finds_no_room_keeps_the_old_file(path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, limits[1]))
    try:
        with pytest.raises(DataError, match=r"epoch\.007\.h5: can't be written"):
            write_checkpoint(path, Checkpoint(params={"W": np.ones(2**16)}))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(path.parent.iterdir()) == [path] and read_checkpoint(path).epoch == 7


def test_average(path, tmp_path):
    other = CHECKPOINT.params | {"a/W": WEIGHTS + 1, "a/W/größe": np.array(4)}
    write_checkpoint(tmp_path / "other", Checkpoint(params=other))
    average = average_checkpoints([path, tmp_path / "other"])
    np.testing.assert_array_equal(average.params["a/W"], WEIGHTS + 0.5, strict=True)
    assert (average.params["a/W/größe"], average.optimizer, average.epoch) == (4, {}, 0)
    write_checkpoint(tmp_path / "other", Checkpoint(params=other | {"a/W": WEIGHTS[:1]}))
    with pytest.raises(DataError, match="differ in 'a/W'"):
        average_checkpoints([path, tmp_path / "other"])


def test_the_learning_rates_file(tmp_path):
    write_history(tmp_path / "rates", CHECKPOINT.history)
    expected = "{\n7: EpochData(learningRate=0.30000000000000004, error={'dev_score': inf}),\n}\n"
    assert (tmp_path / "rates").read_text() == f"{expected}# crc32: {zlib.crc32(expected.encode()):08x}\n"
    assert read_history(tmp_path / "rates") == CHECKPOINT.history


def test_best_epochs_of_a_file_from_returnn(tmp_path):
    (tmp_path / "rates").write_text("""{
        1: EpochData(learningRate=0.1, error={'dev_score_output': 2.0, 'dev_score_ctc': 1.0, ':meta:device': 'cpu'}),
        2: EpochData(learningRate=0.1, error={'dev_score_output': float('nan')}),
        3: EpochData(learningRate=np.float64(0.1), error={'dev_score_output': 1.0, 'dev_score_ctc': 2.0}),
        4: EpochData(learningRate=0.1, error={}),
    }""")
    history = read_history(tmp_path / "rates")
    assert (best_epochs(history), best_epochs(history, "dev_score")) == ([1, 3], [3, 1])  # The sums are equal.
    assert best_epochs(history, "dev_score_ctc") == [1, 3]
    assert best_epochs(history, among=[1, 2]) == [1]
    with pytest.raises(BoulderError, match="The scores are dev_score_ctc, dev_score_output"):
        best_epochs(history, "dev_error")
