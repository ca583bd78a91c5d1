"""What building a layer gives: its `Output`, and what it asks of the tasks that run the network."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.sources import Param


@dataclass(frozen=True)
class Output:
    """A layer's result, with the `parts` that `layer/part` names and the last `state` of a recurrent unit."""

    tensor: Tensor
    parts: Mapping[str, Tensor] = field(default_factory=dict)
    state: Mapping[str, Tensor] = field(default_factory=dict)


@dataclass(eq=False)
class Stacked:
    """A tensor that is needed outside all loops, such as a loss's input.

    When a loop around it has been built, `tensor` is replaced by its values at all steps.
    """

    tensor: Tensor


@dataclass(frozen=True)
class Average:
    """A running average in the parameter `param`, which each training step moves by `momentum` towards `value`.

    `weight` is one where the layer ran and zero elsewhere. In a loop, the steps are averaged with it.
    """

    param: Tensor
    value: Stacked
    weight: Stacked
    momentum: float

    @property
    def name(self) -> str:
        assert isinstance(self.param.node.op, Param)
        return self.param.node.op.name

    @cached_property
    def target(self) -> Tensor:
        """The value to move towards. If the layer never ran, it is the present value."""
        weight = self.weight.tensor
        total, count = (F.reduce("sum", x, *weight.dims) for x in (F.mul(self.value.tensor, weight), weight))
        return F.where(F.less(0, count), F.div(total, F.apply("maximum", count, 1)), self.param)


@dataclass(frozen=True)
class Dump:
    """A request to write a layer's results to an HDF file, or with `per_dataset` to one for each dataset."""

    layer: str
    filename: str | Callable[..., str]
    per_dataset: bool
    extra: tuple[str, ...] = ()  # the layer's parts to write too, each as a data key of its name
