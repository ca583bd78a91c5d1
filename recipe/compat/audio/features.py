"""The option `audio`: from samples to features."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np

from recipe.base.errors import ConfigError, DataError
from recipe.base.files import read_text
from recipe.base.options import Count, Fraction, NonNegative, Positive, Rule
from recipe.compat.audio.perturbation import Perturbation
from recipe.speech.audio import spectra

MAX_WINDOW_SAMPLES = 2**15
_FEATURE_OPTIONS = {
    "mfcc": ("n_mels", "fmin", "fmax", "center"),
    "db_mel_filterbank": ("fmin", "fmax", "min_amp", "center"),
    "linear_spectrogram": ("center",),
}
_LOG_FLOOR = 1e-3
_LEAST_DEVIATION = 1e-2

Kind = Literal["mfcc", "log_mel_filterbank", "log_log_mel_filterbank", "db_mel_filterbank", "linear_spectrogram", "raw"]
Bands = Annotated[int, Rule("a whole number from 1 to 4096", lambda bands: 1 <= bands <= 4096)]
DeltaOrder = Annotated[int, Rule("a whole number from 0 to 8", lambda order: 0 <= order <= 8)]
Function = Annotated[Any, Rule("a function", callable)]
Statistic = str | float | list[float] | None


@dataclass(frozen=True, kw_only=True)
class FeatureOptions:
    """The dict `feature_options`, which RETURNN passes on to librosa."""

    n_mels: Bands = 128
    fmin: NonNegative = 0.0
    fmax: Positive | None = None
    min_amp: Positive = 1e-10
    center: bool = True


@dataclass(frozen=True, kw_only=True)
class AudioOptions:
    """The dict `audio` of a dataset: the arguments of RETURNN's ExtractAudioFeatures."""

    features: Kind = "mfcc"
    window_len: Positive = 0.025
    step_len: Positive = 0.010
    num_feature_filters: Bands | None = None
    feature_options: FeatureOptions | None = None
    sample_rate: Count | None = None
    preemphasis: Fraction | None = None
    peak_normalization: bool = True
    with_delta: bool | DeltaOrder = False
    norm_mean: Statistic = None
    norm_std_dev: Statistic = None
    join_frames: Count | None = None
    random_permute: bool | Perturbation | None = None
    pre_process: Function | None = None
    post_process: Function | None = None

    def __post_init__(self) -> None:
        details = self.details
        for name, value in dataclasses.asdict(details).items():
            if value != getattr(FeatureOptions, name) and name not in _FEATURE_OPTIONS.get(self.features, ()):
                raise ConfigError(f"feature_options: {name} doesn't apply to the features {self.features!r}")
        if self.features == "raw" and self.filters != 1:
            raise ConfigError("raw features have 1 value a frame, so num_feature_filters must be 1")
        if self.features == "mfcc" and self.filters > details.n_mels:
            raise ConfigError(f"num_feature_filters ({self.filters}) can't be above n_mels ({details.n_mels})")

    @property
    def filters(self) -> int:
        return self.num_feature_filters or (1 if self.features == "raw" else 40)

    @property
    def details(self) -> FeatureOptions:
        return self.feature_options or FeatureOptions()


class FeatureExtractor:
    """Computes the features that `AudioOptions` describe."""

    def __init__(self, options: AudioOptions) -> None:
        self._options, self._joined = options, options.join_frames or 1
        dim = options.filters * (1 + options.with_delta)
        self._mean = _statistic(options.norm_mean, "norm_mean", dim, least=-math.inf)
        self._deviation = _statistic(options.norm_std_dev, "norm_std_dev", dim, least=0)

    def count_frames(self, samples: int, rate: int) -> int:
        self._check_rate(rate)
        frames = samples if self._options.features == "raw" else self._framing(rate).count(samples)
        return -(-frames // self._joined)

    def extract(self, samples: np.ndarray, rate: int, *, seed: Sequence[int] | None = None) -> np.ndarray:
        """[frames, dim] from mono samples. They are augmented only if there is a `seed`."""
        options = self._options
        self._check_rate(rate)
        samples = samples.astype(np.float64)
        if options.preemphasis:
            samples[1:] -= options.preemphasis * samples[:-1]
        if options.peak_normalization and (peak := np.abs(samples).max(initial=0)):
            samples /= peak
        if seed is not None and (options.random_permute or options.pre_process):
            samples = self._augment(samples, rate, np.random.RandomState([part % 2**32 for part in seed]))
        features = self._features(samples, rate).astype(np.float32, copy=False)
        if options.with_delta:
            deltas = [spectra.delta(features, order + 1) for order in range(options.with_delta)]
            features = np.concatenate([features, *deltas], axis=1)
        if not len(features):
            return features.reshape(0, self._joined * features.shape[1])
        if self._mean is not None:
            features -= features.mean(axis=0) if isinstance(self._mean, str) else self._mean
        if self._deviation is not None:
            per_sequence = isinstance(self._deviation, str)
            features /= np.maximum(features.std(axis=0), _LEAST_DEVIATION) if per_sequence else self._deviation
        if lacking := -len(features) % self._joined:
            features = np.pad(features, [(0, lacking), (0, 0)], "edge")
        return features.reshape(len(features) // self._joined, -1)

    def post_process(self, features: np.ndarray, tag: str) -> np.ndarray:
        """Applies the user's function `post_process`, if there is one."""
        if self._options.post_process is None:
            return features
        result = self._options.post_process(features, seq_name=tag)
        if not isinstance(result, np.ndarray) or result.shape[1:] != features.shape[1:]:
            raise DataError(f"post_process must return an array [frames, {features.shape[1]}], not {result!r:.60}")
        return result

    def _augment(self, samples: np.ndarray, rate: int, random: np.random.RandomState) -> np.ndarray:
        if given := self._options.random_permute:
            samples = (Perturbation() if given is True else given).apply(samples, random)
        if self._options.pre_process is not None:
            samples = self._options.pre_process(audio=samples, sample_rate=rate, random_state=random)
            if not isinstance(samples, np.ndarray) or samples.ndim != 1:
                raise DataError(f"pre_process must return an array of samples, not {samples!r:.60}")
        return samples

    def _check_rate(self, rate: int) -> None:
        if self._options.sample_rate not in (None, rate):
            raise DataError(f"has {rate} samples a second, but sample_rate is {self._options.sample_rate}")

    def _framing(self, rate: int) -> spectra.Framing:
        options = self._options
        window, step = int(options.window_len * rate), int(options.step_len * rate)
        size = 2 * options.filters if options.features == "linear_spectrogram" else window
        if not (step and 1 < window <= min(size, MAX_WINDOW_SAMPLES)):
            raise DataError(
                f"at {rate} samples a second, window_len is {window} samples and step_len {step}. A step needs 1"
                f" at least, and a window 2 to {MAX_WINDOW_SAMPLES} (a spectrogram's up to twice num_feature_filters)."
            )
        return spectra.Framing(size, window, step, options.details.center)

    def _features(self, samples: np.ndarray, rate: int) -> np.ndarray:
        kind, filters, details = self._options.features, self._options.filters, self._options.details
        if kind == "raw":
            return samples[:, None]
        framing = self._framing(rate)
        frames = framing.frames(samples)
        if kind == "linear_spectrogram":
            return framing.map_spectra(frames, lambda spectrum: np.abs(spectrum[:, 1:]))
        if details.fmin >= (highest := details.fmax or rate / 2):
            raise DataError(f"fmin ({details.fmin:g}) must be below the highest frequency ({highest:g})")
        bands = details.n_mels if kind == "mfcc" else filters
        powers = spectra.mel_powers(framing, frames, rate, bands, details.fmin, highest)
        if kind == "mfcc":
            energy = np.sqrt(np.einsum("ts,ts->t", frames, frames) / framing.size)
            return np.column_stack([energy, spectra.decibels(powers) @ spectra.cosine_transform(bands, filters)])
        if kind == "db_mel_filterbank":
            return 20 * np.log10(np.maximum(powers, details.min_amp))
        logarithms = np.log(np.maximum(powers, _LOG_FLOOR))
        return logarithms if kind == "log_mel_filterbank" else spectra.decibels(logarithms**2)


def _statistic(given: Statistic, option: str, dim: int, *, least: float) -> Any:
    """The option `norm_mean` or `norm_std_dev` as None, "per_seq" or an array of values above `least`."""
    if given is None or given == "per_seq":
        return given
    place = f"{given} ({option})" if isinstance(given, str) else option
    values = np.array(_read_numbers(given) if isinstance(given, str) else given)
    if values.shape not in ((), (dim,)):
        raise DataError(f"{place}: has {len(values)} numbers, but the features have {dim}")
    if not ((values > least) & (np.abs(values) < np.finfo(np.float32).max)).all():
        raise DataError(f"{place}: must be finite{' and above 0' if least == 0 else ''}")
    return values.astype(np.float32)


def _read_numbers(path: str) -> list[float]:
    numbers: list[float] = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            numbers += map(float, line.partition("#")[0].split())
        except ValueError:
            raise DataError(f"{path}, line {number}: expected numbers such as -1.5, found {line!r:.60}") from None
    return numbers
