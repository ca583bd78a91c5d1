"""The tables of layer classes and of losses, and the options that all layers share."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from recipe.base.errors import NetworkError, near_match
from recipe.base.options import Count, Fraction, Natural, NonNegative, Rule
from recipe.returnn.dims import Dim
from recipe.returnn.graph.core import Tensor
from recipe.returnn.netdict import user_code
from recipe.returnn.netdict.options import Axes, LayerOptions, options_of
from recipe.returnn.netdict.user_code import name_of

Function = TypeVar("Function", bound=Callable[..., Any])
Dims = Annotated[
    Any,
    Rule(
        "a set of Dims",
        lambda dims: (
            dims == {}  # as a scalar's empty set is often written
            or (isinstance(dims, set | frozenset | list | tuple) and all(isinstance(dim, Dim) for dim in dims))
        ),
    ),
]
Initial = Literal["zeros", "ones", "var", "apply(0)"] | bool | int | float | Tensor


@dataclass(kw_only=True)
class Common:
    """The options of every layer. docs/layers.md says what each does."""

    from_: Tensor | Sequence[Tensor] | None = None
    n_out: Count | None = None
    out_dim: Dim | None = None
    out_type: Mapping[str, Any] | None = None
    out_shape: Dims | None = None
    is_output_layer: bool = False
    only_on_search: bool = False
    only_on_eval: bool = False
    register_as_extern_data: str | None = None
    target: str | None = None
    size_target: str | None = None
    loss: str | Callable[..., Any] | None = None
    loss_opts: Mapping[str, Any] | None = None
    loss_scale: float = 1.0
    loss_only_on_non_search: bool = False
    L2: NonNegative | None = None
    trainable: bool = True
    param_dropout: Fraction | None = None
    param_dropout_min_ndim: Natural | None = None
    param_variational_noise: NonNegative | None = None
    reuse_params: str | Mapping[str, Any] | None = None
    name_scope: str | None = None
    batch_norm: bool | Mapping[str, Any] = False
    initial_output: Initial | None = None
    dropout: Fraction | None = 0.0
    dropout_axis: Axes | None = None
    dropout_noise_shape: Mapping[Any, Any] | Sequence[int | None] | None = None
    dropout_on_forward: bool = False
    # Hints on where to compute, which change no result. The passes and TensorFlow decide that.
    need_last: bool = False
    collocate_with: str | Sequence[str] | None = None
    param_device: str | None = None


DROPOUT_OPTIONS = ("dropout", "dropout_axis", "dropout_noise_shape", "dropout_on_forward")


class InnerScope(NamedTuple):
    """Layers that stand within another layer's options.

    Args:
        kind: What they form. The `unit` of a mask and a `branch` of a condition are single layers.
        layers: Their net dict.
        guard: If they run under their owner's mask or condition, the value that it must have.
        ignores_steps: Whether they run along a whole sequence although their owner stands in a loop.
    """

    kind: Literal["subnetwork", "loop", "unit", "branch"]
    layers: Mapping[str, Any]
    guard: bool | None = None
    ignores_steps: bool = False


@dataclass(frozen=True, eq=False)
class LayerClass:
    """A kind of layer, with the traits that the parser and the planner go by.

    Args:
        name: The value of `class` in a net dict.
        build: Takes a `Layer` and the class's own options, and gives a tensor or an `Output`.
        sources: What becomes of `from`. The sources are `joined` along the feature dim and dropped out, or kept
            `apart`; or there is just `one`, or `none`.
        type_from: What settles the output's type in a loop while the types of some inputs are unknown: the feature
            dim that the `options` give, any one of the `inputs`, the `sources` if the other inputs are mere positions,
            or the `initial_output`.
        param_scope: What the names of its parameters have after the layer's name.
        aliases: Further names.
        rewrite: Turns RETURNN's other spellings of the options into those of the signature.
        check: Gives the errors that the signature can't find, from the options and whether the layer is in a search.
        mentions: Gives the layers that the options name within other text.
        scopes: Gives the layers that the options define.
        start: Gives what `prev:` of the layer is in the first step without `initial_output`, from its type.
        chooses_labels: Whether it searches in a search, and otherwise gives the target's label.
        is_recurrent: Whether it has a hidden state that starts at its option `initial_state`.
        reads_state: Whether it reads its sources' hidden states.
        is_registered: False for a function that a net dict gives in place of a name.
    """

    name: str
    build: Callable[..., Any]
    sources: Literal["joined", "apart", "one", "none"] = "joined"
    type_from: Literal["options", "inputs", "sources", "initial_output"] | None = None
    param_scope: str = ""
    aliases: tuple[str, ...] = ()
    rewrite: Callable[[Mapping[str, Any]], Mapping[str, Any]] = lambda given: given
    check: Callable[[Mapping[str, Any], bool], Iterable[str]] = lambda options, search: ()
    mentions: Callable[[Mapping[str, Any]], Sequence[str]] = lambda options: ()
    scopes: Callable[[Mapping[str, Any]], Sequence[InnerScope]] = lambda options: ()
    start: Callable[..., Tensor] | None = None
    chooses_labels: bool = False
    is_recurrent: bool = False
    reads_state: bool = False
    is_registered: bool = True

    @cached_property
    def options(self) -> LayerOptions:
        return LayerOptions(self.build, after=None if self.is_registered else 1)

    @cached_property
    def is_built_in(self) -> bool:
        module = getattr(self.build, "__module__", None) or ""
        return self.is_registered and module.startswith(("recipe.returnn.", "recipe.compat."))


@dataclass(frozen=True, eq=False)
class LossClass:
    """A kind of loss.

    Args:
        name: The value of `loss` in a net dict.
        build: Takes a `Prediction`, the target and the loss's own options, and gives a `Loss`.
        options: Its own options.
        needs_target: Whether a layer without a `target` gets the network's default target.
        on_logits: Whether it takes the logits if the layer ends in a softmax.
        reads_input: Whether it also needs the layer's input then.
        adds_blank: Whether the layer has one class more than the target.
        check: Gives the errors in the options that the signature can't find.
    """

    name: str
    build: Callable[..., Any]
    options: LayerOptions
    needs_target: bool = True
    on_logits: bool = False
    reads_input: bool = False
    adds_blank: bool = False
    check: Callable[[Mapping[str, Any]], Iterable[str]] = lambda options: ()


LAYER_CLASSES: dict[str, LayerClass] = {}
LOSSES: dict[str, LossClass] = {}
_unknown_to_jobs: ContextVar[frozenset[LayerClass]] = ContextVar("unknown_to_jobs", default=frozenset())


def layer_class(name: str, **traits: Any) -> Callable[[Function], Function]:
    """A decorator that registers a function as a layer class. Its keyword-only arguments are the class's options.

    A job's worker knows only the built-in names. For a class of your own, put the function itself into the net dict.

    Args:
        name: The value of `class` in a net dict. It must not be that of a built-in class.
        traits: The further fields of `LayerClass`.
    """

    def register(build: Function) -> Function:
        entry = LayerClass(name, build, **traits)
        names = [each.lower() for each in (name, *entry.aliases)]
        for each in names:
            if (other := LAYER_CLASSES.get(each)) and (other.is_built_in or entry.is_built_in):
                place = user_code.place_of(build if other.is_built_in else other.build)
                raise NetworkError(f"{each!r} is a built-in layer class. Give yours another name.{place}")
        LAYER_CLASSES.update(dict.fromkeys(names, entry))
        return build

    return register


def loss_class(name: str, **traits: Any) -> Callable[[Function], Function]:
    """A decorator that registers a built-in loss. `traits` are the further fields of `LossClass`."""

    def register(build: Function) -> Function:
        LOSSES[name] = LossClass(name, build, options_of(build), **traits)
        return build

    return register


@contextmanager
def as_in_a_job() -> Iterator[None]:
    """Refuses, within the block, the names that users have registered before it, since no worker would know them."""
    token = _unknown_to_jobs.set(frozenset(entry for entry in LAYER_CLASSES.values() if not entry.is_built_in))
    try:
        yield
    finally:
        _unknown_to_jobs.reset(token)


def find_layer_class(given: str | Callable[..., Any]) -> LayerClass:
    """The class for a layer's `class`, which is a registered name or a user's function."""
    if callable(given):
        return _users_class(given)
    if (entry := LAYER_CLASSES.get(given.lower())) is None:
        raise NetworkError(f"there is no layer class {given!r}.{near_match(given, LAYER_CLASSES)}")
    if entry in _unknown_to_jobs.get():
        raise NetworkError(
            f"a job's worker doesn't know the class {given!r} that you registered. Pass the function itself, "
            f'as in "class": {name_of(entry.build)}, so that its code goes into the job and its id.'
        )
    return entry


def _users_class(function: Callable[..., Any]) -> LayerClass:
    user_code.positional_arguments(function, "the layer")
    entry = LayerClass(name_of(function), function, is_registered=False)
    if clash := sorted(entry.options.types.keys() & options_of(Common).types.keys()):
        hint = " The layer's `out_dim()` gives that dim." if clash[0] in ("n_out", "out_dim") else ""
        cause = f"{clash[0]!r} is an option of every layer, so it cannot be an argument of {entry.name}.{hint}"
        raise NetworkError(cause + user_code.place_of(function))
    return entry
