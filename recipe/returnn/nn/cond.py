"""`Cond`: an if-else for each sequence."""

from __future__ import annotations

from typing import Any, Self

from recipe.returnn.dims import batch_dim
from recipe.returnn.graph.types import TensorType
from recipe.returnn.nn.checker import placeholder
from recipe.returnn.nn.errors import nn_error, require
from recipe.returnn.nn.recording import Record, Scope, recorder
from recipe.returnn.nn.structures import map_structure
from recipe.returnn.nn.tensor import Tensor, layer, tensor_of


class Cond:
    """An if-else. In its `with` block, compute and assign `true`, and then `false`. `result` is the chosen one.

    The values are tensors, which may be nested in tuples, lists and dicts. Both branches are computed for the whole
    batch. But for a sequence that doesn't take it, a branch gives no gradient, keeps its state and raises no error.

    Args:
        condition: One boolean, or one for each sequence.

    Example:
        >>> with nn.Cond(nn.length(time) > 100) as cond:
        ...     cond.true = audio * 0.5
        ...     cond.false = audio
        >>> scaled = cond.result
    """

    def __init__(self, condition: Tensor) -> None:
        current = self._recorder = recorder()
        self._condition, self._outside = require(condition, Tensor, "the condition"), current.scope
        if condition.dtype != "bool" or set(condition.dims) - {batch_dim}:
            raise nn_error(f"the condition must be one boolean, or one for each sequence, not {condition.type}")
        parent, reads = current.scope, dict[str, Record]()
        name = parent.new_name(current.calls[-1].child("branches"))
        options = current.spelled({"class": "cond", "condition": condition._recorded()}, reads)
        container = Record(name, parent, placeholder(TensorType(())), options, list(reads.values()))
        self._branches: list[Scope] = []
        for option in ("true_layer", "false_layer"):
            scope = Scope(current.checker.guarded(parent.checked, name), parent, f"{name}/{option}", self, [container])
            options[option] = {"class": "subnetwork", "from": [], "subnetwork": scope}
            self._branches.append(scope)
        self._values: list[Any] = []

    def __enter__(self) -> Self:
        if self._values or recorder().scope is not self._outside:
            raise nn_error("a Cond is entered once, where it was made")
        self._recorder.scope = self._branches[0]
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._recorder.scope = self._outside
        if error is None:
            self._require_complete()

    def _set_true(self, value: Any) -> None:
        self._values.append(self._leaving(self._branches[0], value))
        self._recorder.scope = self._branches[1]

    def _set_false(self, value: Any) -> None:
        false = self._leaving(self._branches[1], value)
        self._recorder.scope = self._outside

        def pick(_: str, true: Tensor, false: Tensor) -> Tensor:
            return layer("cond", condition=self._condition, true_layer=true, false_layer=false)

        self._values.append(map_structure(pick, self._values[0], false))

    true = property(fset=_set_true)
    false = property(fset=_set_false)

    @property
    def result(self) -> Any:
        """For each sequence, the value of the branch that it takes."""
        self._require_complete()
        return self._values[1]

    def _leaving(self, branch: Scope, value: Any) -> Any:
        if recorder().scope is not branch:
            raise nn_error("assign cond.true and then cond.false, each once and directly in the `with` block")

        def export(_: str, x: Tensor) -> Tensor:
            return tensor_of(self._recorder.export(branch, require(x, Tensor, "a branch's value")._recorded(), x.type))

        return map_structure(export, value)

    def _require_complete(self) -> None:
        if len(self._values) < 2:
            raise nn_error("a Cond needs both cond.true and cond.false")
