"""What a layer class sees of its layer and of the network around it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.shape import Concat, Rename
from recipe.returnn.graph.ops.sources import Param
from recipe.returnn.graph.parameters import Parameter
from recipe.returnn.graph.recurrence import Recurrence
from recipe.returnn.graph.types import TensorType
from recipe.returnn.netdict.axes import MissingAxis, feature_of, resolve_axes
from recipe.returnn.netdict.dropout import dropout, input_dropout
from recipe.returnn.netdict.initializers import parse_initializer
from recipe.returnn.netdict.matching import conform, unify
from recipe.returnn.netdict.options import Axes
from recipe.returnn.netdict.outputs import Output
from recipe.returnn.netdict.sharing import Request, parameter_name
from recipe.returnn.netdict.spec import GUARD, TARGET, Spec

if TYPE_CHECKING:
    from recipe.returnn.netdict.build import Builder


class Layer:
    """`reads` has what the layer reads, under the keys of its links."""

    def __init__(self, spec: Spec, builder: Builder, reads: Mapping[str, Output]) -> None:
        self.spec, self.builder, self.reads = spec, builder, reads
        self.path, self.common = spec.path, spec.common
        self.behavior_version = builder.plan.settings.behavior_version
        self.searches = builder.plan.searches(spec)

    @property
    def sources(self) -> list[Tensor]:
        sources = [self.reads[ref.name].tensor for ref in self.spec.sources if ref.name in self.reads]
        if not sources:
            raise NetworkError("needs at least one source in 'from'")
        return sources

    @cached_property
    def input(self) -> Tensor:
        """The sources joined along their feature dims, after dropout."""
        x, *more = sources = self.sources
        if more:
            features = [feature_of(x.type) for x in sources]
            total = self.derived("in", sum(features[1:], features[0]))
            self.builder.parts[total] = tuple(size for dim in features for size in self.parts(dim))
            x = Concat(tuple(features), total)(*self.unify(F.promote(*sources), apart=features))
        return input_dropout(self, x)

    @property
    def has_read_input(self) -> bool:
        return "input" in vars(self)

    def unify(self, tensors: Sequence[Tensor], outer: bool | None = None, apart: Sequence[Dim] = ()) -> list[Tensor]:
        """`outer` is the user's word on whether each may have dims that the others lack."""
        if outer or (outer is None and self.common.out_shape is not None):
            return unify(tensors, "any", apart)
        return unify(tensors, "unrelated" if outer is None and self.behavior_version < 4 else "none", apart)

    # Dims

    def axes(self, x: Tensor, names: Axes | None) -> list[Dim]:
        return resolve_axes(x.type, names, self.builder.tagged)

    def axis(self, x: Tensor, name: Axes) -> Dim:
        dims = self.axes(x, name)
        if len(dims) != 1:
            raise (NetworkError if dims else MissingAxis)(f"{name!r} must name one axis of {x.type}, not {len(dims)}")
        return dims[0]

    def dim(self, role: str, size: Dim | int | None) -> Dim:
        """A new dim, named after this layer."""
        dim = Dim.automatic(f"{self.path}:{role}", size)
        if isinstance(size, Dim) and size in self.builder.parts:
            self.builder.parts[dim] = self.builder.parts[size]
        return dim

    def joined(self, role: str, *dims: Dim) -> Dim:
        """A new dim of static ones side by side. Each of them grows by itself when pretraining widens a parameter."""
        parts = tuple(size for dim in dims for size in self.parts(dim))
        dim = self.dim(role, sum(parts))
        self.builder.parts[dim] = parts
        return dim

    def parts(self, dim: Dim) -> tuple[int, ...]:
        return self.builder.parts.get(dim, (dim.size or 0,))

    def derived(self, role: str, dim: Dim) -> Dim:
        """`dim`, or if it's a static one made of automatic dims, one with a shorter name."""
        return self.dim(role, dim) if dim.size is not None and dim.is_automatic else dim

    @cached_property
    def target_type(self) -> TensorType | None:
        if (target := self.reads.get(TARGET)) is not None:
            return target.tensor.type
        return self.builder.plan.inputs.get(self.builder.plan.target_key(self.spec) or "")

    def out_dim(self, default: Dim | None = None) -> Dim:
        """The feature dim that the options ask for."""
        common = self.common
        if common.out_dim is not None:
            if common.out_dim.size is None:
                raise NetworkError(f"out_dim must have a fixed size, unlike {common.out_dim}")
            return common.out_dim
        if size := common.n_out or (common.out_type or {}).get("dim"):
            return self.dim("out", size)
        if default is not None:
            return default
        if self.target_type is None or (classes := self.target_type.sparse_dim or self.target_type.feature) is None:
            raise NetworkError("needs 'n_out', 'out_dim' or a 'target' to take its size from")
        return self.derived("out", classes + 1 if self.spec.loss and self.spec.loss.adds_blank else classes)

    def declare_same(self, x: Tensor, dim: Dim, same: Dim | None) -> Tensor:
        """`x` with the user's dim `same` in place of `dim`. If it is new to the network, it takes its lengths."""
        if same is None or same == dim:
            return x
        known = self.builder.lengths
        if same.is_dynamic and same.expression.atom in set(same.expression.symbols()) - known.keys():
            known.define(same, dim)
            return Rename(dim, same, introduces=True)(x)
        known.require_possible(dim, same)
        return Rename(dim, same)(x, *known.carriers([same]))

    def broadcast(self, x: Tensor, dims: Sequence[Dim]) -> Tensor:
        return F.broadcast(x, dims, *self.builder.lengths.carriers([dim for dim in dims if dim not in x.dims]))

    # Parameters

    def param(
        self, name: str, dims: Sequence[Dim], initializer: Any, trainable: bool = True, dtype: str = "float32"
    ) -> Tensor:
        if any(dim.size is None for dim in dims):
            raise NetworkError(f"a parameter has fixed sizes, unlike {TensorType(tuple(dims))}")
        shape = tuple(dim.size or 0 for dim in dims)
        scope, pattern, name = self.spec.scope, name, parameter_name(self.spec, name)
        is_weight = trainable and dtype == "float32"  # unlike a running statistic
        trainable = is_weight and scope.trainable and self.common.trainable
        l2 = scope.l2 + (self.common.L2 or 0)
        start, parts = parse_initializer(initializer, shape), tuple(map(self.parts, dims))
        parameter = Parameter(name, shape, start, self.path, trainable, l2, dtype, parts)
        op = Param(TensorType(tuple(dims), dtype), name)
        self.builder.requests.append(Request(self.spec, pattern, parameter, op))
        if not is_weight or len(dims) < (self.common.param_dropout_min_ndim or 0):
            return op()
        return dropout(self, op(), self.common.param_dropout or 0, dims, per_step=False, key=name)

    def dropout(self, x: Tensor, rate: float, dims: Sequence[Dim] | None = None, name: str = "dropout") -> Tensor:
        """`x` with dropout in training.

        Args:
            x: The values.
            rate: The probability of dropping an element.
            dims: The dims along which the mask varies. By default all, and in a loop also the steps.
            name: Seeds the mask. Give each of a layer's masks its own.
        """
        if not 0 <= rate < 1:
            raise NetworkError(f"a dropout rate must be from 0 to below 1, not {rate!r}")
        return dropout(self, x, rate, self.axes(x, "*") if dims is None else dims, per_step=dims is None, key=name)

    # Loops and searches

    def beam_scores(self, x: Tensor) -> Tensor:
        """The score of each hypothesis in `x`, which comes from a finished search."""
        if x.type.beam is None:
            raise NetworkError(f"needs the hypotheses of a finished search, unlike {x.type}")
        return self.builder.scores[x.type.beam]

    @property
    def loop(self) -> Recurrence | None:
        return None if self.spec.scope.loop is None else self.builder.loops[self.spec.scope.loop]

    def require_loop(self) -> Recurrence:
        if self.loop is None:
            raise NetworkError("works only inside a loop")
        return self.loop

    @cached_property
    def guard(self) -> Tensor | None:
        """Under a mask in a loop, or under a condition: whether this layer counts as running."""
        guards = []
        for owner, wanted in self.spec.scope.guards:
            guard = self.reads.get(GUARD + owner.path)
            if guard is not None and guard.tensor.dims == guard.tensor.type.batch_dims:
                guards.append(guard.tensor if wanted else F.negation(guard.tensor))
        return reduce(F.both, guards) if guards else None

    def initial(self, given: Any, like: TensorType, variable: str, what: str) -> Tensor:
        """The value before the first step, from an `initial_output` or an `initial_state`."""
        if given == "var":
            given = self.param(variable, like.static_dims, 0.0)
        if isinstance(given, Tensor):
            given = conform(given, like, what)
        elif given is None or isinstance(given, str):
            given = int(given == "ones")
        return self.broadcast(F.retype(given, like), list(dict.fromkeys((batch_dim, *like.dims))))

    def recur(self, initial: Sequence[Tensor], step: Callable[..., Sequence[Tensor]]) -> Sequence[Tensor]:
        """The state after this step of the loop, where `step` goes from the state before it."""
        loop = self.require_loop()
        before = [loop.carry(x) for x in initial]
        after = step(*before)
        for old, new in zip(before, after, strict=True):
            self.hand_on(loop, old, new)
        return after

    def hand_on(self, loop: Recurrence, old: Tensor, new: Tensor) -> None:
        loop.hand_on(old, new if self.guard is None else F.where(self.guard, new, old))

    def position(self) -> Tensor:
        """The number of earlier steps of the loop in which this layer ran."""
        if self.guard is None:
            return self.require_loop().index
        return self.recur([F.broadcast(F.constant(-1), [batch_dim])], lambda before: [F.add(before, 1)])[0]

    def step_indices(self) -> list[Tensor]:
        return [self.builder.loops[loop].index for loop in self.spec.loops() if loop not in self.spec.scope.beside]
