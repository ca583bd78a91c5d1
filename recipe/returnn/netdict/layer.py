"""What a layer class sees of its layer and of the network around it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.shape import Concat, Rename, Reshape
from recipe.returnn.graph.ops.sources import Param
from recipe.returnn.graph.parameters import Parameter, is_below
from recipe.returnn.graph.recurrence import Recurrence
from recipe.returnn.graph.types import TensorType
from recipe.returnn.netdict.axes import MissingAxis, feature_of, resolve_axes
from recipe.returnn.netdict.dropout import dropout, input_dropout, with_noise
from recipe.returnn.netdict.initializers import parse_initializer
from recipe.returnn.netdict.matching import conform, unify
from recipe.returnn.netdict.options import Axes
from recipe.returnn.netdict.outputs import Average, Dump, Output
from recipe.returnn.netdict.sharing import Request, parameter_name
from recipe.returnn.netdict.spec import GUARD, PARAMETER, TARGET, Spec

if TYPE_CHECKING:
    from recipe.returnn.netdict.build import Builder

# A number, a name such as "glorot_uniform", a call as text, a dict with a "class", an array, or a tensor of constants.
Initializer = str | Mapping[str, Any] | ArrayLike | Tensor


class Layer:
    """The layer that is being built. A layer class gets it as its first argument.

        def gain(layer: Layer) -> Tensor:
            x = layer.input
            return F.mul(x, layer.param("gain", [F.feature_of(x)], 1.0))

    In a loop, the tensors are those of one step of one hypothesis. A class may run several times for one layer, while
    the types in a loop are inferred, so it must have no side effects.

    Attributes:
        path: The layer's name, after those of the layers around it.
        common: The options that all layers share.
        searches: Whether the layer is in a search.
        behavior_version: The network's `behavior_version`.
        reads: The outputs of the layers that it reads, by their names in its options.
    """

    def __init__(self, spec: Spec, builder: Builder, reads: Mapping[str, Output]) -> None:
        self.spec, self.builder, self.reads = spec, builder, reads
        self.path, self.common = spec.path, spec.common
        self.behavior_version = builder.plan.settings.behavior_version
        self.searches = builder.plan.searches(spec)
        self.provisional = builder.provisional  # whether this run only infers the types in a loop

    @property
    def sources(self) -> list[Tensor]:
        """The outputs of the layers in `from`, each by itself and without dropout."""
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

    def source_layer(self) -> Layer:
        """The first layer in `from`, for a class that goes by that layer's options."""
        return Layer(self.spec.links[self.spec.sources[0].name].spec, self.builder, {})

    @property
    def has_read_input(self) -> bool:
        return "input" in vars(self)

    def unify(self, tensors: Sequence[Tensor], outer: bool | None = None, apart: Sequence[Dim] = ()) -> list[Tensor]:
        """The tensors with their matching axes given the same dims, as a `combine` layer pairs them.

        Args:
            tensors: The tensors.
            outer: Allow broadcasting when no tensor has all the dims (`allow_broadcast_all_sources`).
            apart: Dims to leave as they are.
        """
        if outer or (outer is None and self.common.out_shape is not None):
            return unify(tensors, "any", apart)
        return unify(tensors, "unrelated" if outer is None and self.behavior_version < 4 else "none", apart)

    # Dims

    def axes(self, x: Tensor, names: Axes | None) -> list[Dim]:
        """The dims of `x` that the names stand for, such as "T", "static" or a list of `Dim`s."""
        return resolve_axes(x.type, names, self.builder.tagged)

    def axis(self, x: Tensor, name: Axes) -> Dim:
        """The one dim of `x` that `name` stands for, such as "T" or "F"."""
        dims = self.axes(x, name)
        if len(dims) != 1:
            raise (NetworkError if dims else MissingAxis)(f"{name!r} must name one axis of {x.type}, not {len(dims)}")
        return dims[0]

    def dim(self, role: str, size: Dim | int | None) -> Dim:
        """A new dim called `LAYER:role`, of this size or of that of another dim."""
        dim = Dim.automatic(f"{self.path}:{role}", size)
        if isinstance(size, Dim) and size in self.builder.parts:
            self.builder.parts[dim] = self.builder.parts[size]
        return dim

    def name_dim(self, role: str, dim: Dim) -> None:
        """Lets `stag:LAYER:role` name a dim that the layer has derived from others."""
        self.builder.dim_names[f"{self.path}:{role}"] = dim

    def joined(self, role: str, *dims: Dim) -> Dim:
        """A new dim that concatenates static ones. When pretraining widens a parameter, each part grows by itself."""
        parts = tuple(size for dim in dims for size in self.parts(dim))
        dim = self.dim(role, sum(parts))
        self.builder.parts[dim] = parts
        return dim

    def parts(self, dim: Dim) -> tuple[int, ...]:
        """The sizes of the dims that `dim` concatenates."""
        return self.builder.parts.get(dim, (dim.fixed_size,))

    def derived(self, role: str, dim: Dim) -> Dim:
        """`dim`, under a shorter name if it is a static dim that the engine named."""
        return self.dim(role, dim) if dim.size is not None and dim.is_automatic else dim

    @cached_property
    def target_type(self) -> TensorType | None:
        """The type of the layer's target, if it has one."""
        if (target := self.reads.get(TARGET)) is not None:
            return target.tensor.type
        return self.builder.plan.inputs.get(self.builder.plan.target_key(self.spec) or "")

    def out_dim(self, default: Dim | None = None) -> Dim:
        """The feature dim that `out_dim`, `n_out` or `out_type` gives; or else `default`, or else the target's."""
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
        """`x` with the user's dim `same` in place of `dim`. A `same` that has no lengths yet gets those of `dim`."""
        if same is None or same == dim:
            return x
        known = self.builder.lengths
        if same.is_dynamic and same.expression.atom in set(same.expression.symbols()) - known.keys():
            known.define(same, dim)
            return Rename(dim, same, introduces=True)(x)
        known.require_possible(dim, same)
        return Rename(dim, same)(x, *known.carriers([same]))

    def carriers(self, dims: Iterable[Dim]) -> list[Tensor]:
        """Tensors that have the lengths of the dynamic `dims`, for an op that uses a dim which its inputs lack."""
        return self.builder.lengths.carriers(dims)

    def has_lengths(self, dim: Dim) -> bool:
        """Whether an input or an earlier layer has given the dynamic `dim` its lengths."""
        return set(dim.expression.resolved().symbols()) <= self.builder.lengths.keys()

    def require_possible(self, a: Dim, b: Dim) -> None:
        """Raises an error if earlier declarations rule out that the two dims have the same size."""
        self.builder.lengths.require_possible(a, b)

    def broadcast(self, x: Tensor, dims: Sequence[Dim]) -> Tensor:
        """`x` with all of `dims`, which may be dynamic dims of any earlier layer."""
        return F.broadcast(x, dims, *self.carriers(dim for dim in dims if dim not in x.dims))

    # Parameters

    def param(
        self,
        name: str,
        dims: Sequence[Dim],
        initializer: Initializer,
        trainable: bool = True,
        dtype: str = "float32",
        optional: bool = False,
    ) -> Tensor:
        """A parameter, which checkpoints call `LAYER/name`. The layer's `L2`, `trainable` and `reuse_params` apply.

        Args:
            name: Its name within the layer.
            dims: Its axes, which are static and all different.
            initializer: Its start, such as 0.0 or "glorot_uniform".
            trainable: False for a statistic, which gets no gradient.
            dtype: Only float32 parameters are trained.
            optional: Whether a checkpoint that is loaded may lack it. It then keeps its start.
        """
        if isinstance(dims, Dim) or not all(isinstance(dim, Dim) for dim in dims):
            raise NetworkError(f"a parameter's shape is a list of Dims, not {dims!r}. `layer.dim` makes a new one.")
        if any(dim.size is None for dim in dims):
            raise NetworkError(f"a parameter has fixed sizes, unlike {TensorType(tuple(dims))}")
        shape = tuple(dim.fixed_size for dim in dims)
        scope, pattern, name = self.spec.scope, name, parameter_name(self.spec, name)
        if (given := self.reads.get(PARAMETER + (local := name.removeprefix(self.spec.params)))) is not None:
            self.builder.replaced_params.add(name)
            order = (self.builder.plan.sharing[self.spec].by_name or {})[local].shape
            return _as_parameter(given.tensor, order, TensorType(tuple(dims), dtype), local)
        is_weight = trainable and dtype == "float32"  # unlike a running statistic
        trainable = is_weight and scope.trainable and self.common.trainable
        l2 = scope.l2 + (self.common.L2 or 0)
        start = initializer if isinstance(initializer, Tensor) else parse_initializer(initializer, shape)
        parts = tuple(map(self.parts, dims))
        parameter = Parameter(name, shape, start, self.path, trainable, l2, dtype, parts, optional)
        op = Param(TensorType(tuple(dims), dtype), name)
        self.builder.requests.append(Request(self.spec, pattern, parameter, op))
        x = with_noise(self, op(), self.common.param_variational_noise, key=name) if is_weight else op()
        if not is_weight or len(dims) < (self.common.param_dropout_min_ndim or 0):
            return x
        return dropout(self, x, self.common.param_dropout or 0, dims, per_step=False, key=name)

    def is_frozen(self, param: Tensor) -> bool:
        """Whether `freeze_params` covers this result of `param`."""
        op = param.node.op
        return isinstance(op, Param) and any(is_below(op.name, path) for path in self.builder.plan.settings.freeze)

    def moving_average(self, param: Tensor, value: Tensor, momentum: float) -> None:
        """Has each training step move `param` by the share `momentum` towards `value`, unless the layer is frozen."""
        if self.spec.scope.trainable and self.common.trainable and not self.searches:
            guard = self.guard
            ran = F.constant(1.0) if guard is None else F.reduce("max", F.cast(guard, "float32"), *guard.dims)
            stacked = self.builder.stacked
            self.builder.averages.append(Average(param, stacked(value), stacked(ran), momentum))

    def preload(self, checkpoint: str) -> None:
        """Has a config's tasks load the parameters of this layer and its inner ones from a checkpoint."""
        self.builder.preloads.append((self.spec.params, checkpoint))

    def dump(self, filename: str | Callable[..., str], per_dataset: bool, extra: Iterable[str] = ()) -> None:
        """Has the tasks `eval` and `forward` write this layer's results, and its parts in `extra`, to an HDF file."""
        self.builder.dumps.append(Dump(self.path, filename, per_dataset, tuple(extra)))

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
        if x.type.beam is None or x.type.beam not in self.builder.scores:
            raise NetworkError(f"needs the hypotheses of a finished search, unlike {x.type}")
        return self.builder.scores[x.type.beam]

    @property
    def loop(self) -> Recurrence | None:
        """The innermost loop around the layer, if any."""
        return None if self.spec.scope.loop is None else self.builder.loops[self.spec.scope.loop]

    def require_loop(self) -> Recurrence:
        if self.loop is None:
            raise NetworkError("works only inside a loop")
        return self.loop

    @cached_property
    def guard(self) -> Tensor | None:
        """Whether each sequence runs this layer, if it stands under a condition or, in a loop, under a mask."""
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
        """Keeps a state over the steps of the loop around the layer, and gives the state after this step.

            start = layer.broadcast(F.constant(0.0), x.dims)
            (total,) = layer.recur([start], lambda before: [F.add(before, x)])

        Args:
            initial: The state before the first step. Its tensors have all the state's dims, and depend on no step.
            step: Takes the tensors of the state before this step, and gives those after it.
        """
        loop = self.require_loop()
        before = [loop.carry(x) for x in initial]
        after = step(*before)
        for old, new in zip(before, after, strict=True):
            self.hand_on(loop, old, new)
        return after

    def hand_on(self, loop: Recurrence, old: Tensor, new: Tensor) -> None:
        """Makes `new` the next step's value of the carried `old`, in the sequences that run this layer."""
        loop.hand_on(old, new if self.guard is None else F.where(self.guard, new, old))

    def position(self) -> Tensor:
        """The number of earlier steps of the loop in which this layer ran."""
        if self.guard is None:
            return self.require_loop().index
        return self.recur([F.broadcast(F.constant(-1), [batch_dim])], lambda before: [F.add(before, 1)])[0]

    def step_indices(self) -> list[Tensor]:
        """The step numbers of the loops around the layer, outermost first."""
        return [self.builder.loops[loop].index for loop in self.spec.loops() if loop not in self.spec.scope.beside]


def _as_parameter(x: Tensor, order: Sequence[Dim] | None, wanted: TensorType, name: str) -> Tensor:
    """A layer's result as the parameter that it replaces. Their dims pair by place, after any new `order`."""
    dims = x.dims if order is None else tuple(order)
    fits = set(dims) == set(x.dims) and [dim.size for dim in dims] == [dim.size for dim in wanted.dims]
    if not fits or x.type.dtype != wanted.dtype:
        seen = "" if order is None else f" as [{', '.join(map(str, dims))}]"
        raise NetworkError(f"its parameter {name!r} is {wanted}, but reuse_params gives it {x.type}{seen}")
    return x if dims == x.dims == wanted.dims else Reshape(dims, wanted.dims)(x)
