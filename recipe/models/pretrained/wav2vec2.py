"""wav2vec2, HuBERT and XLS-R from Hugging Face's files."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from recipe.base.errors import DataError
from recipe.base.options import Count, Natural
from recipe.models.pretrained.family import Family
from recipe.models.pretrained.source import Source
from recipe.models.wav2vec2 import Wav2Vec2Architecture, Wav2Vec2Ctc
from recipe.returnn.data.vocabulary import check_indices
from recipe.speech.frontends.pretrained import Waveform
from recipe.speech.tokenizers.labels import END

if TYPE_CHECKING:
    import numpy as np

    from recipe.models.pretrained.weights import Params, Weights

_NEVER = -1e4  # as a logit
_BATCH_SECONDS = 16


@dataclass(frozen=True, kw_only=True)
class _Features:
    sampling_rate: Count = 16000
    do_normalize: bool = True


@dataclass(frozen=True, kw_only=True)
class _Head:
    vocab_size: Count
    pad_token_id: Natural = 0  # It is CTC's blank.


class Wav2Vec2Family(Family):
    """A CTC head's labels are reordered, as here the end label is first and the blank last."""

    frozen: tuple[str, ...] = (
        "encoder.features",
        "encoder.feature_norm",
        "encoder.projection",
        "encoder.mask_embedding",
        "encoder.positions",
    )
    learning_rate = 1e-4

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._require(self.config, hidden_act="gelu", feat_extract_activation="gelu")
        self._require(self.config, add_adapter=False, adapter_attn_dim=None, conv_pos_batch_norm=False)
        self._sizes = sizes = self._parsed(Wav2Vec2Architecture, self.config)
        if not 0 < len(sizes.conv_dim) == len(sizes.conv_kernel) == len(sizes.conv_stride):
            raise DataError(f"{source.place}: conv_dim, conv_kernel and conv_stride must have the same length")
        self.model = partial(Wav2Vec2Ctc, architecture=sizes)
        features = self._parsed(_Features, self._feature_settings(), "preprocessor_config.json")
        self.frontend = Waveform(features.sampling_rate, features.do_normalize)
        self.batch_size = _BATCH_SECONDS * features.sampling_rate
        self.step_flops = _step_flops(sizes, self.batch_size)
        self.frozen = tuple(
            path for path in self.frozen if sizes.feat_proj_layer_norm or path != "encoder.feature_norm"
        )
        self._rows: dict[str, int | None] = {}  # for each of our labels, its row in the stored head
        self.num_labels = None
        if "ForCTC" in str(self.config.get("architectures")):
            self._head = self._parsed(_Head, self.config)
            self._rows = self._read_labels()
            self.num_labels = len(self._rows)

    def vocabulary(self, tokenizer_file: object) -> dict[str, object]:
        # Without an unknown label, a transcript in another case or script is refused, and doesn't become all unknown.
        return {"class": "CharacterTargets", "labels": list(self._rows), "unknown_label": None}

    def _read_labels(self) -> dict[str, int | None]:
        settings = self.source.json("tokenizer_config.json", optional=True)
        self._require(settings, tokenizer_class="Wav2Vec2CTCTokenizer")
        stored = self.source.json("vocab.json") | self.source.json("added_tokens.json", optional=True)
        tokens = {row: token for token, row in check_indices(stored, self.source.required("vocab.json")).items()}
        delimiter = settings.get("word_delimiter_token", "|")
        delimiter = delimiter.get("content") if isinstance(delimiter, dict) else delimiter
        rows: dict[str, int | None] = {END: None}
        for row in range(self._head.vocab_size):
            if row != self._head.pad_token_id:
                token = tokens.get(row, f"<{row}>")
                is_lowered = settings.get("do_lower_case") and len(token) == 1
                rows[" " if token == delimiter else token.lower() if is_lowered else token] = row
        return rows

    def _renamed(self, weights: Weights) -> Params:
        from recipe.models.pretrained.weights import flattened

        sizes, modules = self._sizes, {}
        for index in range(len(sizes.conv_dim)):
            stored = f"feature_extractor.conv_layers.{index}"
            modules[f"features.convs.{index}"] = weights.conv(f"{stored}.conv", with_bias=sizes.conv_bias)
            if index == 0 or sizes.feat_extract_norm == "layer":
                modules[f"features.norms.{index}"] = weights.norm(f"{stored}.layer_norm")
        if sizes.feat_proj_layer_norm:
            modules["feature_norm"] = weights.norm("feature_projection.layer_norm")
        modules["projection"] = weights.linear("feature_projection.projection")
        modules["positions"] = _without_weight_norm(weights, "encoder.pos_conv_embed.conv")
        modules["norm"] = weights.norm("encoder.layer_norm")
        for index in range(sizes.num_hidden_layers):
            stored = f"encoder.layers.{index}"
            modules[f"layers.{index}"] = flattened(
                {
                    "self_att.qkv": weights.projections(f"{stored}.attention", "qkv", sizes.num_attention_heads),
                    "self_att.proj": weights.linear(f"{stored}.attention.out_proj"),
                    "self_att_norm": weights.norm(f"{stored}.layer_norm"),
                    "ff.linear_ff": weights.linear(f"{stored}.feed_forward.intermediate_dense"),
                    "ff.linear_out": weights.linear(f"{stored}.feed_forward.output_dense"),
                    "ff_norm": weights.norm(f"{stored}.final_layer_norm"),
                }
            )
        encoder = flattened(modules)
        # Only training reads it, and many fine-tuned models were saved without it.
        has_mask = "masked_spec_embed" in weights
        encoder["mask_embedding"] = weights["masked_spec_embed"] if has_mask else 0 * encoder["norm.bias"]
        return flattened({"encoder": encoder, "ctc": self._reordered(weights.linear("lm_head")) if self._rows else {}})

    def _reordered(self, head: Params) -> Params:
        rows = [*self._rows.values(), self._head.pad_token_id]
        if head["bias"].shape != (self._head.vocab_size,) or self._head.pad_token_id >= self._head.vocab_size:
            raise DataError(f"{self.source.place}: lm_head doesn't fit vocab_size and pad_token_id in config.json")
        weight, bias = (head[name][..., [row or 0 for row in rows]] for name in ("weight", "bias"))
        if rows[0] is None:  # The model has no end label, which CTC never gives anyway.
            weight[:, 0], bias[0] = 0, _NEVER
        return {"weight": weight, "bias": bias}


def _step_flops(sizes: Wav2Vec2Architecture, samples: int) -> float:
    """A weight takes two operations a frame, and with the backward pass six."""
    flops, frames, channels = 0.0, float(samples), 1
    for dim, width, stride in zip(sizes.conv_dim, sizes.conv_kernel, sizes.conv_stride, strict=True):
        frames /= stride
        flops, channels = flops + 2 * frames * channels * width * dim, dim
    layer_weights = sizes.hidden_size * (4 * sizes.hidden_size + 2 * sizes.intermediate_size)
    return flops + 6 * frames * sizes.num_hidden_layers * layer_weights


def _without_weight_norm(weights: Weights, name: str) -> Params:
    """The plain filter of a convolution that is stored as a length and a direction for each tap."""
    old, new = ("weight_g", "weight_v"), ("parametrizations.weight.original0", "parametrizations.weight.original1")
    length, direction = (weights[f"{name}.{part}"] for part in (old if f"{name}.{old[0]}" in weights else new))
    norm: np.ndarray = (direction.astype("float64") ** 2).sum(axis=(0, 1), keepdims=True) ** 0.5
    return {"filter": (direction * length / norm).astype("float32").T, "bias": weights[f"{name}.bias"]}
