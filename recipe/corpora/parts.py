"""Cutting the work on a large manifest into parts, one for each task of an array."""

import math
import os
from itertools import pairwise

from recipe.returnn.data.files import FilePath, reading

MAX_PARTS = 200  # Slurm's default allows arrays of 1,000.


def manifest_parts(manifest: FilePath, utterances_per_part: int) -> list[range]:
    """Consecutive rows, about equally many in each part. A manifest that doesn't exist yet is one empty part."""
    count = 0
    if os.path.isfile(manifest):
        with reading(manifest), open(manifest, "rb") as file:
            count = max(sum(not line.isspace() for line in file) - 1, 0)
    parts = min(max(math.ceil(count / utterances_per_part), 1), MAX_PARTS)
    return [range(*ends) for ends in pairwise(count * index // parts for index in range(parts + 1))]
