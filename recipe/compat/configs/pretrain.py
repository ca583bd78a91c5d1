"""`pretrain`: the net dicts that come before the config's own."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import count
from numbers import Integral
from typing import Any, Literal

from recipe.base.errors import ConfigError
from recipe.base.options import Natural
from recipe.compat.configs.layerwise import NetDict, grown_from_input, grown_from_output
from recipe.returnn.run.config.options import Function

MAX_STEPS = 10_000


@dataclass(frozen=True)
class WrapEpochValue:
    """A value in a net dict that is `func(epoch=...)`."""

    func: Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class Pretrain:
    construction_algo: Literal["from_output", "from_input", "no_network_modifications"] | Function = "from_output"
    repetitions: Natural | list[Natural] | dict[int | Literal["default", "final"], Natural] | None = None
    copy_param_mode: Literal["ifpossible", "subset", "reset"] | None = None
    copy_output_layer: Literal[True, "ifpossible", "subset"] | None = None
    greedy: Literal[False] | None = None
    output_layers: list[str] = field(default_factory=lambda: ["output"])
    input_layers: list[str] = field(default_factory=lambda: ["data"])

    def net_dicts(self, final: NetDict) -> list[NetDict]:
        """One for each epoch of pretraining. The last is `final`, and holds for all later epochs."""
        steps = [*self._steps_before(final), dict(final)]
        times = [step.pop("#repetition", given) for step, given in zip(steps, self._times(len(steps)), strict=True)]
        if wrong := [each for each in times if not isinstance(each, Integral) or int(each) < 0]:
            raise ConfigError(f"#repetition must be a whole number from 0, not {wrong[0]!r:.80}")
        epochs = [step for step, repeats in zip(steps, times, strict=True) for _ in range(repeats)]
        return [_resolved(step, epoch) for epoch, step in enumerate(epochs or steps[-1:], 1)]

    def _steps_before(self, final: NetDict) -> list[NetDict]:
        if self.construction_algo == "from_output":
            return grown_from_output(final, self.output_layers, self.input_layers)
        if self.construction_algo == "from_input":
            return grown_from_input(final, self.output_layers)
        steps: list[NetDict] = []
        if callable(self.construction_algo):
            for index in count():
                if not (step := self.construction_algo(idx=index, net_dict=copy.deepcopy(final))):
                    break
                if not isinstance(step, Mapping):
                    raise ConfigError(f"construction_algo must return a net dict or None, not {step!r:.80}")
                if index == MAX_STEPS:
                    raise ConfigError(f"construction_algo must return None at last, but gave {MAX_STEPS} networks")
                steps.append(dict(step))
        return steps

    def _times(self, steps: int) -> list[int]:
        given = self.repetitions or 1
        if isinstance(given, dict):
            by_step = {steps - 1 if key == "final" else key: value for key, value in given.items()}
            default = by_step.pop("default", 1)
            if all(-steps <= int(step) < steps for step in by_step):
                return [by_step.get(step, by_step.get(step - steps, default)) for step in range(steps)]
        elif len(listed := given if isinstance(given, list) else [given]) <= steps:
            return listed + listed[-1:] * (steps - len(listed))
        raise ConfigError(f"pretrain: repetitions is {given}, but there are only {steps} steps")


def _resolved(value: Any, epoch: int) -> Any:
    if isinstance(value, WrapEpochValue):
        return value.func(epoch=epoch)
    if isinstance(value, Mapping):
        return {key: _resolved(item, epoch) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_resolved(item, epoch) for item in value)
    return value
