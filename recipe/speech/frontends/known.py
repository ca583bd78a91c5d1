"""The front ends that an exported model can name, since it holds no code."""

from typing import TypeGuard

from recipe.speech.frontends.log_mel import LogMel
from recipe.speech.frontends.pretrained import Waveform, WhisperMel

KnownFrontend = LogMel | Waveform | WhisperMel
FRONTENDS: dict[str, type[KnownFrontend]] = {"log-mel": LogMel, "waveform": Waveform, "whisper": WhisperMel}


def is_known(frontend: object) -> TypeGuard[KnownFrontend]:
    """A subclass is not, since it may have code of its own."""
    return type(frontend) in FRONTENDS.values()
