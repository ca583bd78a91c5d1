"""The settings of log-mel features, checked without loading an audio library."""

from dataclasses import dataclass

from recipe.corpora.errors import CorpusError

NORMALIZATIONS = ("utterance", "mean", "none")


@dataclass(frozen=True, kw_only=True)
class LogMelOptions:
    """`normalization` is "utterance" (each bin to mean 0 and variance 1), "mean" (mean 0 only) or "none"."""

    num_mel_bins: int = 40
    sample_rate: int = 16000
    window_ms: float = 25.0
    step_ms: float = 10.0
    normalization: str = "utterance"

    def __post_init__(self) -> None:
        if self.normalization not in NORMALIZATIONS:
            raise CorpusError(f"normalization must be one of {NORMALIZATIONS}, not {self.normalization!r}")
        for name, kind, low, high in (
            ("num_mel_bins", int, 3, 256),
            ("sample_rate", int, 4000, 192000),
            ("window_ms", int | float, 5, 200),
            ("step_ms", int | float, 1, 200),
        ):
            value = getattr(self, name)
            if not (isinstance(value, kind) and low <= value <= high):
                number = "a whole number" if kind is int else "a number"
                raise CorpusError(f"{name} must be {number} from {low} to {high}, not {value!r}")
