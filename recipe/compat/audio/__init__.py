"""Datasets of audio files, whose features are computed as they are read."""
