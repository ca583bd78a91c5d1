"""Tensors, parameters, states and inputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import chain, count
from typing import Any, Self

from recipe.compat.returnn_common.dims import Data
from recipe.compat.returnn_common.init import ParamInit
from recipe.compat.returnn_common.root import Root, current_root, function
from recipe.returnn import nn
from recipe.returnn.graph.types import TensorType
from recipe.returnn.nn import tensor as ours
from recipe.returnn.nn.dims import listed
from recipe.returnn.nn.errors import nn_error, require
from recipe.returnn.nn.net import add_input
from recipe.returnn.nn.recording import Record


class Tensor(nn.Tensor):
    """The result of a layer. `shape`, `shape_ordered` and `batch_dims_ordered` are the library's earlier names."""

    _given_name: str | None = None

    def _recorded(self) -> Record:
        return current_root().usable(super()._recorded())

    @property
    def type(self) -> TensorType:
        type_: TensorType = current_root().declared(super().type)
        return type_

    @property
    def feature_dim(self) -> nn.Dim | None:
        """The last static dim, or for labels their classes."""
        return self.type.feature or self.sparse_dim

    @property
    def data(self) -> Data:
        name = self._given_name or "tensor"
        return Data(name, self.dims, self.dtype, sparse_dim=self.sparse_dim)

    shape = dims_set = property(lambda self: set(self.dims))
    shape_ordered = property(lambda self: self.dims)

    def remaining_dims(self, remove: nn.Dim | Collection[nn.Dim] | None = None) -> list[nn.Dim]:
        """Its dims other than those in `remove`, which it must have."""
        removed = current_root().declared(listed(() if remove is None else remove))
        if stray := [dim for dim in removed if dim not in (*self.dims, self.sparse_dim)]:
            raise nn_error(f"there is no dim {stray[0]} in {self.type}")
        return [dim for dim in self.dims if dim not in removed]

    batch_dims_ordered = remaining_dims

    def verify_out_shape(self, out_shape: Collection[nn.Dim]) -> Self:
        """Raises an error unless it has just these dims. Those that it has only implicitly may be among them."""
        wanted = current_root().declared(listed(out_shape))
        implicit = {self.sparse_dim, nn.batch_dim if self.type.dynamic_dims else None}
        if set(wanted) - implicit != set(self.dims) - implicit:
            raise nn_error(f"{self.type} does not have the dims {', '.join(sorted(map(str, wanted)))}")
        return self

    def mark_as_loss(  # type: ignore[override]
        self,
        name: str,
        *,
        scale: float | None = 1.0,
        as_error: bool = False,
        use_normalized_loss: bool = False,
        use_flatten_frames: bool = True,
        custom_inv_norm_factor: Tensor | None = None,
    ) -> nn.Tensor:
        """Has training minimise its sum. `use_flatten_frames` picks between two ways to the same sum."""
        given = {"as_error": as_error, "use_normalized_loss": use_normalized_loss}
        options: dict[str, Any] = {key: True for key, flag in given.items() if flag}
        if custom_inv_norm_factor is not None:
            options["custom_inv_norm_factor"] = convert_to_tensor(custom_inv_norm_factor)
        return super().mark_as_loss(_free_name(name), scale=1.0 if scale is None else scale, **options)

    def mark_as_output(self) -> nn.Tensor:  # type: ignore[override]
        """Has it computed in each step. The layer has the `name` that the function which made it was given."""
        return super().mark_as_output(_free_name(self._given_name or "extra_output"))

    def mark_as_default_output(self) -> nn.Tensor:  # type: ignore[override]
        """Makes it the layer `output`."""
        return super().mark_as_output("output")

    def __ceil__(self) -> nn.Tensor:
        return nn.ceil(self)

    def __floor__(self) -> nn.Tensor:
        return nn.floor(self)


Root.tensor_class = Tensor


def _free_name(name: str) -> str:
    taken = current_root().root.taken - {"output"} | current_root().marked.keys()
    return next(each for each in chain([name], (f"{name}_{number}" for number in count())) if each not in taken)


class Parameter(Tensor, nn.Parameter):
    """Weights, which checkpoints call `ATTRIBUTE/PATH/param`. They start at zero unless `initial` is set."""

    initial: Any  # also a `ParamInit`, a tensor or None

    def __init__(
        self,
        shape: Sequence[nn.Dim],
        dtype: str | None = None,
        *,
        trainable: bool | None = None,
        auxiliary: bool = False,
    ) -> None:
        super().__init__(shape, initial=0.0, trainable=not auxiliary if trainable is None else trainable)
        self._type = TensorType(self._type.dims, dtype or "float32")
        self.initial, self.auxiliary = None, auxiliary

    def _settings(self) -> dict[str, Any]:
        settings = super()._settings()
        start = self.initial(shape=self.dims, dtype=self.dtype) if isinstance(self.initial, ParamInit) else self.initial
        del settings["init"]
        if start is not None:
            settings["init_by_layer" if isinstance(start, nn.Tensor) else "init"] = start
        return settings


def parameter(initial: Any, *shape: nn.Dim, auxiliary: bool = False) -> Parameter:
    made = Parameter(shape, auxiliary=auxiliary)
    made.initial = initial
    return made


class PerturbedWeight(Tensor, ours.PerturbedWeight):
    """What `weight_dropout` and `variational_weight_noise` put in a parameter's place."""


class LayerState(dict[str, Any]):
    """The state of a recurrent module: a dict whose keys are attributes too. A lone tensor gets the key `state`."""

    def __init__(self, content: Any = None, /, **entries: Any) -> None:
        is_lone = content is not None and not isinstance(content, Mapping)
        super().__init__({"state": content} if is_lone else content or {}, **entries)

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"the state has no {key!r}, only {list(self)}")
        return self[key]

    def __setattr__(self, key: str, value: Any) -> None:
        self[key] = value


def get_extern_data(data: Data) -> nn.Tensor:
    """The input that `data` describes."""
    current_root()
    return add_input(require(data, Data, "the description of an input").name, dict(data.options))


def convert_to_tensor(x: Any) -> nn.Tensor:
    """`x` if it is a tensor, and otherwise a constant."""
    current_root()
    return x if isinstance(x, nn.Tensor) else nn.constant(x)


def make_layer(layer_dict: dict[str, Any], *, name: str | None = None) -> nn.Tensor:
    """Any of the engine's layer classes, with tensors where a net dict has the names of layers."""
    current_root()
    return nn.make_layer(layer_dict, name=name)


@function
def copy(source: Tensor) -> nn.Tensor:
    return ours.layer("copy", source)


def scoped(method: Any) -> Any:
    """Earlier versions of the library needed this decorator to name layers. All methods of modules do that here."""
    return method
