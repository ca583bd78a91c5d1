"""Making a reference and a hypothesis alike in all that should not count as an error."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice

from recipe.base.errors import ConfigError
from recipe.base.files import FilePath
from recipe.base.options import check_option
from recipe.speech.manifest import read_manifest
from recipe.speech.text import tidy

# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han: the scripts that put no spaces between words.
_UNSPACED = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\uff66-\uff9f"
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
)
_UNSPACED_CHARACTER, _UNSPACED_RUN = re.compile(f"[{_UNSPACED}]"), re.compile(f"[{_UNSPACED}]+")
_SAMPLE = 1000  # utterances
_INNER_APOSTROPHE = re.compile(r"(?<=\w)['\u2019\u02bc](?=\w)")
_DIGIT = re.compile(r"\d")


@dataclass(frozen=True, kw_only=True)
class Normalizer:
    """What is done to references and hypotheses alike before they are scored, in the order of these arguments.

    Args:
        case: Fold letter case, in any script.
        punctuation: Turn punctuation into spaces. An apostrophe within a word stays.
        replace: Words or phrases, and what each becomes, such as {"mister": "mr", "uh": ""}. One that has
            punctuation, such as "[noise]" or "%", is replaced before that is removed.
        numbers: A language's code, such as "en". Its number words become digits, and each digit counts as a word, so
            "nineteen sixty four", "one nine six four" and "1964" are the same.
        characters: Whether each character counts as a word. By default those of scripts such as Chinese, Japanese and
            Thai do, unless the references have spaces between their words.

    Example:
        asr.Normalizer(numbers="en", replace={"okay": "ok"})
    """

    case: bool = True
    punctuation: bool = True
    replace: Mapping[str, str] = field(default_factory=dict)
    numbers: str | None = None
    characters: bool | None = None

    def __post_init__(self) -> None:
        for name, kind in (
            ("case", bool),
            ("punctuation", bool),
            ("replace", dict[str, str]),
            ("numbers", str | None),
            ("characters", bool | None),
        ):
            object.__setattr__(self, name, check_option(name, getattr(self, name), kind))
        if not all(map(tidy, self.replace)):
            raise ConfigError("replace has an empty phrase")
        if self.numbers is not None:
            try:
                _as_digits("", self.numbers)
            except ValueError:
                raise ConfigError(
                    f"numbers can't be read in the language {self.numbers!r}. Give a code such as 'en'."
                ) from None

    def folded(self, text: str) -> str:
        """The text after the step `case`."""
        return tidy(text.casefold() if self.case else text)

    def spelled(self, text: str) -> str:
        """The text after the steps `case` and `punctuation`."""
        if not self.punctuation:
            return self.folded(text)
        parts = _INNER_APOSTROPHE.split(self.folded(text))
        return tidy(
            "'".join("".join(" " if unicodedata.category(sign)[0] == "P" else sign for sign in part) for part in parts)
        )


class Comparison:
    """Gives the form in which a text is scored, by a normaliser or without one. `str` says what it does.

    Args:
        normalizer: The steps, if any.
        manifest: The references, which show whether the language has spaces between its words.
    """

    def __init__(self, normalizer: Normalizer | None, manifest: FilePath) -> None:
        self._steps = steps = normalizer or Normalizer(case=False, punctuation=False)
        self._splits_unspaced = steps.characters is None and _lacks_spaces(manifest)
        phrases = {steps.folded(old): steps.spelled(new) for old, new in steps.replace.items()}
        plain = {old: new for old, new in phrases.items() if steps.spelled(old) == old}
        # Without spaces, a phrase may start or end anywhere.
        is_anywhere = bool(self._splits_unspaced or steps.characters)
        self._replace_marked = _replacer({old: phrases[old] for old in phrases.keys() - plain}, is_anywhere)
        self._replace_plain = _replacer(plain, is_anywhere)

    def __call__(self, text: str) -> str:
        steps = self._steps
        text = self._replace_plain(steps.spelled(self._replace_marked(steps.folded(text))))
        if steps.numbers is not None:  # They may come with a decimal point.
            text = _DIGIT.sub(r" \g<0> ", steps.spelled(_as_digits(text, steps.numbers)))
        if self._splits_unspaced:
            text = _UNSPACED_CHARACTER.sub(r" \g<0> ", text)
        return tidy(" ".join(text) if steps.characters else text)

    def __str__(self) -> str:
        steps = self._steps
        descriptions = {
            "letter case is folded": steps.case,
            "punctuation is removed": steps.punctuation,
            f"a map of {len(steps.replace)} words or phrases is applied": steps.replace,
            f"numbers ({steps.numbers}) are written digit by digit": steps.numbers,
            "each character counts as a word": steps.characters,
            "each character of a script without spaces counts as a word": self._splits_unspaced,
        }
        return "; ".join(description for description, applies in descriptions.items() if applies)


def _replacer(phrases: Mapping[str, str], is_anywhere: bool) -> Callable[[str], str]:
    """Replaces the longest phrases first. Unless `is_anywhere`, none starts or ends within a word."""
    if not phrases:
        return str

    def pattern(phrase: str) -> str:
        starts_word, ends_word = (not is_anywhere and phrase[at].isalnum() for at in (0, -1))
        return r"(?<![\w'])" * starts_word + re.escape(phrase) + r"(?![\w'])" * ends_word

    found = re.compile("|".join(map(pattern, sorted(phrases, key=len, reverse=True))))
    return lambda text: tidy(found.sub(lambda match: f" {phrases[match[0]]} ", text))


def _as_digits(text: str, language: str) -> str:
    from text_to_num import alpha2digit

    return str(alpha2digit(text, language, threshold=0))


def _lacks_spaces(manifest: FilePath) -> bool:
    """Whether most of the transcripts' characters are of such a script, in runs that are mostly whole sentences."""
    texts = [utterance.text for utterance in islice(read_manifest(manifest), _SAMPLE)]
    runs = [_UNSPACED_RUN.findall(text) for text in texts]
    if 2 * sum(len(run) for each in runs for run in each) <= sum(len(text.replace(" ", "")) for text in texts):
        return False
    spaces = sum(len(re.findall(f"(?<=[{_UNSPACED}]) +(?=[{_UNSPACED}])", text)) for text in texts)
    # Thai has a space after a phrase, and segmented text one after every few characters.
    return 8 * spaces < sum(len(run) for each in runs for run in each)
