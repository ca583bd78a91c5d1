"""The compiled shapes and the padding of an epoch of config/librispeech.py.

.venv/bin/python -m benchmarks.gpu.buckets

The lengths are drawn from the quantiles of train-clean-100 at three speeds, which icefall publishes in
egs/librispeech/ASR/local/display_manifest_statistics.py. There are 3 to 5 labels a second.
"""

import numpy as np

from config.librispeech import TRAINING
from recipe.returnn.data.buckets import Buckets, capacity_for

UTTERANCES = 85_617
PERCENTS = 0, 0.1, 0.5, 1, 5, 10, 25, 50, 75, 90, 95, 99, 99.5, 99.9, 100
SECONDS = 1.3, 1.9, 2.2, 2.5, 4.2, 6.4, 11.4, 13.8, 15.3, 16.7, 17.3, 18.1, 18.4, 18.8, 27.2


def main() -> None:
    random = np.random.default_rng(0)
    seconds = np.interp(random.uniform(0, 100, UTTERANCES), PERCENTS, SECONDS)
    lengths = {"data": np.int32(100 * seconds), "classes": np.int32(seconds * random.uniform(3, 5, UTTERANCES))}
    order, frames = random.permutation(UTTERANCES), {"data": TRAINING.batch_size}
    buckets = Buckets(lengths["data"], lengths, order, count=TRAINING.buckets, frames=frames)
    capacities = [
        capacity_for({key: (len(batch), int(each[batch].max())) for key, each in lengths.items()}, buckets.buckets)
        for batch in buckets.gathered(order)
    ]
    print(f"{len(capacities)} batches in {len({tuple(each.values()) for each in capacities})} shapes")
    for key, each in lengths.items():
        print(f"{key}: {1 - each.sum() / sum(np.prod(capacity[key]) for capacity in capacities):.1%} is padding")


if __name__ == "__main__":
    main()
