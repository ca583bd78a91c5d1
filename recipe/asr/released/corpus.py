"""`get_corpus` of the first release, whose ids count the files of a corpus byte by byte."""

from recipe.asr.corpus import NAMED_CORPORA, Corpus, get_corpus

__all__ = ["NAMED_CORPORA", "Corpus", "get_corpus"]
