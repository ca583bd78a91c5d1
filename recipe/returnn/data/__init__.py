"""Datasets: from a dict in a config to padded batches. Nothing here imports TensorFlow.

options, common_options   check a dataset's dict, and open the dataset
dataset, tags             the interface of an open dataset, and its sequence tags
hdf/, text/, meta         HDFDataset; LmDataset and TranslationDataset; MetaDataset
map_dataset               the base class for users' own datasets
vocabulary/               between text and labels
ordering, chunking, batching    an epoch's order, chunks of sequences, and batches
"""
