"""Acoustic models for hybrid HMMs, and the nets that train them. They score each HMM state in each frame.

The net dicts that they make are a part of job ids, so the same arguments must keep giving the same net dict.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

from recipe.base.errors import ConfigError
from recipe.models.convolutional import ConvEncoder, NormalizedConv
from recipe.models.recognizer import LevelNorm
from recipe.returnn import NetworkError, nn
from recipe.returnn.graph.ops.automata import FIELDS

AUTOMATA = "hmm"  # the data key


class AcousticModel(nn.Module, ABC):
    """The base class of hybrid systems' networks. A subclass is constructed as `Model(features, labels, **options)`."""

    @abstractmethod
    def __call__(self, speech: nn.Tensor, *, time: nn.Dim) -> nn.Tensor:
        """The logits of the HMM states, with the dims batch, `time` and labels."""


MakeAcousticModel = Callable[[nn.Dim, nn.Dim], AcousticModel]


class FeedForwardHybrid(AcousticModel):
    """A few layers on a short window of frames. It sees too little to shift its labels in time, so it aligns well.

    Args:
        features: The dim of the input's features. The training step supplies it, and the next.
        labels: The dim of the HMM states.
        window: The number of frames that it sees.
        num_layers: The number of hidden layers.
        dim: Their size.
        dropout: The rate of dropout after each.
    """

    def __init__(
        self,
        features: nn.Dim,
        labels: nn.Dim,
        *,
        window: int = 7,
        num_layers: int = 2,
        dim: int = 192,
        dropout: float = 0.1,
    ) -> None:
        self.hidden, self.dropout, self.norm = nn.FeatureDim("hidden", dim), dropout, LevelNorm(features)
        self.window = NormalizedConv(features, self.hidden, window)
        self.layers = [nn.Linear(self.hidden, self.hidden) for _ in range(num_layers - 1)]
        self.states = nn.Linear(self.hidden, labels)

    def __call__(self, speech: nn.Tensor, *, time: nn.Dim) -> nn.Tensor:
        x, _ = self.window(self.norm(speech, time=time), in_spatial_dim=time)
        for layer in self.layers:
            x = nn.relu(layer(nn.dropout(x, self.dropout, axis=self.hidden)))
        return self.states(nn.dropout(x, self.dropout, axis=self.hidden))


class BlstmHybrid(AcousticModel):
    """Strided convolutions and bidirectional LSTMs. Each of their steps scores all the frames that it stands for.

    Args:
        features: The dim of the input's features. The training step supplies it, and the next.
        labels: The dim of the HMM states.
        num_layers: The number of BLSTM layers.
        dim: The units in each direction.
        conv_dim: The channels of the convolutions.
        conv_layers: The number of residual convolutions after the strided ones.
        strides: One subsampling convolution for each.
        dropout: The rate of dropout on the residual branches, and on the inputs of the LSTMs and the output layer.
        spec_augment: The options of `nn.specaugment`, or None for no masking.
        level_norm: Whether to start with a `LevelNorm`, which is for features that are not normalised.
    """

    def __init__(
        self,
        features: nn.Dim,
        labels: nn.Dim,
        *,
        num_layers: int,
        dim: int,
        conv_dim: int = 192,
        conv_layers: int = 1,
        strides: Sequence[int] = (2, 2),
        dropout: float = 0.1,
        spec_augment: Mapping[str, int] | None = None,
        level_norm: bool = False,
    ) -> None:
        if num_layers < 1:
            raise NetworkError("num_layers must be at least 1")
        self.labels, self.dropout, self.spec_augment = labels, dropout, spec_augment
        self.norm = LevelNorm(features) if level_norm else None
        channels, self.hidden = nn.FeatureDim("channels", conv_dim), nn.FeatureDim("hidden", dim)
        self.both = self.hidden + self.hidden
        self.convolutions = ConvEncoder(features, channels, strides=strides, num_layers=conv_layers, dropout=dropout)
        inputs = [channels, *[self.both] * (num_layers - 1)]
        self.forward_lstms = [nn.LSTM(each, self.hidden) for each in inputs]
        self.backward_lstms = [nn.LSTM(each, self.hidden) for each in inputs]
        self.phases = nn.FeatureDim("phases", math.prod(strides))
        self.states = nn.Linear(self.both, self.phases * labels)

    def __call__(self, speech: nn.Tensor, *, time: nn.Dim) -> nn.Tensor:
        if self.norm is not None:
            speech = self.norm(speech, time=time)
        if self.spec_augment is not None:
            speech = nn.specaugment(speech, spatial_dim=time, feature_dim=None, **self.spec_augment)
        x, steps = self.convolutions(speech, in_spatial_dim=time)
        for forward, backward in zip(self.forward_lstms, self.backward_lstms, strict=True):
            x = nn.dropout(x, self.dropout, axis=[nn.batch_dim, forward.in_dim])
            ahead, behind = forward(x, spatial_dim=steps)[0], backward(x, spatial_dim=steps, direction=-1)[0]
            x, _ = nn.concat((ahead, self.hidden), (behind, self.hidden), out_dim=self.both)
        logits = self.states(nn.dropout(x, self.dropout, axis=[nn.batch_dim, self.both]))
        logits = nn.split_dims(logits, axis=self.phases * self.labels, dims=[self.phases, self.labels])
        logits, frames = nn.merge_dims(logits, axes=[steps, self.phases])
        return nn.slice(logits, axis=frames, size=time)[0]


def automaton_dims() -> list[nn.Dim]:
    """New dims for an input that has an automaton for each sequence."""
    return [nn.batch_dim, nn.SpatialDim("arcs"), nn.FeatureDim("arc", len(FIELDS))]


def full_sum_net(make: MakeAcousticModel, features: nn.Dim, labels: nn.Dim, **scales: float) -> nn.Net:
    """The net that trains on all paths through the automata in `hmm`. `scales` are options of the loss `full_sum`."""
    model = make(features, labels)
    with nn.Net(model) as net:
        logits, _ = _logits(model, features, labels)
        automata = nn.get_extern_data(AUTOMATA, automaton_dims())
        logits.mark_as_loss("full_sum", loss="full_sum", target=automata, input_type="logits", **scales)
    return net


def framewise_net(make: MakeAcousticModel, features: nn.Dim, labels: nn.Dim, *, label_smoothing: float) -> nn.Net:
    """The net that trains on the state of each frame in `classes`."""
    model = make(features, labels)
    with nn.Net(model) as net:
        logits, time = _logits(model, features, labels)
        states = nn.get_extern_data("classes", [nn.batch_dim, time], sparse_dim=labels)
        logits.mark_as_loss("ce", loss="ce", target=states, input_type="logits", label_smoothing=label_smoothing)
    return net


def _logits(model: AcousticModel, features: nn.Dim, labels: nn.Dim) -> tuple[nn.Tensor, nn.Dim]:
    """The logits and their time dim. It marks the log posteriors as the net's `output`."""
    if not isinstance(model, AcousticModel):
        raise ConfigError(f"{type(model).__name__} is no AcousticModel, so it can't score the states of an HMM")
    time = nn.SpatialDim("time")
    logits = model(nn.get_extern_data("data", [nn.batch_dim, time, features]), time=time)
    if set(logits.dims) != {nn.batch_dim, time, labels}:
        raise NetworkError(f"{type(model).__name__} must give logits for each frame of its input, not {logits.type}")
    logits = nn.as_feature(logits, labels)
    nn.log_softmax(logits, axis=labels).mark_as_default_output()
    return logits, time
