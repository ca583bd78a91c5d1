"""Pretrained models in Hugging Face's format: what their files describe, and their weights under our names."""

from __future__ import annotations

from typing import TYPE_CHECKING

from recipe.base.errors import DataError
from recipe.models.pretrained.family import Family
from recipe.models.pretrained.source import Source
from recipe.models.pretrained.wav2vec2 import Wav2Vec2Family
from recipe.models.pretrained.whisper import WhisperFamily

if TYPE_CHECKING:
    from collections.abc import Callable

_FAMILIES: dict[str, Callable[[Source], Family]] = {
    "wav2vec2": Wav2Vec2Family,
    "hubert": Wav2Vec2Family,
    "whisper": WhisperFamily,
}


def read_model(source: Source) -> Family:
    """What a model's small files say. It reads no weights yet."""
    kind = source.json("config.json").get("model_type")
    if not isinstance(kind, str) or kind not in _FAMILIES:
        raise DataError(f"{source.place}: the architecture {kind!r:.60} is not one of {', '.join(_FAMILIES)}")
    return _FAMILIES[kind](source)
