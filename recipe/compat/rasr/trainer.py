"""What RASR's trainer would hand to RETURNN, worked out from its settings."""

import re
from dataclasses import dataclass

from recipe.base.errors import DataError
from recipe.compat.rasr.alignments import Labeling
from recipe.compat.rasr.flow import cache_behind
from recipe.compat.rasr.settings import Settings

_FEATURES = "feature-extraction"
_ALIGNED_FEATURES = f"aligning-feature-extractor.{_FEATURES}"
_ACOUSTIC_MODEL = "model-combination.acoustic-model"
_OFF = ("", "0", "false", "no", "off")
# Parameters that would change the data, each with the values that leave it as it is.
_NEUTRAL_VALUES = {
    "window-size": ("", "1"),
    "window-size-derivatives": _OFF,
    "use-network": _OFF,
    "soft-alignments": _OFF,
    "weighted-alignment": _OFF,
    "mean-normalization.file": ("",),
    "variance-normalization.file": ("",),
    "class-labels.disregard-classes": ("",),
    "class-labels.load-from-file": ("",),
    "corpus.partition": (*_OFF, "1"),
    "corpus.skip-first-segments": _OFF,
    "corpus.segments-to-skip": ("",),
    "corpus.segment-order": ("",),
    "corpus.remove-corpus-name-prefix": ("",),
}
# Arguments about RASR's log, its link to Python, or parts of the model that the data doesn't depend on.
_WITHOUT_EFFECT = re.compile(
    r"channel|python|pymod|\b(lexicon|tdp|hmm|allophones|state-tying)\b"
    r"|\b(LOGFILE|TASK|seed|trainer-output-dimension|number-of-classes|energy-cache-path|audio-dir)$"
)


@dataclass(frozen=True, kw_only=True)
class TrainerInput:
    """The files that RASR would read, and how it would treat the transcripts and order the segments."""

    corpus: str
    segments: str
    upper_case: bool
    lower_case: bool
    features: str
    alignments: tuple[str, Labeling] | None
    seq_ordering: str | None


def trainer_input(settings: Settings) -> TrainerInput:
    """Reads the settings. All that would need RASR itself is listed in one error."""
    features, alignments = _caches(settings)
    labeling = _labeling(settings) if alignments else None
    found = TrainerInput(
        corpus=settings.get("corpus.file"),
        segments=settings.get("corpus.segments.file"),
        upper_case=settings.truth("corpus.capitalize-transcriptions"),
        lower_case=settings.truth("corpus.gemenize-transcriptions"),
        features=features,
        alignments=None if labeling is None else (alignments, labeling),
        seq_ordering=_seq_ordering(settings),
    )
    settings.require_neutral(_NEUTRAL_VALUES)
    unknown = [f"--{name}" for name in settings.unused_arguments() if not _WITHOUT_EFFECT.search(name)]
    if unsupported := [*settings.unsupported, *unknown]:
        raise DataError("\n  ".join(["ExternSprintDataset runs without RASR, which these need:", *unsupported]))
    if not found.corpus:
        raise DataError("sprintConfigStr names no Bliss corpus: give --*.corpus.file=FILE")
    if not features:
        raise DataError("sprintConfigStr names no feature cache: give --*.feature-cache-path=FILE")
    return found


def _caches(settings: Settings) -> tuple[str, str]:
    """The caches of the features and the alignments, from the flow network or else from `*-cache-path`."""
    aligning = settings.get("action") not in ("python-control", "unsupervised-training")
    scopes = [_ALIGNED_FEATURES, _FEATURES] if aligning else [_FEATURES, _ALIGNED_FEATURES]
    if scope := next((scope for scope in scopes if settings.get(f"{scope}.file")), None):
        features, alignments = (cache_behind(settings, scope, output) for output in ("features", "alignments"))
    else:
        features, alignments = (settings.get(f"{kind}-cache-path") for kind in ("feature", "alignment"))
    wanted = settings.truth("extract-alignments", True) and "$(" not in alignments
    return features, alignments if wanted else ""


def _labeling(settings: Settings) -> Labeling | None:
    kind, table = (settings.get(f"{_ACOUSTIC_MODEL}.state-tying.{name}") for name in ("type", "file"))
    allophones = settings.get(f"{_ACOUSTIC_MODEL}.allophones.add-from-file")
    if kind == "lookup" and table and allophones:
        return Labeling(allophone_file=allophones, state_tying_file=table)
    settings.unsupported[
        f"alignments with state-tying.type = {kind or 'monophone'}{'' if allophones else ' and no allophone file'}."
        " Dump the tying and the allophones once with RASR, and give state-tying.type = lookup, state-tying.file"
        " and allophones.add-from-file."
    ] = None
    return None


def _seq_ordering(settings: Settings) -> str | None:
    shuffled = settings.truth("corpus.segment-order-shuffle")
    run = settings.integer("corpus.segment-order-sort-by-time-length-chunk-size", -1)
    if settings.truth("corpus.segment-order-sort-by-time-length"):
        return f"sorted_runs:{run}" if run > 0 else "sorted_runs"
    return "random" if shuffled else None
