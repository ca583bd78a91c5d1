"""Vocabularies, which turn text into label indices and back."""

from recipe.returnn.data.vocabulary.classes import LabelTable, Vocabulary
from recipe.returnn.data.vocabulary.files import check_indices, read_labels
from recipe.returnn.data.vocabulary.options import check_vocabulary, load_vocabulary

__all__ = ["LabelTable", "Vocabulary", "check_indices", "check_vocabulary", "load_vocabulary", "read_labels"]
