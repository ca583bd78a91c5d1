"""Damaging a file one bit at a time."""

import random

from recipe.base.errors import DataError


def assert_flips_are_caught(path, read, count=300):
    """Flips a seeded bit in each of `count` bytes from all over the file, one at a time.

    Each time, `read()` must return what it did for the intact file, or raise an error that names the file.
    """
    intact, expected, generator = path.read_bytes(), read(), random.Random(0)
    for position in generator.sample(range(len(intact)), min(count, len(intact))):
        damaged = bytearray(intact)
        damaged[position] ^= 1 << generator.randrange(8)
        path.write_bytes(damaged)
        try:
            assert read() == expected, f"a flip in byte {position} of {path.name} went unnoticed"
        except DataError as error:
            assert path.name in str(error)
    path.write_bytes(intact)
