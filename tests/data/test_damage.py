"""Whatever is damaged in an HDF5 file that we write, reading gives the right values or an error that names it."""

import h5py
import numpy as np
import pytest

from recipe.base.errors import DataError
from recipe.returnn.checkpoints.checkpoint import read_checkpoint
from recipe.returnn.data.hdf import HDFDataset, join_hdf
from tests.data.damage import KINDS, REFUSED, RIGHT, bytes_to_flip, flipped, outcomes, read_dataset, zeroed

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture(params=KINDS)
def written(request, tmp_path):
    write, read = KINDS[request.param]
    write(tmp_path / "file")
    return tmp_path / "file", read


@pytest.mark.slow
def test_flipped_bits(written):
    path, read = written
    content, random = path.read_bytes(), np.random.default_rng(0)
    positions = [*random.choice(bytes_to_flip(content), 150), *random.integers(len(content), size=30)]
    found = outcomes(path, read, flipped, [(position, int(random.integers(8))) for position in positions])
    assert set(found) == {RIGHT, REFUSED}


def test_zeroed_blocks(written):
    path, read = written
    starts = np.unique(bytes_to_flip(path.read_bytes()) // 512) * 512
    assert {REFUSED} <= set(outcomes(path, read, zeroed, [(start,) for start in starts])) <= {RIGHT, REFUSED}


def test_cuts(written):
    path, read = written
    sizes = np.linspace(0, path.stat().st_size - 1, 30, dtype=int)
    assert set(outcomes(path, read, lambda content, size: content[:size], [(size,) for size in sizes])) == {REFUSED}


def test_joining_does_not_give_damaged_values_a_new_checksum(tmp_path):
    KINDS["labels"][0](part := tmp_path / "part")
    with h5py.File(part, "r+") as file:
        file["inputs"][0] = 2
    with pytest.raises(DataError, match="part: is damaged: sequence 'größe/0'"):
        join_hdf(tmp_path / "whole", [part])
    with h5py.File(part, "r+") as file:
        del file["seqChecksums"]
    join_hdf(tmp_path / "whole", [part])
    assert HDFDataset([tmp_path / "whole"]).read(0, "data").tolist() == [2, 8, 0]


@pytest.mark.parametrize("chunks", [None, (2,)])
def test_a_damaged_heap_of_strings_in_a_file_without_checksums_does_not_hang(tmp_path, chunks):
    with h5py.File(path := tmp_path / "file", "w") as file:
        file["inputs"], file["seqLengths"] = [1, 2, 3], [[1, 0]] * 3
        file.create_dataset("seqTags", data=["utt0", "utt1", "utt2"], dtype=h5py.string_dtype(), chunks=chunks)
    heap = path.read_bytes().index(b"GCOL")
    sizes = [(heap + start + byte, bit) for start in (8, 24, 48, 72, 96) for byte in (0, 1, 7) for bit in (2, 4, 7)]
    assert set(outcomes(path, read_dataset, flipped, sizes)) == {REFUSED}


def test_a_damaged_version_in_a_checkpoint_without_checksums_is_no_newer_format(tmp_path):
    with h5py.File(tmp_path / "file", "w") as file:
        file.attrs.update(format="boulder-checkpoint", version=3)
        file["state"] = [0]
    with pytest.raises(DataError, match="version number is damaged"):
        read_checkpoint(tmp_path / "file")


def test_files_hold_no_times_so_the_same_content_gives_the_same_bytes(written):
    with h5py.File(written[0]) as file:
        names = ["."]
        file.visit(names.append)
        assert {h5py.h5g.get_objinfo(file.id, name.encode()).mtime for name in names} == {0}
