"""A dataset of arrays that a test gives it."""

import numpy as np

from recipe.returnn.data.dataset import Dataset, Stream


class InMemory(Dataset):
    def __init__(self, **sequences):
        self.sequences = sequences
        self.streams = {key: Stream(np.array([len(s) for s in values])) for key, values in sequences.items()}
        self.tags = [f"seq-{index}" for index in range(len(sequences["data"]))]

    def read(self, index, key):
        return np.asarray(self.sequences[key][index])

    def close(self):
        pass
