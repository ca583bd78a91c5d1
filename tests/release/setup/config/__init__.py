"""Experiments. Run one with `./sis manager config/NAME.py`, which calls its function `py`."""
