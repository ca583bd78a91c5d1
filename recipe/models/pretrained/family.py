"""What the readers of all architectures have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from recipe.base.errors import BoulderError, DataError
from recipe.base.options import parse_options
from recipe.models.pretrained.source import Source
from recipe.returnn import nn
from recipe.speech.frontends import Frontend

if TYPE_CHECKING:
    from recipe.models.pretrained.weights import Params, Weights

T = TypeVar("T")


class Family(ABC):
    """One model, read by the rules of its architecture.

    Attributes:
        model: Our module, with the model's sizes.
        frontend: The features that it was trained on.
        num_labels: The size of its vocabulary, or None if it is an encoder alone.
        tokenizer_file: The name of the file that its vocabulary reads, if any.
        batch_size: The frames of a batch on a CPU.
        step_flops: About the floating-point operations of a training step on such a batch, with `frozen` frozen.
        frozen: The paths of the parameters that fine-tuning usually leaves as they are.
        learning_rate: The usual peak for fine-tuning.
    """

    model: partial[Any]
    frontend: Frontend
    num_labels: int | None
    tokenizer_file: str | None = None
    batch_size: int
    step_flops: float
    frozen: tuple[str, ...] = ()
    learning_rate: float

    def __init__(self, source: Source) -> None:
        self.source, self.config = source, source.json("config.json")

    @abstractmethod
    def vocabulary(self, tokenizer_file: object) -> dict[str, object]:
        """The options of the vocabulary, given where the copy of `tokenizer_file` is."""

    @abstractmethod
    def _renamed(self, weights: Weights) -> Params:
        """The weights under the names and in the layouts of `model`."""

    def params(self) -> Params:
        """Reads the weights. One that is missing, or that doesn't fit `config.json`, is an error."""
        from recipe.models.pretrained.weights import Weights

        params = self._renamed(weights := Weights(self.source))
        if unread := weights.unread_layers():
            raise DataError(f"{self.source.place}: has the weight {unread[0]}, which config.json has no place for")
        module = self.model(nn.FeatureDim("features", self.frontend.dim), nn.FeatureDim("labels", self.num_labels or 1))
        for name, parameter in module.named_parameters().items():
            wanted = [dim.size for dim in parameter.dims]
            if name in params and (found := list(params[name].shape)) != wanted:
                raise DataError(f"{self.source.place}: {name} has the shape {found}, but config.json implies {wanted}")
        return params

    def _parsed(self, declaration: type[T], values: Mapping[str, Any], file: str = "config.json") -> T:
        """The dataclass with those of `values` that it has fields for."""
        names = {field.name for field in fields(declaration)}  # type: ignore[arg-type]
        try:
            return parse_options(declaration, {name: value for name, value in values.items() if name in names})
        except BoulderError as error:
            raise DataError(f"{self.source.place}: {file}: {error}") from None

    def _require(self, values: Mapping[str, Any], **supported: object) -> None:
        """Refuses a setting with another value than the one that our module implements. An absent one has that."""
        for name, value in supported.items():
            if values.get(name, value) != value:
                raise DataError(f"{self.source.place}: {name}={values[name]!r:.60} is not supported, only {value!r}")

    def _feature_settings(self) -> dict[str, Any]:
        """Newer versions of transformers store these within the processor's file."""
        return self.source.json("preprocessor_config.json", optional=True) or dict(
            self.source.json("processor_config.json", optional=True).get("feature_extractor") or {}
        )
