"""Writes an epoch of a config's dataset `train` to an HDF file."""

import argparse

import numpy as np

from recipe.base.errors import DataError
from recipe.compat.root import config_dataset, run_tool
from recipe.returnn.data.dataset import Dataset
from recipe.returnn.data.hdf.writer import MultiKeyWriter, StoredKey
from recipe.returnn.data.text.options import LmOptions

_TEXT_KEYS = ("orth", "raw")  # RETURNN leaves them out.
# RETURNN takes a language model's "data" for its target, and its "delayed" for its input.
_LM_NAMES = {"data": "classes", "delayed": "data"}


def main(arguments: argparse.Namespace) -> None:
    options = config_dataset(arguments.config)
    renamed = _LM_NAMES if isinstance(options, LmOptions) else {}
    with options.open() as dataset:
        order = dataset.epoch_order(options.ordering(), epoch=arguments.epoch)
        order = order[arguments.start_seq : None if arguments.end_seq is None else arguments.end_seq + 1]
        keys = {renamed.get(key, key): key for key in dataset.streams if key not in _TEXT_KEYS}
        if not (len(order) and keys):
            raise DataError(f"{arguments.config}: there are no sequences to dump")
        stored = {name: _stored_key(dataset, key, int(order[0])) for name, key in keys.items()}
        with MultiKeyWriter(arguments.hdf_file, stored) as writer:
            for index in order.tolist():
                arrays = {name: dataset.read_augmented(index, key, (0, arguments.epoch)) for name, key in keys.items()}
                writer.add_keys(dataset.tags[index], arrays)
    print(f"Wrote {arguments.hdf_file}: {len(order)} sequences with the keys {', '.join(keys)}")


def _stored_key(dataset: Dataset, key: str, sample_index: int) -> StoredKey:
    sample, vocabulary = dataset.read(sample_index, key), dataset.streams[key].vocabulary
    if sample.ndim > 1 or sample.dtype.kind not in "iu":
        return StoredKey(sample.shape[-1] if sample.ndim > 1 else 1, sample.shape[1:], sample.dtype)
    if vocabulary is not None:
        return StoredKey(vocabulary.size, (), sample.dtype, vocabulary.labels)
    highest = max(int(np.max(dataset.read(index, key), initial=0)) for index in range(len(dataset)))
    return StoredKey(highest + 1, (), sample.dtype)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("hdf_file")
    parser.add_argument("--start_seq", type=int, default=0, help="the first sequence, counted from 0")
    parser.add_argument("--end_seq", type=int, help="the last sequence, which is dumped too")
    parser.add_argument("--epoch", type=int, default=1, help="chooses the order, the partition and the augmentation")
    run_tool(parser, main)
