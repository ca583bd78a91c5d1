"""The layer classes, a file for each family. Importing them registers them."""

from recipe.returnn.layers.classes import (
    arithmetic,
    attention,
    augmentation,
    basic,
    control,
    convolution,
    ctc_prefix,
    indexing,
    normalization,
    recurrent,
    reduction,
    reshaping,
    search,
)

__all__ = [
    "arithmetic",
    "attention",
    "augmentation",
    "basic",
    "control",
    "convolution",
    "ctc_prefix",
    "indexing",
    "normalization",
    "recurrent",
    "reduction",
    "reshaping",
    "search",
]
