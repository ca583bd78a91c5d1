"""The front ends that pretrained models expect."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from recipe.base.errors import DataError

if TYPE_CHECKING:
    import numpy as np

_SHORTEST_SECONDS = 0.025  # wav2vec2 makes no frame of less
_VARIANCE_FLOOR = 1e-7
MAX_WHISPER_SECONDS = 30
_WHISPER_RANGE = 8  # in powers of ten


@dataclass(frozen=True)
class Waveform:
    """The samples themselves, as wav2vec2 reads them. A frame is one sample, so `batch_size` counts samples.

    Args:
        sample_rate: The rate in Hz to which all audio is resampled first.
        normalize: Whether each utterance gets mean 0 and variance 1.
    """

    sample_rate: int = 16000
    normalize: bool = True

    @property
    def dim(self) -> int:
        return 1

    @property
    def step_ms(self) -> float:
        return 1000 / self.sample_rate

    def extract(self, samples: np.ndarray) -> np.ndarray:
        """[samples, 1]. Audio of less than 25 ms is filled up with silence."""
        import numpy as np

        samples = np.pad(samples, (0, max(round(_SHORTEST_SECONDS * self.sample_rate) - len(samples), 0)))
        if self.normalize:
            samples = (samples - samples.mean()) / np.sqrt(samples.var() + _VARIANCE_FLOOR)
        return samples[:, None].astype(np.float32)


@dataclass(frozen=True)
class WhisperMel:
    """Whisper's log-mel features. Each utterance is filled up with silence to 30 s, which is 3,000 frames.

    Args:
        num_mel_bins: The number of features in a frame.
    """

    num_mel_bins: int = 80

    @property
    def sample_rate(self) -> int:
        return 16000

    @property
    def dim(self) -> int:
        return self.num_mel_bins

    @property
    def step_ms(self) -> float:
        return 10.0

    def extract(self, samples: np.ndarray) -> np.ndarray:
        """[3000, bins] from mono samples."""
        import numpy as np

        from recipe.speech.audio.spectra import Framing, mel_powers

        rate, framing = self.sample_rate, Framing(size=400, window=400, step=160, center=False)
        if len(samples) > MAX_WHISPER_SECONDS * rate:
            raise DataError(f"Whisper takes at most 30 s at a time, not {len(samples) / rate:.1f} s. Cut it at pauses.")
        filled = np.pad(samples, (0, MAX_WHISPER_SECONDS * rate - len(samples)))
        frames = framing.frames(np.pad(filled, framing.size // 2, "reflect"))[:-1]
        levels = np.log10(np.maximum(mel_powers(framing, frames, rate, self.num_mel_bins, 0, rate / 2), 1e-10))
        return (np.maximum(levels, levels.max() - _WHISPER_RANGE) + 4) / 4
