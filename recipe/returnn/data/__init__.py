"""Datasets, their order and batches, and the files they are read from. No TensorFlow."""
