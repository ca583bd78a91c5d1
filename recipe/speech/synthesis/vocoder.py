"""From log-mel features back to audio, by the fast Griffin-Lim algorithm."""

import kaldi_native_fbank as knf
import numpy as np

from recipe.speech.frontends.log_mel import LOWEST_HERTZ, LogMel

PEAK = 0.7  # of full scale
_MOMENTUM = 0.9
_TINY = 1e-20


class GriffinLim:
    """Finds audio whose features are the given ones, but for its loudness.

    Each iteration keeps the phases of the audio so far, and scales its magnitudes towards the mel energies. The detail
    within a mel bin is thus left free, which fits better than magnitudes that are fixed beforehand.

    Args:
        frontend: What the features are. It must not normalise them.
        iterations: The number of passes.
    """

    def __init__(self, frontend: LogMel, iterations: int) -> None:
        framing, bins = knf.FrameExtractionOptions(), knf.MelBanksOptions()
        framing.samp_freq, framing.frame_length_ms = frontend.sample_rate, frontend.window_ms
        bins.num_bins, bins.low_freq = frontend.dim, LOWEST_HERTZ
        self._iterations, self._step = iterations, int(frontend.sample_rate * frontend.step_ms / 1000)
        self._window = np.array(knf.FeatureWindowFunction(framing).window, np.float32)
        filters = knf.MelBanks(bins, framing).get_matrix()
        self._fft_size = 2 * (filters.shape[1] - 1)
        emphasis = np.abs(np.fft.rfft([1, -framing.preemph_coeff], self._fft_size)) ** 2
        self._to_mel = (filters * emphasis).T.astype(np.float32)
        self._from_mel = filters / np.maximum(filters.sum(axis=0), _TINY)

    def __call__(self, log_mel: np.ndarray) -> np.ndarray:
        """Mono samples with the peak `PEAK` from [frames, bins]. The same features always give the same samples."""
        if not len(log_mel):
            return np.zeros(len(self._window), np.float32)
        energies = np.exp(log_mel - log_mel.max())
        overlap = self._overlap_add(np.tile(self._window**2, (len(energies), 1)))
        # Near the two ends, the windows are too faint to divide by.
        overlap = np.maximum(overlap, 0.1 * overlap.max())
        samples: np.ndarray = np.random.RandomState(0).standard_normal(len(overlap)).astype(np.float32)
        previous = samples
        for iteration in range(self._iterations):
            frames = np.lib.stride_tricks.sliding_window_view(samples, len(self._window))[:: self._step]
            spectra = np.fft.rfft(frames * self._window, self._fft_size)
            gains = energies / ((spectra.real**2 + spectra.imag**2) @ self._to_mel + _TINY)
            frames = np.fft.irfft(spectra * (np.sqrt(gains) @ self._from_mel))[:, : len(self._window)]
            fitted = self._overlap_add(frames * self._window) / overlap
            samples = fitted + _MOMENTUM * (fitted - previous) if iteration else fitted
            previous = fitted
        return previous * (PEAK / np.abs(previous).max(initial=_TINY))

    def _overlap_add(self, frames: np.ndarray) -> np.ndarray:
        (count, size), step = frames.shape, self._step
        rows = np.zeros((count + size // step, step), np.float32)
        for row, start in enumerate(range(0, size, step)):
            piece = frames[:, start : start + step]
            rows[row : row + count, : piece.shape[1]] += piece
        return rows.ravel()[: (count - 1) * step + size]
