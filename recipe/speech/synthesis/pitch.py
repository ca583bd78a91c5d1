"""The pitch contour of speech, from Kaldi's pitch tracker."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from recipe.speech.frontends.log_mel import FULL_SCALE

if TYPE_CHECKING:
    import numpy as np

LOWEST_HERTZ, HIGHEST_HERTZ = 50, 500
_UNVOICED_HERTZ = 150  # for an utterance without any voiced frame
_VOICED_CORRELATION = 0.7
# Kaldi's voicing feature falls as the normalised cross-correlation rises.
_VOICED_FEATURE = 2 * ((1.0001 - _VOICED_CORRELATION) ** 0.15 - 1)


@dataclass(frozen=True, kw_only=True)
class LogPitch:
    """A front end that gives the natural logarithm of the fundamental frequency in Hz.

    Unvoiced frames are interpolated from their voiced neighbours. The arguments are those of `LogMel`, and with the
    same values both give the same frames.
    """

    sample_rate: int = 16000
    window_ms: float = 25.0
    step_ms: float = 10.0
    dim: ClassVar[int] = 1

    def extract(self, samples: np.ndarray) -> np.ndarray:
        """[frames, 1] from mono samples."""
        # Imported here, so that loading an experiment doesn't wait for them.
        import kaldi_native_fbank as knf
        import numpy as np

        tracking, output = knf.PitchExtractionOptions(), knf.ProcessPitchOptions()
        tracking.samp_freq, tracking.min_f0, tracking.max_f0 = self.sample_rate, LOWEST_HERTZ, HIGHEST_HERTZ
        tracking.frame_length_ms, tracking.frame_shift_ms = self.window_ms, self.step_ms
        output.add_normalized_log_pitch, output.add_delta_pitch, output.add_raw_log_pitch = False, False, True
        tracked = knf.compute_and_process_kaldi_pitch(tracking, output, (samples * FULL_SCALE).data).reshape(-1, 2)
        voiced = np.flatnonzero(tracked[:, 0] < _VOICED_FEATURE)
        window, step = (int(self.sample_rate * each / 1000) for each in (self.window_ms, self.step_ms))
        frames = np.arange(max((len(samples) - window) // step, 0) + 1)
        if not len(voiced):
            return np.full((len(frames), 1), math.log(_UNVOICED_HERTZ), np.float32)
        return np.interp(frames, voiced, tracked[voiced, 1]).astype(np.float32)[:, None]
