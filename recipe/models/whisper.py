"""Whisper (Radford et al., 2022).

The net dict that it makes is a part of job ids, so the same arguments must keep giving the same net dict.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from recipe.base.errors import near_match
from recipe.models.language_models import END, LanguageModel, with_end
from recipe.models.recognizer import Recognizer
from recipe.models.searches import search_by_label
from recipe.returnn import NetworkError, nn

_NORM_EPSILON = 1e-5
_IMPOSSIBLE = float("-inf")


@dataclass(frozen=True, kw_only=True)
class WhisperArchitecture:
    """The sizes of a model, under their names in a Hugging Face `config.json`. The defaults are the tiny model's."""

    d_model: int = 384
    encoder_layers: int = 4
    encoder_attention_heads: int = 6
    encoder_ffn_dim: int = 1536
    decoder_layers: int = 4
    decoder_attention_heads: int = 6
    decoder_ffn_dim: int = 1536
    max_source_positions: int = 1500
    max_target_positions: int = 448


@dataclass(frozen=True, kw_only=True)
class WhisperTokens:
    """The labels that steer Whisper's decoder.

    Attributes:
        start: Starts the prompt. It and all labels after it are special, and no part of a text.
        languages: By code, such as "de". A model for English alone has none.
        tasks: For "transcribe" and "translate". A model for English alone has none.
        no_timestamps: Ends the prompt.
        suppressed: Labels that a search never gives, such as brackets and music notes.
        suppressed_first: Labels that it doesn't start with.
    """

    start: int
    languages: Mapping[str, int]
    tasks: Mapping[str, int]
    no_timestamps: int
    suppressed: Sequence[int] = ()
    suppressed_first: Sequence[int] = ()

    def prompt(self, language: str | None, task: str) -> list[int | None]:
        """The labels before the text. None stands for a language that the model is to detect."""
        if not self.languages:
            if language not in (None, "en") or task != "transcribe":
                raise NetworkError("this Whisper model only transcribes English")
            return [self.start, self.no_timestamps]
        for kind, name, known in (("language", language, self.languages), ("task", task, self.tasks)):
            if name is not None and name not in known:
                raise NetworkError(f"Whisper has no {kind} {name!r}.{near_match(name, known)}")
        return [
            self.start,
            None if language is None else self.languages[language],
            self.tasks[task],
            self.no_timestamps,
        ]


class _Stack(nn.Module):
    """A table of absolute positions, Transformer layers and a last norm."""

    def __init__(self, dim: nn.Dim, length: int, layers: list[nn.TransformerLayer]) -> None:
        self.places = nn.FeatureDim("places", length)
        self.positions = nn.Parameter([self.places, dim], initial="glorot_uniform")
        self.layers, self.norm = layers, nn.LayerNorm(dim, eps=_NORM_EPSILON)

    def __call__(
        self, x: nn.Tensor, index: nn.Tensor, time: nn.Dim, encoded: nn.Tensor | None, frames: nn.Dim | None
    ) -> nn.Tensor:
        x += nn.gather(self.positions, position=index, axis=self.places)
        for block in self.layers:
            x = block(x, spatial_dim=time, encoder=encoded, encoder_spatial_dim=frames)
        return self.norm(x)


class Whisper(Recognizer):
    """An attention encoder-decoder. `asr.get_pretrained` gives it with its architecture, tokens and weights.

    Args:
        features: The dim of the bins, from the front end `WhisperMel`. `asr.fine_tune` supplies it, and the next.
        labels: The dim of the labels.
        architecture: The sizes.
        tokens: The special labels.
        language: A code such as "de". With None a search detects the language, and the model can't be trained.
        task: "transcribe", or "translate" into English.
        dropout: The rate of dropout in training.
        spec_augment: The options of `nn.specaugment`, or None for no masking.
    """

    has_fixed_vocabulary = True  # Its prompt is made of labels.

    def __init__(
        self,
        features: nn.Dim,
        labels: nn.Dim,
        *,
        architecture: WhisperArchitecture,
        tokens: WhisperTokens,
        language: str | None = None,
        task: str = "transcribe",
        dropout: float = 0.0,
        spec_augment: Mapping[str, int] | None = None,
    ) -> None:
        sizes, dim = architecture, nn.FeatureDim("model", architecture.d_model)
        self.labels, self.model_dim, self.spec_augment = labels, dim, spec_augment
        self.tokens, self.prompt = tokens, tokens.prompt(language, task)

        def layers(count: int, heads: int, size: int, *, causal: bool) -> list[nn.TransformerLayer]:
            ff_dim = nn.FeatureDim("ff", size)
            return [
                nn.TransformerLayer(
                    dim,
                    causal=causal,
                    encoder_dim=dim if causal else None,
                    num_heads=heads,
                    ff_dim=ff_dim,
                    ff_activation=nn.gelu,
                    dropout=dropout,
                    att_dropout=0.0,
                    norm_eps=_NORM_EPSILON,
                )
                for _ in range(count)
            ]

        self.convs = [nn.Conv1d(features, dim, 3, padding="valid"), nn.Conv1d(dim, dim, 3, padding="valid", strides=2)]
        encoder = layers(sizes.encoder_layers, sizes.encoder_attention_heads, sizes.encoder_ffn_dim, causal=False)
        decoder = layers(sizes.decoder_layers, sizes.decoder_attention_heads, sizes.decoder_ffn_dim, causal=True)
        self.encoder = _Stack(dim, sizes.max_source_positions, encoder)
        self.encoder.positions.trainable = False  # They are sinusoids.
        self.embedding = nn.Embedding(labels, dim)
        self.decoder = _Stack(dim, sizes.max_target_positions, decoder)

    def encode(self, speech: nn.Tensor, *, time: nn.Dim) -> tuple[nn.Tensor, nn.Dim]:
        """The encoder's output, and the dim of its frames."""
        x = speech
        if self.spec_augment is not None:
            x = nn.specaugment(x, spatial_dim=time, feature_dim=None, **self.spec_augment)
        for conv in self.convs:
            x, time = nn.pad(x, axis=time, padding=(1, 1))
            x, time = conv(x, in_spatial_dim=time)
            x = nn.gelu(x)
        return self.encoder(x, nn.range_over_dim(time), time, None, None), time

    def mark_losses(self, speech: nn.Tensor, labels: nn.Tensor, *, time: nn.Dim, label_time: nn.Dim) -> None:
        for label in reversed(self.prompt[1:]):
            if label is None:
                raise NetworkError("to train Whisper, give it the language, as in get_pretrained(..., language='de')")
            labels, label_time = nn.pad(labels, axis=label_time, padding=(1, 0), value=label)
        before, steps = nn.pad(labels, axis=label_time, padding=(1, 0), value=self.tokens.start)
        logits = self._logits(before, nn.range_over_dim(steps), steps, *self.encode(speech, time=time))
        logits.mark_as_loss("attention", loss="ce", target=with_end(labels, label_time)[0], input_type="logits")

    def search(self, speech: nn.Tensor, *, time: nn.Dim, beam_size: int, lm: LanguageModel | None) -> nn.Tensor:
        if lm is not None:
            raise NetworkError("Whisper can't be searched with a neural language model, which doesn't know its prompt")
        encoded, frames = self.encode(speech, time=time)
        every_label, tokens = nn.range_over_dim(self.labels), self.tokens
        is_text = (every_label < tokens.start) & ~self._is_among(tokens.suppressed)
        # The search spells out the prompt too, which lets it choose the language.
        allowed = [self._is_among(tokens.languages.values() if each is None else [each]) for each in self.prompt[1:]]
        allowed.append(is_text & ~self._is_among(tokens.suppressed_first))

        def scores_after(label: nn.Tensor, step: nn.Tensor) -> nn.Tensor:
            label = nn.where(label == END, tokens.start, label)
            logits = self._logits(label, step, nn.single_step_dim, encoded, frames)
            is_allowed = is_text
            for index, mask in enumerate(allowed):
                is_allowed = nn.where(step == index, mask, is_allowed)
            return nn.log_softmax(nn.where(is_allowed, logits, _IMPOSSIBLE), axis=self.labels)

        # Whisper's own decoder stops at half of its positions too.
        longest = nn.FeatureDim("longest", self.decoder.places.fixed_size // 2)
        return search_by_label(
            scores_after, labels=self.labels, max_length=longest, beam_size=beam_size, with_step=True
        )

    def _logits(
        self, labels: nn.Tensor, index: nn.Tensor, steps: nn.Dim, encoded: nn.Tensor, frames: nn.Dim
    ) -> nn.Tensor:
        x = self.decoder(self.embedding(labels), index, steps, encoded, frames)
        return nn.as_feature(nn.dot(x, self.embedding.weight, reduce=self.model_dim), self.labels)

    def _is_among(self, labels: Iterable[int]) -> nn.Tensor:
        listed = sorted(labels) or [-1]
        chosen = nn.constant(listed, [dim := nn.FeatureDim("listed", len(listed))])
        matches = nn.combine(nn.range_over_dim(self.labels), "==", chosen, allow_broadcast_all_sources=True)
        return nn.reduce(matches, mode="any", axis=dim)
