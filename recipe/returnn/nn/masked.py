"""`MaskedComputation`."""

from __future__ import annotations

from typing import Self

from recipe.returnn.dims import batch_dim
from recipe.returnn.graph.types import TensorType
from recipe.returnn.nn.arithmetic import constant, where
from recipe.returnn.nn.checker import placeholder
from recipe.returnn.nn.dims import SpatialDim, single_step_dim
from recipe.returnn.nn.errors import nn_error, require
from recipe.returnn.nn.recording import Record, Scope, recorder
from recipe.returnn.nn.tensor import Tensor, add_layer, layer, tensor_of


class MaskedComputation:
    """Its `with` block counts only for the frames, or the steps of a loop, where `mask` holds.

    Bring tensors in with `select`, run modules along `spatial_dim`, and take results out with `output`. In a
    step, the loop's state and the past of self-attention stay as they were where the mask is false.

    Args:
        mask: One boolean for each frame, or in a loop one for each sequence at this step.
    """

    def __init__(self, mask: Tensor) -> None:
        current = self._recorder = recorder()
        self.mask, self._time = require(mask, Tensor, "the mask"), mask.type.time
        if mask.dtype != "bool" or set(mask.dims) - {batch_dim, self._time}:
            raise nn_error(f"the mask must be one boolean for each frame or step, not {mask.type}")
        self._outside = self._scope = current.scope
        self.spatial_dim = single_step_dim if self._time is None else SpatialDim("masked")
        if self._time is None:
            self._loop = parent = current.scope
            while self._loop.checked.kind != "loop":
                if self._loop.parent is None:
                    raise nn_error(f"outside a loop the mask needs a time dim, unlike {mask.type}")
                self._loop = self._loop.parent
            name, reads = parent.new_name(current.calls[-1].child("masked")), dict[str, Record]()
            self._scope = Scope(current.checker.guarded(parent.checked, name), parent, f"{name}/unit", self)
            options = current.spelled({"class": "masked_computation", "from": [], "mask": mask._recorded()}, reads)
            options["unit"] = {"class": "subnetwork", "from": [], "subnetwork": self._scope}
            self._scope.needs.append(Record(name, parent, placeholder(TensorType(())), options, list(reads.values())))

    def __enter__(self) -> Self:
        if recorder().scope is not self._outside:
            raise nn_error("a MaskedComputation is entered where it was made")
        self._recorder.scope = self._scope
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._recorder.scope = self._outside

    def select(self, x: Tensor) -> Tensor:
        """The frames of `x` where the mask holds, along `spatial_dim`. In a step, `x` itself."""
        if self._time is None:
            return x
        return layer("boolean_mask", x, mask=self.mask, axis=self._time, out_dim=self.spatial_dim)

    def output(self, x: Tensor) -> Tensor:
        """For each frame or step, `x` at the latest one where the mask held, and zero before the first."""
        current = recorder()
        if self._time is not None:
            if require(x, Tensor, "the result").type.time != self.spatial_dim:
                raise nn_error(f"the result must run along {self.spatial_dim}, unlike {x.type}")
            return layer("unmask", x, mask=self.mask)
        if current.scope is not self._scope:
            raise nn_error("masked.output belongs directly in the `with` block")
        if self._outside is not self._loop:
            raise nn_error("masked.output needs its MaskedComputation to stand directly in the loop")
        new = tensor_of(current.export(self._scope, require(x, Tensor, "the result")._recorded(), x.type))
        assert self._loop.parent is not None
        with current.within(self._loop.parent):
            initial = constant(0, list(dict.fromkeys((batch_dim, *x.dims))), dtype=x.dtype, sparse_dim=x.sparse_dim)
        with current.within(self._loop):
            name = self._loop.new_name(current.calls[-1].child("latest"))
            previous = Record(f"prev:{name}", self._loop, placeholder(initial.type))
            options = {"class": "state", "from": where(self.mask, new, tensor_of(previous)), "initial_output": initial}
            latest = add_layer(name, options, exact=True)
        previous.needs.append(latest._recorded())
        return latest
