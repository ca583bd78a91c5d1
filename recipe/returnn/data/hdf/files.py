"""Creating and reading HDF5 files so that damage gives an error, and neither wrong values nor an endless loop."""

import io
import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import h5py
import numpy as np
import xxhash

from recipe.base.errors import DataError
from recipe.base.files import FilePath, atomic_path, reason

CHECKSUMS = "seqChecksums"
_STRINGS_AT_ONCE = 2**12
_MAX_COMPRESSION = 1100  # Deflate reaches 1032.
_HEAP_SIGNATURE = b"GCOL\1\0\0\0"
_HEAP_HEADER = struct.Struct("<H6xQ")  # The heap's header and that of each object in it end with a size.


@contextmanager
def create_hdf(path: FilePath) -> Iterator[h5py.File]:
    """A new HDF5 file with checksummed metadata, which appears under `path` only once it is whole."""
    creation, access = h5py.h5p.create(h5py.h5p.FILE_CREATE), h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    creation.set_obj_track_times(False)  # The same content gives the same bytes.
    # From the format of HDF5 1.10 on, all metadata has checksums, the indices of chunks included.
    access.set_libver_bounds(h5py.h5f.LIBVER_V110, h5py.h5f.LIBVER_V110)
    with atomic_path(path) as partial, partial.open("w+b") as raw:
        # Through a Python file, a full disk is a plain OSError, and HDF5 needs no locks from the file system.
        access.set_fileobj_driver(h5py.h5fd.fileobj_driver, raw)
        with h5py.File(h5py.h5f.create(bytes(partial), fcpl=creation, fapl=access)) as file:
            yield file


def create_group(file: h5py.File, name: str) -> h5py.Group:
    """Like `file.create_group`, without the time of creation."""
    creation = h5py.h5p.create(h5py.h5p.GROUP_CREATE)
    creation.set_obj_track_times(False)
    return h5py.Group(h5py.h5g.create(file.id, name.encode(), gcpl=creation))


def open_hdf(path: FilePath) -> h5py.File:
    """Opens a file for reading, without the lock that many shared file systems refuse."""
    return h5py.File(path, "r", locking=False)


@contextmanager
def reading_hdf(path: FilePath, what: str) -> Iterator[None]:
    """Turns whatever h5py raises on a missing, damaged or foreign file into an error that names it."""
    try:
        yield
    except (OSError, LookupError, ValueError, TypeError, ArithmeticError, RuntimeError, AttributeError) as error:
        raise DataError(f"{path}: can't be read as {what}: {reason(error)}") from None


def has_checksummed_metadata(file: h5py.File) -> bool:
    superblock_version, *_ = file.id.get_create_plist().get_version()
    return bool(superblock_version >= 2)


def sequence_checksum(values: np.ndarray) -> int:
    """XXH3, because CRC-32 would take longer than reading the values from the page cache."""
    return xxhash.xxh3_64_intdigest(np.ascontiguousarray(values).data)


def check_size(array: h5py.Dataset) -> None:
    """Refuses an array that would exhaust the memory. HDF5 fills in what was never written, so any shape is legal."""
    if not array.is_virtual and array.nbytes > _MAX_COMPRESSION * array.file.id.get_filesize():
        raise ValueError(f"{array.name} has the shape {array.shape}, which is more than the file can hold")


def read_strings(array: h5py.Dataset) -> Iterator[bytes]:
    """The strings of an array, of fixed or variable length, each up to its first NUL as in RETURNN."""
    check_size(array)
    with ExitStack() as stack:
        if array.dtype.kind == "O" and not array.is_virtual:  # Virtual arrays can't be read through a Python file.
            raw = stack.enter_context(_HeapCheckingFile(array.file.filename))
            array = stack.enter_context(h5py.File(raw, "r"))[array.name]
        for start in range(0, len(array), _STRINGS_AT_ONCE):
            for string in array[start : start + _STRINGS_AT_ONCE].tolist():
                yield string.partition(b"\0")[0]


class _HeapCheckingFile(io.FileIO):
    """Checks each "global heap" of variable-length strings as HDF5 is about to read it.

    These heaps have no checksum, and if a size in one is damaged, HDF5 can loop for ever. We write none in datasets,
    but RETURNN and Boulder's first release do.
    """

    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        header = os.pread(self.fileno(), _HEAP_HEADER.size, start)
        if header.startswith(_HEAP_SIGNATURE):
            size = int.from_bytes(header[len(_HEAP_SIGNATURE) :], "little")
            if start + size > os.fstat(self.fileno()).st_size or not _is_whole(os.pread(self.fileno(), size, start)):
                raise OSError("its heap of strings is damaged")
        return super().readinto(buffer)


def _is_whole(heap: bytes) -> bool:
    """Whether the objects follow one another up to the heap's end. Object 0 is the free space, header included."""
    position = _HEAP_HEADER.size
    while position + _HEAP_HEADER.size <= len(heap):
        number, size = _HEAP_HEADER.unpack_from(heap, position)
        if number == 0:
            return bool(position + size == len(heap))
        position += _HEAP_HEADER.size + size + -size % 8
    return position <= len(heap)
