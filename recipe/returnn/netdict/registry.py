"""The table of layer classes, and the options that all of them share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from recipe.returnn.dims import Dim
from recipe.returnn.graph.core import Tensor
from recipe.returnn.netdict.options import Axes, Bound, Count, NonNegative, Options, Positive, Rate, options_of

Function = TypeVar("Function", bound=Callable[..., Any])
Dims = Annotated[
    Any,
    Bound(
        "a set of Dims",
        lambda dims: isinstance(dims, set | frozenset | list | tuple) and all(isinstance(dim, Dim) for dim in dims),
    ),
]
Initial = Literal["zeros", "ones", "var"] | bool | int | float | Tensor


@dataclass(kw_only=True)
class Common:
    """Options of every layer."""

    from_: Tensor | Sequence[Tensor] | None = None
    n_out: Positive | None = None
    out_dim: Dim | None = None
    out_type: Mapping[str, Any] | None = None
    out_shape: Dims | None = None
    is_output_layer: bool = False
    only_on_search: bool = False
    only_on_eval: bool = False
    register_as_extern_data: str | None = None
    target: str | None = None
    size_target: str | None = None
    loss: str | None = None
    loss_opts: Mapping[str, Any] | None = None
    loss_scale: float = 1.0
    loss_only_on_non_search: bool = False
    L2: NonNegative | None = None
    trainable: bool = True
    param_dropout: Rate | None = None
    param_dropout_min_ndim: Count | None = None
    reuse_params: str | Mapping[str, Any] | None = None
    name_scope: str | None = None
    batch_norm: bool | Mapping[str, Any] = False
    initial_output: Initial | None = None
    dropout: Rate | None = 0.0
    dropout_axis: Axes | None = None
    dropout_noise_shape: Mapping[Any, Any] | Sequence[int | None] | None = None
    dropout_on_forward: bool = False
    # Hints on where to compute, which change no result. The passes and TensorFlow decide that.
    collocate_with: str | Sequence[str] | None = None
    param_device: str | None = None


DROPOUT_OPTIONS = ("dropout", "dropout_axis", "dropout_noise_shape", "dropout_on_forward")


@dataclass(frozen=True)
class LayerClass:
    """`build` goes from a `Layer` and the class's own options to a tensor or an `Output`.

    `sources` says what becomes of `from`: joined along the feature dim and dropped out, kept apart, just one, or none.
    `foresight` says what is known of the output while some inputs' types are open: its feature dim comes
    from the `options`, it is like any of its `inputs`, or it is that of its `initial` output.
    `faults` finds what the signature can't, from those options that fit it and whether the layer is in a search.
    """

    name: str
    build: Callable[..., Any]
    sources: Literal["joined", "apart", "one", "optional", "none"] = "joined"
    foresight: Literal["options", "inputs", "initial"] | None = None
    param_scope: str = ""
    aliases: tuple[str, ...] = ()
    mentions: Callable[[Mapping[str, Any]], Sequence[str]] = lambda options: ()  # layers named within other text
    faults: Callable[[Mapping[str, Any], bool], Iterable[str]] = lambda options, search: ()
    respelt: Callable[[Mapping[str, Any]], Mapping[str, Any]] = lambda given: given  # RETURNN's other ways to say it

    @property
    def options(self) -> Options:
        return options_of(self.build)


LAYER_CLASSES: dict[str, LayerClass] = {}


def layer_class(name: str, **traits: Any) -> Callable[[Function], Function]:
    def register(build: Function) -> Function:
        entry = LayerClass(name, build, **traits)
        LAYER_CLASSES.update(dict.fromkeys((name, *entry.aliases), entry))
        return build

    return register
