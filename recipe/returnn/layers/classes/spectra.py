"""Features from audio samples."""

import numpy as np

from recipe.base.errors import NetworkError
from recipe.base.options import Count, NonNegative
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Rfft, Window
from recipe.returnn.layers.classes.axes import non_batch_axis
from recipe.returnn.layers.projection import project
from recipe.returnn.netdict.axes import feature_of
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.matching import squeeze
from recipe.returnn.netdict.registry import layer_class


@layer_class("stft")
def stft(layer: Layer, *, frame_shift: Count, frame_size: Count, fft_size: Count | None = None) -> Tensor:
    """The complex spectrum of each whole frame, under a Hann window. The activation `abs` gives its magnitude."""
    x, fft_size = layer.input, fft_size or frame_size
    time = non_batch_axis(layer, x, "T")
    if x.type.feature is not None and x.type.feature.size != 1:
        raise NetworkError(f"needs one sample for each time step, unlike {x.type}")
    if fft_size < frame_size:
        raise NetworkError(f"fft_size {fft_size} must be at least frame_size {frame_size}")
    x = squeeze(x, *filter(None, [x.type.feature]))
    frames, samples = Window(time, frame_size, frame_shift, 1, same=False).out, layer.dim("samples", frame_size)
    x = F.take(x, time, F.add(F.mul(F.positions(frames, x), frame_shift), F.positions(samples, x)))
    # TensorFlow's window is periodic for an even size, and symmetric for an odd one.
    hann = np.hanning(frame_size + 1 - frame_size % 2)[:frame_size]
    return Rfft(samples, layer.dim("out", fft_size // 2 + 1), fft_size)(F.mul(x, F.constant(hann, dims=[samples])))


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
