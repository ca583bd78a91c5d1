"""The keys of a training that say how gradients become updates, and at which learning rate."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal

from recipe.base.errors import ConfigError
from recipe.base.options import Count, Fraction, Natural, NonNegative, Positive, Rule
from recipe.returnn.graph.parameters import names_below
from recipe.returnn.run.config.step_schedules import StepSchedule, parse_step_schedule
from recipe.returnn.run.config.update_rules import AdamW, UpdateRule, parse_update_rule

Function = Annotated[Any, Rule("a function", callable)]
Control = Literal["constant", "newbob", "newbob_rel", "newbob_relative", "newbob_abs", "newbob_multi_epoch"]


@dataclass(frozen=True, kw_only=True)
class ParamGroup:
    """Parameters with their own learning rate or weight decay: an entry of `param_groups`.

    Args:
        params: Paths of parameters, or of the modules or layers that hold them. A path may have wildcards.
        learning_rate_scale: Their learning rate is the training's times this.
        weight_decay: Replaces that of AdamW.
    """

    params: list[str]
    learning_rate_scale: NonNegative = 1.0
    weight_decay: NonNegative | None = None


@dataclass(frozen=True, kw_only=True)
class OptimizerOptions:
    """The keys that say how gradients become updates."""

    optimizer: str | dict[str, Any] | None = None
    adam: bool = False
    nadam: bool = False
    momentum: Fraction = 0.0
    optimizer_epsilon: Positive | None = None
    gradient_noise: NonNegative = 0.0
    gradient_clip: NonNegative = 0.0
    gradient_clip_norm: NonNegative = 0.0
    gradient_clip_global_norm: NonNegative = 0.0
    accum_grad_multiple_step: Natural = 1
    param_groups: list[ParamGroup] = field(default_factory=list)

    def groups_by_param(self, names: Collection[str]) -> dict[str, ParamGroup]:
        """For each of these trainable parameters that is in any of `param_groups`, the first such group."""
        if any(group.weight_decay is not None for group in self.param_groups) and not isinstance(
            self.update_rule, AdamW
        ):
            raise ConfigError("param_groups: weight_decay needs the optimiser adamw")
        groups = reversed(self.param_groups)
        return {name: group for group in groups for name in names_below(group.params, names, "param_groups")}

    @cached_property
    def update_rule(self) -> UpdateRule:
        chosen = [key for key in ("optimizer", "adam", "nadam") if getattr(self, key)]
        if len(chosen) > 1:
            raise ConfigError(f"{' and '.join(chosen)} each choose an optimiser. Give only one.")
        optimizer = self.optimizer or (chosen[0] if chosen else "momentum")
        return parse_update_rule(optimizer, epsilon=self.optimizer_epsilon, momentum=self.momentum)


@dataclass(frozen=True, kw_only=True)
class LearningRateOptions:
    """The keys that set the learning rate of an epoch and of a step."""

    learning_rate: NonNegative | None = None
    learning_rates: list[NonNegative] | dict[Count, NonNegative] | None = None
    learning_rate_schedule: str | dict[str, Any] | None = None
    dynamic_learning_rate: Function | None = None
    learning_rate_control: Control = "constant"
    learning_rate_control_error_measure: str | None = None
    learning_rate_control_relative_error_relative_lr: bool = False
    learning_rate_control_min_num_epochs_per_new_lr: Natural = 0
    min_learning_rate: NonNegative = 0.0
    learning_rate_decay: Positive | None = None
    learning_rate_growth: Positive | None = None
    newbob_learning_rate_decay: Positive = 0.5
    newbob_learning_rate_growth: Positive = 1.0
    newbob_error_threshold: float = -0.01
    newbob_relative_error_threshold: float = -0.01
    newbob_relative_error_grow_threshold: float | None = None
    newbob_relative_error_div_by_old: bool = False
    newbob_multi_num_epochs: Count = 5
    newbob_multi_update_interval: Count | None = None

    @property
    def listed_rates(self) -> dict[int, float]:
        """`learning_rates` by epoch."""
        listed = self.learning_rates or {}
        return listed if isinstance(listed, dict) else dict(enumerate(listed, 1))

    @cached_property
    def step_schedule(self) -> StepSchedule | None:
        return None if self.learning_rate_schedule is None else parse_step_schedule(self.learning_rate_schedule)
