"""The words of a set of transcripts that a lexicon lacks."""

from collections import Counter
from collections.abc import Iterable

from recipe.speech.lexicons.lexicon import Lexicon
from recipe.speech.scoring.score import FOLD_CASE
from recipe.speech.text import tidy


def out_of_vocabulary(lexicon: Lexicon, texts: Iterable[str]) -> tuple[float, list[tuple[str, int]]]:
    """The percentage of the running words that the lexicon lacks, and those words with their counts, the most first.

    As in scoring, the case of A to Z doesn't matter. So each of them is an error of a search with this lexicon.
    """
    known = {word.translate(FOLD_CASE) for word in lexicon.words}
    counts = Counter(word for text in texts for word in tidy(text).split())
    missing = [(word, count) for word, count in counts.items() if word.translate(FOLD_CASE) not in known]
    rate = 100 * sum(count for _, count in missing) / max(counts.total(), 1)
    return rate, sorted(missing, key=lambda each: (-each[1], each[0]))
