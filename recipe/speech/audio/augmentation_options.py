"""The options of augmenting audio. Loading an experiment needs only these, and no audio library."""

from dataclasses import dataclass, fields
from typing import Annotated

from recipe.base.errors import ConfigError
from recipe.base.options import Rule, between, check_option


def _range_within(least: float, most: float) -> Rule:
    return Rule(f"a pair (low, high) within {least} and {most}", lambda pair: least <= pair[0] <= pair[1] <= most)


_Probability = Annotated[float, between(0, 1)]


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """Random changes to each training utterance, drawn anew in each epoch. A pair is the range of a uniform draw.

    Args:
        speed: The audio is played this many times as fast, which changes tempo and pitch together.
        gain_db: The change of level. It has no effect on a front end or a model that normalises the level.
        noise: The probability of adding noise.
        snr_db: The signal-to-noise ratio then.
        noise_folder: Recordings of noise, of which a random stretch is taken. Without it, noise is generated.
        reverb: The probability of adding reverberation.
        reverb_folder: Recordings of rooms' impulse responses. Without it, they are generated.
        rt60: The seconds in which a generated response dies away by 60 dB.

    Example:
        asr.Augmentation(speed=(0.9, 1.1), noise=0.5, noise_folder="musan/noise", reverb=0.3)
    """

    speed: Annotated[tuple[float, float], _range_within(0.5, 2)] = (1.0, 1.0)
    gain_db: Annotated[tuple[float, float], _range_within(-60, 60)] = (0.0, 0.0)
    noise: _Probability = 0.0
    snr_db: Annotated[tuple[float, float], _range_within(-30, 100)] = (5.0, 20.0)
    noise_folder: str | None = None
    reverb: _Probability = 0.0
    reverb_folder: str | None = None
    rt60: Annotated[tuple[float, float], _range_within(0, 4)] = (0.2, 0.8)

    def __post_init__(self) -> None:
        changed = set()
        for field in fields(self):
            object.__setattr__(self, field.name, check_option(field.name, getattr(self, field.name), field.type))
            changed |= {field.name} if getattr(self, field.name) != field.default else set()
        for switch, options in (("noise", {"snr_db", "noise_folder"}), ("reverb", {"reverb_folder", "rt60"})):
            if switch not in changed and (idle := options & changed):
                raise ConfigError(f"{min(idle)} has no effect unless {switch} is a probability above 0")
        if {"rt60", "reverb_folder"} <= changed:
            raise ConfigError("rt60 is for generated impulse responses, and has no effect with reverb_folder")
