"""Lexicons that need no linguist: words spelled by their letters, or by a tokenizer's labels."""

import re
from collections.abc import Iterable

from recipe.base.errors import DataError
from recipe.returnn.data.vocabulary import Vocabulary
from recipe.speech.lexicons.lexicon import Lexicon, Pronunciation

_SPECIAL = re.compile(r"(<[^<>]+>|\[[^][]+\])")


def spell_by_letters(words: Iterable[str]) -> Lexicon:
    """The lexicon whose units are the words' characters."""
    return Lexicon.of((word, Pronunciation(tuple(word))) for word in words)


def spell_by_labels(words: Iterable[str], vocabulary: Vocabulary) -> Lexicon:
    """The lexicon whose units are the names of labels. It lacks the words that the vocabulary can't spell."""
    spellings = ((word, labels_of(word, vocabulary)) for word in words)
    return Lexicon.of(
        (word, Pronunciation(tuple(vocabulary.labels[label] for label in labels)))
        for word, labels in spellings
        if labels
    )


def labels_of(text: str, vocabulary: Vocabulary) -> list[int]:
    """The labels of a text, without an end label. There are none if they would not give the text back."""
    try:
        labels = vocabulary.encode(text)
    except DataError:  # The vocabulary has no label for what it doesn't know.
        return []
    labels = labels[: len(labels) - len(vocabulary.encode(""))]
    return labels if vocabulary.decode(labels).replace("@@ ", "") == text else []


def searched_labels(word: str, vocabulary: Vocabulary) -> list[int]:
    """The labels of a word that a search has found. Unlike a lexicon's word, it may hold special ones such as <unk>."""
    affixes, labels = set(vocabulary.encode("")), []
    for part in _SPECIAL.split(word) if vocabulary.decode([0, 0]) == 2 * vocabulary.labels[0] else [word]:
        special = vocabulary.find(part) if _SPECIAL.fullmatch(part) else None
        labels += [label for label in vocabulary.encode(part) if label not in affixes] if special is None else [special]
    return labels or [0]
