"""Features from audio samples."""

from typing import Literal

import numpy as np

from recipe.base.errors import NetworkError
from recipe.base.options import Count, NonNegative
from recipe.returnn.dims import Dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import InverseRfft, Rfft, Window
from recipe.returnn.graph.ops.shape import Reshape, Slice
from recipe.returnn.layers.classes.axes import non_batch_axis
from recipe.returnn.layers.classes.convolution import overlap_add
from recipe.returnn.layers.projection import project
from recipe.returnn.netdict.axes import feature_of
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.matching import squeeze
from recipe.returnn.netdict.registry import layer_class


@layer_class("stft")
def stft(layer: Layer, *, frame_shift: Count, frame_size: Count, fft_size: Count | None = None) -> Tensor:
    """The complex spectrum of each whole frame, under a Hann window. The activation `abs` gives its magnitude."""
    x = layer.input
    if x.type.feature is not None and x.type.feature.size != 1:
        raise NetworkError(f"needs one sample for each time step, unlike {x.type}")
    time, x = non_batch_axis(layer, x, "T"), squeeze(x, *filter(None, [x.type.feature]))
    return _spectra(layer, x, time, _hann(frame_size), frame_shift, fft_size or frame_size, "out")


@layer_class("multichannel_stft_layer")
def multichannel_stft(
    layer: Layer,
    *,
    frame_shift: Count,
    frame_size: Count,
    fft_size: Count,
    window: Literal["hanning", "blackman", "ones", "None"] = "hanning",
    nr_of_channels: Count = 1,
    use_rfft: Literal[True] = True,
    pad_last_frame: Literal[False] = False,
) -> Tensor:
    """`stft` of each feature, as of a microphone array's channels. The channels' spectra are concatenated."""
    x = layer.input
    if (channels := feature_of(x.type)).size != nr_of_channels:
        raise NetworkError(f"nr_of_channels is {nr_of_channels}, but the input is {x.type}")
    weights = {"hanning": _hann, "blackman": np.blackman}.get(window, np.ones)(frame_size)
    x = _spectra(layer, x, non_batch_axis(layer, x, "T"), weights, frame_shift, fft_size, "bins")
    bins = feature_of(x.type)
    return Reshape((channels, bins), (layer.dim("out", channels * bins),))(x)


@layer_class("istft")
def istft(layer: Layer, *, frame_shift: Count, frame_size: Count, fft_size: Count | None = None) -> Tensor:
    """The inverse of `stft`, by overlap-add: a signal with one feature. Its two ends fade in and out."""
    x, fft_size = layer.input, fft_size or frame_size
    if not frame_shift <= frame_size <= fft_size:
        raise NetworkError("frame_size must be from frame_shift to fft_size")
    frames, samples = non_batch_axis(layer, x, "T"), layer.dim("samples", fft_size)
    hann, taps = _hann(frame_size), layer.dim("taps", frame_size)
    # Each sample is divided by the squares of all the windows that cover it.
    phases = np.arange(frame_size) % frame_shift
    weights = hann / np.maximum(np.bincount(phases, hann**2)[phases], 1e-20)
    x = F.mul(Slice(samples, taps)(InverseRfft(feature_of(x.type), samples)(x)), F.constant(weights, dims=[taps]))
    x, spread = overlap_add(layer, x, Window(frames, frame_size, frame_shift, 1, same=False), taps)
    x = Slice(spread, frames * frame_shift + (frame_size - frame_shift))(x)
    return F.broadcast(x, [layer.out_dim(layer.dim("out", 1))])


def _hann(size: int) -> np.ndarray:
    """TensorFlow's window, which is periodic for an even size, and symmetric for an odd one."""
    return np.hanning(size + 1 - size % 2)[:size]


def _spectra(layer: Layer, x: Tensor, time: Dim, window: np.ndarray, shift: int, fft_size: int, role: str) -> Tensor:
    if fft_size < len(window):
        raise NetworkError(f"fft_size {fft_size} must be at least frame_size {len(window)}")
    frames, samples = Window(time, len(window), shift, 1, same=False).out, layer.dim("samples", len(window))
    x = F.take(x, time, F.add(F.mul(F.positions(frames, x), shift), F.positions(samples, x)))
    return Rfft(samples, layer.dim(role, fft_size // 2 + 1), fft_size)(F.mul(x, F.constant(window, dims=[samples])))


@layer_class("mel_filterbank")
def mel_filterbank(
    layer: Layer,
    *,
    sampling_rate: Count = 16_000,
    fft_size: Count = 1024,
    nr_of_filters: Count = 80,
    f_min: NonNegative | None = None,
    f_max: NonNegative | None = None,
) -> Tensor:
    """Triangular filters of height one, evenly spaced on the mel scale from `f_min` to `f_max`."""
    x, low, high = layer.input, f_min or 0, f_max or sampling_rate / 2
    bins, out = feature_of(x.type), layer.dim("out", nr_of_filters)
    if bins.size != fft_size // 2 + 1 or not x.type.is_float:
        raise NetworkError(f"fft_size {fft_size} goes with {fft_size // 2 + 1} real features, not {x.type}")
    if low >= high:
        raise NetworkError(f"f_min must be below f_max, which is {high:g}")
    mels = np.linspace(np.log1p(low / 700), np.log1p(high / 700), nr_of_filters + 2)
    corners, at = 700 * np.expm1(mels) * fft_size / sampling_rate, np.arange(fft_size // 2 + 1)
    filters = np.stack([np.interp(at, corners[n : n + 3], [0, 1, 0]) for n in range(nr_of_filters)], 1)
    return project(x, F.constant(filters, dims=[bins, out]), bins)
