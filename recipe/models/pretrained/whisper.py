"""Whisper from Hugging Face's files."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from recipe.base.errors import DataError
from recipe.base.options import Count, Natural
from recipe.models.pretrained.family import Family
from recipe.models.pretrained.source import Source
from recipe.models.whisper import Whisper, WhisperArchitecture, WhisperTokens
from recipe.speech.frontends.pretrained import WhisperMel

if TYPE_CHECKING:
    from recipe.models.pretrained.weights import Params, Weights

_BATCH_UTTERANCES = 4


@dataclass(frozen=True, kw_only=True)
class _Inputs:
    vocab_size: Count
    eos_token_id: Natural
    num_mel_bins: Count = 80


@dataclass(frozen=True, kw_only=True)
class _Generation:
    decoder_start_token_id: Count
    no_timestamps_token_id: Count
    lang_to_id: dict[str, Count] = field(default_factory=dict)
    task_to_id: dict[str, Count] = field(default_factory=dict)
    suppress_tokens: list[Natural] | None = None
    begin_suppress_tokens: list[Natural] | None = None


class WhisperFamily(Family):
    """Token 0 and the end token trade places, since here label 0 ends a search."""

    tokenizer_file = "tokenizer.json"
    learning_rate = 3e-5

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._require(self.config, activation_function="gelu", scale_embedding=False, tie_word_embeddings=True)
        self._require(self._feature_settings(), sampling_rate=16000, n_fft=400, hop_length=160, chunk_length=30)
        self._sizes, self._inputs = self._parsed(WhisperArchitecture, self.config), self._parsed(_Inputs, self.config)
        generation = self._parsed(_Generation, source.json("generation_config.json"), "generation_config.json")
        if not self._inputs.eos_token_id < generation.decoder_start_token_id < self._inputs.vocab_size:
            raise DataError(f"{source.place}: the start token must come after the end token, within the vocabulary")
        swapped = {0: self._inputs.eos_token_id, self._inputs.eos_token_id: 0}
        tokens = WhisperTokens(
            start=generation.decoder_start_token_id,
            languages={token.strip("<|>"): label for token, label in generation.lang_to_id.items()},
            tasks=generation.task_to_id,
            no_timestamps=generation.no_timestamps_token_id,
            suppressed=[swapped.get(token, token) for token in generation.suppress_tokens or ()],
            suppressed_first=[swapped.get(token, token) for token in generation.begin_suppress_tokens or ()],
        )
        self.model = partial(Whisper, architecture=self._sizes, tokens=tokens)
        self.frontend, self.num_labels = WhisperMel(self._inputs.num_mel_bins), self._inputs.vocab_size
        sizes, frames = self._sizes, self._sizes.max_source_positions
        self.batch_size = _BATCH_UTTERANCES * 2 * frames
        # The encoder, with its 30 s for each utterance, does most of the work.
        products = sizes.d_model * (4 * sizes.d_model + 2 * sizes.encoder_ffn_dim + 2 * frames) * sizes.encoder_layers
        self.step_flops = 6 * _BATCH_UTTERANCES * frames * (products + 2 * sizes.d_model**2 * sizes.decoder_layers)

    def vocabulary(self, tokenizer_file: object) -> dict[str, object]:
        end = self._inputs.eos_token_id
        return {"class": "ByteLevelBpe", "vocab_file": tokenizer_file, "end_label": end, "num_labels": self.num_labels}

    def _renamed(self, weights: Weights) -> Params:
        from recipe.models.pretrained.weights import flattened

        sizes, end, embedding = self._sizes, self._inputs.eos_token_id, weights["decoder.embed_tokens.weight"].copy()
        if len(embedding) > end:
            embedding[[0, end]] = embedding[[end, 0]]
        modules = {"embedding": {"weight": embedding}}
        modules |= {f"convs.{index}": weights.conv(f"encoder.conv{index + 1}") for index in range(2)}
        for stack, num_layers, heads in (
            ("encoder", sizes.encoder_layers, sizes.encoder_attention_heads),
            ("decoder", sizes.decoder_layers, sizes.decoder_attention_heads),
        ):
            modules[stack] = {"positions": weights[f"{stack}.embed_positions.weight"]}
            modules[f"{stack}.norm"] = weights.norm(f"{stack}.layer_norm")
            for index in range(num_layers):
                path = f"{stack}.layers.{index}"
                modules[path] = flattened(_layer(weights, path, heads, has_cross_attention=stack == "decoder"))
        return flattened(modules)


def _layer(weights: Weights, path: str, heads: int, *, has_cross_attention: bool) -> dict[str, Params]:
    modules = {
        "self_att_norm": weights.norm(f"{path}.self_attn_layer_norm"),
        "self_att.qkv": weights.projections(f"{path}.self_attn", "qkv", heads),
        "self_att.proj": weights.linear(f"{path}.self_attn.out_proj"),
        "ff_norm": weights.norm(f"{path}.final_layer_norm"),
        "ff.linear_ff": weights.linear(f"{path}.fc1"),
        "ff.linear_out": weights.linear(f"{path}.fc2"),
    }
    if has_cross_attention:
        modules["cross_att_norm"] = weights.norm(f"{path}.encoder_attn_layer_norm")
        modules["cross_att.q"] = weights.projections(f"{path}.encoder_attn", "q", heads)
        modules["cross_att.kv"] = weights.projections(f"{path}.encoder_attn", "kv", heads)
        modules["cross_att.proj"] = weights.linear(f"{path}.encoder_attn.out_proj")
    return modules
