"""Corpus readers, audio and features. Importing a module here loads no heavy library unless it handles audio."""
