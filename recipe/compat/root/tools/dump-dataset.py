"""Computes the mean and the standard deviation of each feature, over an epoch of a config's dataset."""

import argparse

import numpy as np

from recipe.base.errors import DataError, near_match
from recipe.base.files import write_text
from recipe.compat.root import config_dataset, run_tool


def main(arguments: argparse.Namespace) -> None:
    options, key = config_dataset(arguments.config, arguments.dataset), arguments.key
    # `squares` is the sum of the squared distances from the mean. Updating both avoids a difference of large sums.
    frames, mean, squares = 0, np.zeros(1), np.zeros(1)
    with options.open() as dataset:
        if key not in dataset.streams:
            raise DataError(f"{arguments.config}: the dataset has no key {key!r}.{near_match(key, dataset.streams)}")
        for index in dataset.epoch_order(options.ordering(), epoch=arguments.epoch).tolist():
            values = dataset.read_augmented(index, key, (0, arguments.epoch)).astype(np.float64)
            values = values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1)
            frames += len(values)
            distances = values - mean
            mean = mean + distances.sum(axis=0) / max(frames, 1)
            squares = squares + (distances * (values - mean)).sum(axis=0)
    if not frames:
        raise DataError(f"{arguments.config}: the dataset has no frames")
    for name, statistic in (("mean", mean), ("std_dev", np.sqrt(np.maximum(squares, 0) / frames))):
        write_text(path := f"{arguments.dump_stats}.{name}.txt", "".join(f"{value:.18e}\n" for value in statistic))
        print(f"Wrote {path}: over {frames} frames")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("--dump_stats", required=True, metavar="PREFIX", help="of PREFIX.mean.txt and .std_dev.txt")
    parser.add_argument("--dataset", default="train", help="the config's key")
    parser.add_argument("--key", default="data", help="the data key")
    parser.add_argument("--epoch", type=int, default=1)
    # RETURNN's tool has other uses, and other defaults. These three arguments choose the use that we implement.
    parser.add_argument("--stats", action="store_true", required=True)
    parser.add_argument("--type", choices=["null"], required=True, help="show no sequences")
    parser.add_argument("--endseq", choices=["-1"], required=True, help="go through all sequences")
    run_tool(parser, main)
