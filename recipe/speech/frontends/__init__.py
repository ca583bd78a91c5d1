"""Front ends: from audio samples to the features that a network reads."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol, runtime_checkable

if TYPE_CHECKING:
    import numpy as np


@runtime_checkable
class Frontend(Protocol):
    """Feature extraction. Any object with these three members is a front end.

    Its class's code and its attributes are a part of the job ids, so editing either extracts the features again.

    Example:
        @dataclass(frozen=True)
        class LogSpectrum:
            sample_rate: int = 16000
            dim: int = 129

            def extract(self, samples):
                frames = np.lib.stride_tricks.sliding_window_view(samples, 256)[::160]
                return np.log(np.abs(np.fft.rfft(frames)) + 1e-3)
    """

    @property
    def sample_rate(self) -> int:
        """The rate in Hz to which all audio is resampled first."""

    @property
    def dim(self) -> int:
        """The number of features in a frame."""

    def extract(self, samples: np.ndarray) -> np.ndarray:
        """The features [frames, dim] of one utterance's mono samples, whose full scale is 1."""
