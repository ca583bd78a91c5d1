"""The automata that RASR would export for `fast_bw`, built from the Bliss corpus and lexicon in its settings."""

import math
import re
from dataclasses import dataclass

import numpy as np

from recipe.base.errors import DataError, first_few
from recipe.base.files import read_bytes
from recipe.compat.rasr.settings import Settings
from recipe.speech.corpora.formats.bliss import read_bliss
from recipe.speech.hmm.automata import Variant, build_automaton
from recipe.speech.hmm.topology import MAX_STATES, Transitions
from recipe.speech.lexicons import read_lexicon

_EXPORTER = "alignment-fsa-exporter"
_BUILDER = f"{_EXPORTER}.allophone-state-graph-builder"
_LEXICON = f"{_EXPORTER}.model-combination.lexicon"
_MODEL = f"{_EXPORTER}.model-combination.acoustic-model"
_OFF = ("", "0", "false", "no", "off")
# Parameters that would change the automata, each with the values that leave them as they are.
_NEUTRAL_VALUES = {
    "action": ("", "python-control"),
    f"{_MODEL}.state-tying.type": ("", "monophone"),
    f"{_MODEL}.hmm.state-repetitions": ("", "1"),
    f"{_MODEL}.tdp.tying-type": ("", "global"),
    f"{_MODEL}.tdp.applicator-type": ("", "legacy", "corrected"),
    f"{_EXPORTER}.add-blank-transition": _OFF,
    f"{_BUILDER}.topology": ("", "hmm"),
    f"{_BUILDER}.label-min-duration": ("", "1"),
    f"{_BUILDER}.orthographic-parser.normalize-lemma-sequence-scores": _OFF,
}
_CONCERNS_AUTOMATA = re.compile(rf"\b({_EXPORTER}|allophone-state-graph-builder|hmm|tdp)\b")
# Settings about RASR's log and its link to Python, about phonetic contexts, or about other segments than those read.
_WITHOUT_EFFECT = re.compile(
    r"channel|python|pymod|allophone(s\b|-context)|\b(entry-m\d|state-1|nonword-\d|corpus\.segment\w*)\b|-encoding$"
    r"|\b(LOGFILE|TASK|seed|audio-dir|extract-features|across-word-model|early-recombination|state-tying\.file)$"
)


class SprintAutomata:
    """Each segment's HMM, with the labels of RASR's monophone tying.

    Args:
        settings: RASR's. All that would need RASR itself is listed in one error.
    """

    def __init__(self, settings: Settings) -> None:
        self._corpus, self._lexicon_file = settings.get("corpus.file"), settings.get(f"{_LEXICON}.file")
        prefix = settings.get("corpus.remove-corpus-name-prefix")
        upper, lower = (settings.truth(f"corpus.{case}-transcriptions") for case in ("capitalize", "gemenize"))
        states = settings.integer(f"{_MODEL}.hmm.states-per-phone", 3)
        self._normalizes = settings.truth(f"{_LEXICON}.normalize-pronunciation", True)
        self._transitions, self._word_exit, self._skip = _transitions(settings)
        _refuse_the_rest(settings)
        for name, file in (("corpus", self._corpus), ("lexicon", self._lexicon_file)):
            if not file:
                raise DataError(f"sprint_opts name no Bliss {name}: give --*.{name}.file=FILE")
        if not 1 <= states <= MAX_STATES:
            raise DataError(f"RASR's states-per-phone must be from 1 to {MAX_STATES}, not {states}")
        self._lexicon, self._inventory = read_lexicon(self._lexicon_file), _read_inventory(self._lexicon_file, states)
        self._texts = {}
        for segment in read_bliss(self._corpus):
            text = segment.text.upper() if upper else segment.text
            self._texts[segment.name.removeprefix(prefix)] = text.lower() if lower else text

    def arcs(self, tag: str) -> np.ndarray:
        """The automaton of the segment with this name."""
        if tag not in self._texts:
            raise DataError(f"{self._corpus} has no segment {tag!r}, only {first_few(list(self._texts), 2)}")
        known, unknown = self._lexicon.words, self._inventory.unknown_word
        words = [word for word in self._texts[tag].split() if word not in self._inventory.silence_words]
        if unknown not in known and (missing := [word for word in words if word not in known]):
            raise DataError(f"{self._lexicon_file} lacks {first_few(missing, 10)} of the segment {tag!r}")
        variants = (self._variants(word if word in known else unknown) for word in words)
        return build_automaton(variants, self._transitions, self._inventory.silence, self._skip).arcs

    def _variants(self, word: str) -> list[Variant]:
        pronunciations, labels = self._lexicon.words[word], self._inventory.labels
        total = sum(each.probability for each in pronunciations) if self._normalizes else 1
        return [
            Variant(
                [label for unit in each.units for label in labels[unit]],
                math.log(each.probability / total) + self._word_exit,
            )
            for each in pronunciations
        ]


@dataclass(frozen=True)
class _Inventory:
    """What a Bliss lexicon says besides its words: each phoneme's labels, silence's label, and the special words."""

    labels: dict[str, range]
    silence: int
    silence_words: set[str]
    unknown_word: str


def _read_inventory(path: str, states: int) -> _Inventory:
    from defusedxml import ElementTree

    try:
        root = ElementTree.fromstring(read_bytes(path))
    except ElementTree.ParseError:
        raise DataError(f"{path}: RASR's lexicon must be Bliss XML, whose phonemes give the labels' order") from None

    def texts(pattern: str) -> list[str]:
        return [text for element in root.iterfind(pattern) if (text := (element.text or "").strip())]

    silence = next(iter(texts("lemma[@special='silence']/phon")), None)
    labels: dict[str, range] = {}
    count = 0
    for phoneme in root.iterfind("phoneme-inventory/phoneme"):
        symbols = [(symbol.text or "").strip() for symbol in phoneme.iterfind("symbol")]
        first, count = count, count + (1 if silence in symbols else states)
        labels |= dict.fromkeys(symbols, range(first, count))
    if silence not in labels:
        raise DataError(f'{path} needs a phoneme inventory, and a lemma with special="silence" that is one phoneme')
    unknown = next(iter(texts("lemma[@special='unknown']/orth")), "")
    return _Inventory(labels, labels[silence][0], set(texts("lemma[@special='silence']/orth")), unknown)


def _transitions(settings: Settings) -> tuple[Transitions, float, float | None]:
    """From RASR's time distortion penalties: the transitions, the score of a word's end, and the `skip` of automata."""
    scale = settings.number(f"{_MODEL}.tdp.scale", 1.0)

    def scores(state: str) -> list[float]:
        defaults = {"loop": 3.0, "forward": 0.0, "skip": 3.0, "exit": 0.0}
        penalties = {name: settings.number(f"{_MODEL}.tdp.{state}.{name}", value) for name, value in defaults.items()}
        for name, penalty in penalties.items():
            if name != "skip" and math.isinf(penalty):
                settings.unsupported[f"tdp.{state}.{name} = infinity"] = None
                penalties[name] = 0
        return [-math.inf if math.isinf(penalty) else -scale * penalty for penalty in penalties.values()]

    loop, forward, skip, word_exit = scores("state-0")
    silence_loop, silence_forward, _, silence_exit = scores("silence")
    if settings.get(f"{_MODEL}.tdp.applicator-type") != "corrected":
        silence_forward = forward  # The legacy applicator enters every word at the cost of a phoneme's transition.
    elif skip > -math.inf:
        settings.unsupported["a finite tdp.*.skip with applicator-type = corrected"] = None
    silence_forward += silence_exit
    if settings.truth(f"{_BUILDER}.orthographic-parser.allow-for-silence-repetitions", True):
        silence_loop = float(np.logaddexp(silence_loop, silence_forward))  # Silence may end and start again.
    transitions = Transitions(loop=loop, forward=forward, silence_loop=silence_loop, silence_forward=silence_forward)
    return transitions, word_exit, skip - forward if skip > -math.inf else None


def _refuse_the_rest(settings: Settings) -> None:
    settings.require_neutral(_NEUTRAL_VALUES)
    unused = dict.fromkeys([*settings.unused_arguments(), *filter(_CONCERNS_AUTOMATA.search, settings.unused())])
    if unsupported := [*settings.unsupported, *(name for name in unused if not _WITHOUT_EFFECT.search(name))]:
        raise DataError("\n  ".join(["fast_bw builds its automata without RASR, which these need:", *unsupported]))
