"""Non-autoregressive speech synthesis: from phonemes and a speaker, through durations and pitch, to mel features.

The net dicts that it makes are a part of job ids, so the same arguments must keep giving the same net dict.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from recipe.returnn import nn
from recipe.returnn.netdict.extern_data import Dtype
from recipe.speech.synthesis.pitch import HIGHEST_HERTZ, LOWEST_HERTZ

MAX_DURATION = 500  # frames of one phoneme or pause
# About the mean and the deviation of the targets, so that the layers start on the right scale.
_MEL_MEAN, _MEL_DEVIATION = -5.0, 3.0
_LOG_PITCH_MEAN, _LOG_PITCH_DEVIATION = math.log(150), 0.3
_LOG_DURATION_MEAN = 2.0
_PITCH_BINS = 128


@dataclass(frozen=True)
class Sentence:
    """What is to be said, and by whom. Each tensor has the batch dim besides the dims named here.

    Attributes:
        phonemes: Labels along `time`. Label 0 is a pause, which stands between all words and at both ends.
        speaker: One label.
        time: The dim of the phonemes.
    """

    phonemes: nn.Tensor
    speaker: nn.Tensor
    time: nn.Dim


@dataclass(frozen=True)
class Speech:
    """How a sentence was said. Each tensor has the batch dim besides the dims named here.

    Attributes:
        durations: The whole number of frames of each phoneme, along the sentence's `time`. A pause may have none.
        pitch: The natural logarithm of the fundamental frequency in Hz, along `time`.
        mel: Log-mel energies relative to the utterance's mean energy, along `time` and the features.
        time: The dim of the frames.
    """

    durations: nn.Tensor
    pitch: nn.Tensor
    mel: nn.Tensor
    time: nn.Dim


class Synthesizer(nn.Module, ABC):
    """The base class of speech synthesisers: a module with training losses, which predicts mel features.

    A subclass is constructed as `Model(phonemes, speakers, features, **options)`, from these three dims.
    """

    @abstractmethod
    def mark_losses(self, sentence: Sentence, speech: Speech) -> None:
        """Calls `mark_as_loss` on each training loss."""

    @abstractmethod
    def synthesize(self, sentence: Sentence) -> nn.Tensor:
        """Log-mel features with the dims batch, frames and features. Their loudness doesn't matter."""


class ConvStack(nn.Module):
    """Residual convolutions over time, with layer normalisation before each and after the last.

    Args:
        dim: The feature dim of the input and the output.
        num_layers: The number of convolutions.
        kernel_size: Their width.
        dropout: The rate of dropout on each residual branch.
    """

    def __init__(self, dim: nn.Dim, num_layers: int, kernel_size: int, dropout: float = 0.0) -> None:
        self.dropout = dropout
        self.convs = [nn.Conv1d(dim, dim, kernel_size, padding="same") for _ in range(num_layers)]
        self.norms = [nn.LayerNorm(dim) for _ in range(num_layers)]
        self.final_norm = nn.LayerNorm(dim)

    def __call__(self, x: nn.Tensor, *, time: nn.Dim) -> nn.Tensor:
        for norm, conv in zip(self.norms, self.convs, strict=True):
            x += nn.dropout(nn.relu(conv(norm(x), in_spatial_dim=time)[0]), self.dropout)
        return self.final_norm(x)


class VariancePredictor(nn.Module):
    """Predicts one number for each position, such as a duration or a pitch, with two narrow convolutions."""

    def __init__(self, in_dim: nn.Dim, dropout: float) -> None:
        hidden, self.one = nn.FeatureDim("predictor", 32), nn.FeatureDim("prediction", 1)
        self.narrow, self.convs = nn.Linear(in_dim, hidden), ConvStack(hidden, 2, 5, dropout)
        self.output = nn.Linear(hidden, self.one)

    def __call__(self, x: nn.Tensor, *, time: nn.Dim) -> nn.Tensor:
        return nn.squeeze(self.output(self.convs(self.narrow(x), time=time)), axis=self.one)


class ConvSynthesizer(Synthesizer):
    """A synthesiser in the manner of FastSpeech 2, with convolutions in place of self-attention.

    An encoder reads the phonemes, and each of its outputs is repeated for the phoneme's duration. A decoder makes mel
    features of these and the pitch. Training takes the true durations and pitch, and learns to predict both.

    Args:
        phonemes: The dim of the phonemes, with the pause. `asr.train_synthesizer` supplies it, and the next two.
        speakers: The dim of the speakers.
        features: The dim of the mel bins.
        dim: The number of channels.
        encoder_layers: The number of convolutions over the phonemes.
        decoder_layers: The number of convolutions over the frames.
        kernel_size: The width of both.
        dropout: The rate of dropout on the convolutions over the phonemes.
    """

    def __init__(
        self,
        phonemes: nn.Dim,
        speakers: nn.Dim,
        features: nn.Dim,
        *,
        dim: int = 128,
        encoder_layers: int = 3,
        decoder_layers: int = 4,
        kernel_size: int = 3,
        dropout: float = 0.1,
    ) -> None:
        model, self.features = nn.FeatureDim("model", dim), features
        self.pitch_bins = nn.FeatureDim("pitch-bins", _PITCH_BINS)
        self.phoneme, self.speaker, self.voice = (nn.Embedding(each, model) for each in (phonemes, speakers, speakers))
        self.encoder = ConvStack(model, encoder_layers, kernel_size, dropout)
        self.duration_predictor = VariancePredictor(model, dropout)
        self.progress = nn.Linear(model, model)
        self.pitch_predictor = VariancePredictor(model, 0.0)
        self.pitch = nn.Embedding(self.pitch_bins, model)
        self.decoder = ConvStack(model, decoder_layers, kernel_size)
        self.envelope, self.voicing = nn.Linear(model, features), nn.Linear(model, features)
        self.harmonics = nn.Embedding(self.pitch_bins, features)

    def mark_losses(self, sentence: Sentence, speech: Speech) -> None:
        encoded, log_durations = self._encode(sentence)
        nn.square(log_durations - nn.log(nn.cast(speech.durations, "float32") + 1)).mark_as_loss("duration")
        upsampled, pitch = self._upsample(encoded, sentence, speech.durations, speech.time)
        abs(pitch - speech.pitch).mark_as_loss("pitch")
        mel = self._decode(upsampled, speech.pitch, speech.time)
        nn.reduce(abs(mel - speech.mel), mode="mean", axis=self.features).mark_as_loss("mel")

    def synthesize(self, sentence: Sentence) -> nn.Tensor:
        encoded, log_durations = self._encode(sentence)
        frames = nn.minimum(nn.floor(nn.exp(log_durations) - 0.5), MAX_DURATION)
        # Only a pause may be left out.
        durations = nn.maximum(nn.cast(frames, "int32"), nn.cast(sentence.phonemes != 0, "int32"))
        time = nn.SpatialDim("frames")
        return self._decode(*self._upsample(encoded, sentence, durations, time), time)

    def _encode(self, sentence: Sentence) -> tuple[nn.Tensor, nn.Tensor]:
        """A vector for each phoneme, and the logarithm of one more than its predicted duration."""
        encoded = self.encoder(self.phoneme(sentence.phonemes) + self.speaker(sentence.speaker), time=sentence.time)
        return encoded, self.duration_predictor(encoded, time=sentence.time) + _LOG_DURATION_MEAN

    def _upsample(
        self, encoded: nn.Tensor, sentence: Sentence, durations: nn.Tensor, time: nn.Dim
    ) -> tuple[nn.Tensor, nn.Tensor]:
        """A vector for each frame, and its predicted pitch."""

        def repeated(x: nn.Tensor) -> nn.Tensor:
            return nn.repeat(x, repetitions=durations, axis=sentence.time, out_dim=time)[0]

        lengths = nn.cast(durations, "float32")
        starts = repeated(nn.cumsum(lengths, axis=sentence.time) - lengths)
        # From -1 to 1 within each phoneme, which lets a vector glide as a diphthong does.
        progress = (2 * (nn.range_over_dim(time, dtype="float32") - starts) + 1) / repeated(nn.maximum(lengths, 1)) - 1
        x = repeated(encoded + self.voice(sentence.speaker)) + repeated(self.progress(encoded)) * progress
        return x, self.pitch_predictor(x, time=time) * _LOG_PITCH_DEVIATION + _LOG_PITCH_MEAN

    def _decode(self, upsampled: nn.Tensor, pitch: nn.Tensor, time: nn.Dim) -> nn.Tensor:
        share = (pitch - math.log(LOWEST_HERTZ)) / math.log(HIGHEST_HERTZ / LOWEST_HERTZ)
        index = nn.cast(nn.minimum(nn.maximum(share * _PITCH_BINS, 0), _PITCH_BINS - 1), "int32")
        bins = nn.set_sparse_dim(index, self.pitch_bins)
        x = self.decoder(upsampled + self.pitch(bins), time=time)
        # A source and a filter: the pitch alone decides where the harmonics lie, and the decoder how strong they are.
        return (self.envelope(x) + self.voicing(x) * self.harmonics(bins)) * _MEL_DEVIATION + _MEL_MEAN


# A class, or a `functools.partial` of one with its options. It is called once the dims are known.
MakeSynthesizer = Callable[[nn.Dim, nn.Dim, nn.Dim], Synthesizer]


def synthesizer_training_net(make: MakeSynthesizer, phonemes: nn.Dim, speakers: nn.Dim, features: nn.Dim) -> nn.Net:
    """The net with the losses of `make(phonemes, speakers, features)`. `data` has the mel features."""
    model = make(phonemes, speakers, features)
    with nn.Net(model) as net:
        sentence, time = _sentence(phonemes, speakers), nn.SpatialDim("time")
        mel = nn.get_extern_data("data", [nn.batch_dim, time, features])
        # A recording's loudness can't be told from its text.
        mel -= nn.log(nn.reduce(nn.exp(mel), mode="mean", axis=[time, features]))
        durations, one = _along(sentence.time, "durations", dtype="int32"), nn.FeatureDim("pitch", 1)
        pitch = nn.squeeze(_along(time, "pitch", one), axis=one)
        model.mark_losses(sentence, Speech(durations, pitch, mel, time))
    return net


def synthesis_net(make: MakeSynthesizer, phonemes: nn.Dim, speakers: nn.Dim, features: nn.Dim) -> nn.Net:
    """The net whose `output` has the mel features that `make(phonemes, speakers, features)` predicts."""
    model = make(phonemes, speakers, features)
    with nn.Net(model) as net:
        model.synthesize(_sentence(phonemes, speakers)).mark_as_default_output()
    return net


def _sentence(phonemes: nn.Dim, speakers: nn.Dim) -> Sentence:
    time, speaker_time = nn.SpatialDim("phoneme-time"), nn.SpatialDim("speaker-time")
    speaker = nn.get_extern_data("speaker", [nn.batch_dim, speaker_time], sparse_dim=speakers)
    labels = nn.get_extern_data("phonemes", [nn.batch_dim, time], sparse_dim=phonemes)
    return Sentence(labels, nn.squeeze(speaker, axis=speaker_time), time)


def _along(time: nn.Dim, key: str, *dims: nn.Dim, dtype: Dtype = "float32") -> nn.Tensor:
    """An input that comes on a time dim of its own. Each batch is checked to be as long in that as in `time`."""
    own_time = nn.SpatialDim(f"{key}-time")
    values = nn.get_extern_data(key, [nn.batch_dim, own_time, *dims], dtype=dtype)
    return nn.replace_dim(values, in_dim=own_time, out_dim=time)[0]
