"""Reads datasets and vocabularies with RETURNN."""

from pathlib import Path

from returnn.datasets import init_dataset
from returnn.datasets.util.vocabulary import Vocabulary
from returnn.sprint.cache import FileArchive
from returnn.util.basic import slice_pad_zeros


def epochs(options, keys, count):
    """For each epoch, the tag and the values of each item in the order of its batches."""
    dataset, result = init_dataset(options), []
    for epoch in range(1, count + 1):
        dataset.init_seq_order(epoch=epoch)
        items = []
        for batch in dataset._generate_batches(True, batch_size=10**9, max_seqs=1, used_data_keys=set(keys)):
            (part,) = batch.seqs
            dataset.load_seqs(part.seq_idx, part.seq_idx + 1)
            whole = {key: dataset.get_data(part.seq_idx, key) for key in keys}
            cut = {key: slice_pad_zeros(whole[key], part.seq_start_frame[key], part.seq_end_frame[key]) for key in keys}
            items.append((dataset.get_tag(part.seq_idx), cut))
        result.append(items)
    return result


def encode(options, texts):
    vocabulary = Vocabulary.create_vocab(**options)
    return [vocabulary.get_seq(text) for text in texts]


def write_cache(features):
    archive = FileArchive("written", must_exists=False)
    for tag, frames in features.items():
        archive.add_feature_cache(tag, frames, [(t, t + 1) for t in range(len(frames))])
    archive.finalize()
    archive.f.close()
    return Path("written").read_bytes().hex()


def change_tempo(samples, tempo):
    import librosa

    return librosa.effects.time_stretch(samples, rate=tempo)
