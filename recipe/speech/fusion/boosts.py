"""Hotwords as an automaton over characters."""

from collections.abc import Mapping

# The hotwords that a text may be in the midst of. Each is the characters so far, and the boost that it would give up
# because it overlaps hotwords that have been counted, which is 0 or less.
Matches = tuple[tuple[str, float], ...]

WORD_START: Matches = (("", 0.0),)


class Boosts:
    """Follows a text, and gives each hotword's boost in parts as its characters come, so that it survives pruning.

    The parts are taken back if the text goes on otherwise. Over a whole text they sum to `total_boost`.
    """

    def __init__(self, hotwords: Mapping[str, float]) -> None:
        self._whole = {f"{phrase} ": boost for phrase, boost in hotwords.items()}
        self._shares = {"": 0.0}
        for phrase, boost in hotwords.items():
            for end in range(1, len(phrase) + 1):
                self._shares[phrase[:end]] = max(self._shares.get(phrase[:end], 0.0), boost * end / len(phrase))

    def after(self, matches: Matches, text: str) -> tuple[Matches, float]:
        """The matches after more text, and the change of the score."""
        change = -self._advanced(matches)
        for character in text:
            if character == " " and WORD_START[0] in matches:
                continue
            longer, gain = [(start + character, offset) for start, offset in matches], 0.0
            if character == " ":
                gain = max([0.0, *(offset + self._whole.get(start, 0.0) for start, offset in longer)])
            matches = tuple((start, offset - gain) for start, offset in longer if start in self._shares)
            matches += WORD_START if character == " " else ()
            change += gain
        return matches, change + self._advanced(matches)

    def final_score(self, matches: Matches) -> float:
        """The change of the score where the text ends."""
        matches, change = self.after(matches, " ")
        return change - self._advanced(matches)

    def _advanced(self, matches: Matches) -> float:
        """What has been given for hotwords that aren't complete yet."""
        return max([0.0, *(offset + self._shares[start] for start, offset in matches)])
