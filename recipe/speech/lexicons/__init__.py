"""Pronunciation lexicons: reading them, spelling words where there is none, and the words that one lacks."""

from recipe.speech.lexicons.files import read_lexicon, write_lexicon
from recipe.speech.lexicons.lexicon import Lexicon, Pronunciation

__all__ = ["Lexicon", "Pronunciation", "read_lexicon", "write_lexicon"]
