"""N-gram language models: ARPA files, their scores, and estimation by modified Kneser-Ney."""

from recipe.speech.ngrams.arpa import read_arpa, write_arpa
from recipe.speech.ngrams.model import END, START, UNKNOWN, NgramModel

__all__ = ["END", "START", "UNKNOWN", "NgramModel", "read_arpa", "write_arpa"]
