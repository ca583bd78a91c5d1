"""Datasets in RETURNN's HDF5 layout: all sequences joined along time, with tables of their tags and lengths.

docs/datasets.md describes the format.
"""

from recipe.returnn.data.hdf.reader import HDFDataset
from recipe.returnn.data.hdf.writer import HDFWriter, join_hdf

__all__ = ["HDFDataset", "HDFWriter", "join_hdf"]
