"""Feed-forward layers."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, get_args

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Softmax
from recipe.returnn.graph.ops.pointwise import Print
from recipe.returnn.graph.ops.shape import Gather, Slice
from recipe.returnn.layers.classes.axes import input_with_features
from recipe.returnn.layers.eval_code.tracing import parse_expression, trace
from recipe.returnn.layers.projection import project, weight_rows
from recipe.returnn.netdict.axes import feature_of
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.matching import conform
from recipe.returnn.netdict.outputs import Output
from recipe.returnn.netdict.registry import layer_class

Activation = Literal[
    "identity", "relu", "relu6", "elu", "selu", "gelu", "swish", "silu", "tanh", "sigmoid", "softplus", "softsign",
    "softmax", "log_softmax", "log_sigmoid", "exp", "log", "safe_log", "abs", "square", "sqrt", "rsqrt", "sin", "cos",
    "negative", "leaky_relu", "log1p", "floor", "ceil", "round", "sign", "logical_not", "stop_gradient",
]  # fmt: skip


def activate(x: Tensor, activation: Activation | None) -> Tensor:
    if activation is None or activation == "identity":
        return x
    if activation in ("softmax", "log_softmax"):
        return Softmax(feature_of(x.type), log=activation == "log_softmax")(x)
    return F.safe_log(x) if activation == "safe_log" else F.apply("swish" if activation == "silu" else activation, x)


def add_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else F.add(x, conform(bias, x.type, "the bias"))


def weight_dims(weights: Tensor, rank: int, option: str) -> tuple[Dim, ...]:
    """The dims of weights that another layer gives, which must be `rank` static ones."""
    if len(weights.dims) != rank or weights.dims != weights.type.static_dims:
        raise NetworkError(f"{option!r} must have {rank} static dims and no others, unlike {weights.type}")
    return weights.dims


@layer_class("linear", type_from="options", aliases=("hidden", "forward"))
def linear(
    layer: Layer,
    *,
    activation: Activation | None = None,
    with_bias: bool = True,
    forward_weights_init: Any = "glorot_uniform",
    bias_init: Any = 0.0,
    use_transposed_weights: bool = False,
    in_dim: Dim | None = None,
) -> Tensor:
    """An affine map of the features, or an embedding of labels (zero for one out of range). Parameters: `W`, `b`.

    `in_dim` names another static axis to map.
    """
    x, out = input_with_features(layer, in_dim), layer.out_dim()
    rows = weight_rows(layer, x, out)
    y = project(x, layer.param("W", (out, rows) if use_transposed_weights else (rows, out), forward_weights_init), rows)
    if x.type.sparse_dim is not None:
        y = F.broadcast(y, (*x.dims, out))
    return activate(add_bias(y, layer.param("b", (out,), bias_init) if with_bias else None), activation)


@layer_class("softmax", type_from="options")
def softmax(
    layer: Layer,
    *,
    with_bias: bool = True,
    forward_weights_init: Any = "glorot_uniform",
    bias_init: Any = 0.0,
    use_transposed_weights: bool = False,
    in_dim: Dim | None = None,
) -> Tensor:
    """A `linear` layer with a softmax over its features."""
    return linear(
        layer,
        activation="softmax",
        with_bias=with_bias,
        forward_weights_init=forward_weights_init,
        bias_init=bias_init,
        use_transposed_weights=use_transposed_weights,
        in_dim=in_dim,
    )


@layer_class("affine")
def affine(layer: Layer, *, weights: Tensor, bias: Tensor | None = None, in_dim: Dim | None = None) -> Tensor:
    """`linear` with `weights` of the shape [in, out] and a `bias` from other layers. `nn` writes this class.

    `in_dim` is the axis to map, by default the feature dim or the labels' classes. A label out of range is an error.
    """
    x, (rows, out) = layer.input, weight_dims(weights, 2, "weights")
    in_dim = in_dim or x.type.sparse_dim or feature_of(x.type)
    if x.type.sparse_dim not in (None, in_dim):
        raise NetworkError(f"needs labels of {in_dim}, but gets {x.type}")
    if in_dim.size != rows.size:
        raise NetworkError(f"dim {in_dim} does not fit the weights {weights.type}")
    if x.type.sparse_dim is not None:
        # Unlike in `linear`, a label out of range is an error.
        rows_of_labels = Gather(rows, in_range=True, masks_index=True)(weights, x)
        return add_bias(F.broadcast(rows_of_labels, (*x.dims, out)), bias)
    x.type.replacing(in_dim, out)  # refuses an input that has the dim `out` besides
    return add_bias(project(F.broadcast(x, [in_dim]), weights, rows), bias)


@layer_class("copy", aliases=("dropout",))
def copy(layer: Layer, *, extra_deps: Sequence[Tensor] = ()) -> Tensor:
    """The sources, concatenated along their feature dims, after `dropout`. The layers in `extra_deps` are built too."""
    return layer.input


@layer_class("hdf_dump", sources="one")
def hdf_dump(
    layer: Layer,
    *,
    filename: str | Callable[..., str],
    dump_per_run: bool = False,
    extra: dict[str, Tensor] | None = None,
) -> Output:
    """Passes its source on. The tasks `eval` and `forward` also write it to the HDF file `filename`.

    With `dump_per_run`, `{dataset_name}` in the name is replaced by the dataset's name. `filename` may also be a
    function, which is called with the keyword `dataset_name`. `extra` maps further data keys of the file to layers.
    """
    if wrong := [key for key in extra or () if key in ("", ".", "data") or "/" in key]:
        raise NetworkError(f"{wrong[0]!r} cannot be a data key in 'extra'")
    layer.dump(filename, dump_per_run or callable(filename), extra or ())
    return Output(layer.sources[0], extra or {})


@layer_class("print", sources="one")
def print_(layer: Layer, *, summarize: int = 99, extra_print_args: Sequence[str | int | float] = ()) -> Tensor:
    """Passes its source on, and prints it whenever it is computed, followed by `extra_print_args`.

    `summarize` is the number of entries to show from each end of an axis, or -1 for all.
    """
    return Print(f"{layer.path}:", tuple(map(str, extra_print_args)), summarize)(layer.sources[0])


def _formula_apart(given: Mapping[str, Any]) -> Mapping[str, Any]:
    is_formula = isinstance(text := given.get("activation"), str) and re.search(r"[-+*/]", text)
    return {**given, "activation": None, "formula": text} if is_formula else given


def _by_formula(x: Tensor, formula: str) -> Tensor:
    names = [name for name in get_args(Activation) if re.search(rf"\b{name}\b", formula)]
    for number, name in enumerate(names):
        formula = re.sub(rf"\b{name}\b", f"source({number})", formula)
    if (expression := parse_expression(formula, {}, len(names))) is None:
        raise NetworkError("its activation must be arithmetic on numbers and the names of activations")
    return trace(expression, [activate(x, name) for name in names], {})


@layer_class("activation", rewrite=_formula_apart)
def activation(
    layer: Layer, *, activation: Activation | None, opts: dict[str, float] | None = None, formula: str | None = None
) -> Tensor:
    """An activation function, or a `formula` of some, such as "2 * sigmoid - 1", which `activation` may hold too.

    `opts` may give `safe_log` its floor `eps` (1e-20), and `leaky_relu` its slope `alpha` (0.2).
    """
    if opts:
        if formula is not None:
            raise NetworkError("a formula takes no 'opts'")
        x = layer.input
        if (activation, *opts) == ("safe_log", "eps"):
            fixed = F.apply("stop_gradient", x)
            # As without `eps`, the floor changes the value but lets the gradient through.
            return F.apply("log", F.add(F.apply("maximum", fixed, opts["eps"]), F.sub(x, fixed)))
        if (activation, *opts) == ("leaky_relu", "alpha"):
            return F.where(F.less(0, x), x, F.mul(x, opts["alpha"]))
        raise NetworkError(f"the activation {activation!r} does not take the opts {list(opts)}")
    x = activate(layer.input, activation)
    return x if formula is None else _by_formula(x, formula)


@layer_class("gating")
def gating(layer: Layer, *, activation: Activation | None, gate_activation: Activation | None = "sigmoid") -> Tensor:
    """A gated linear unit: `activation` of the first half of the features times `gate_activation` of the second."""
    x = layer.input
    features = feature_of(x.type)
    if features.fixed_size % 2:
        raise NetworkError(f"cannot halve dim {features}")
    half = layer.dim("out", features.fixed_size // 2)
    values, gates = (Slice(features, half, start)(x) for start in (0, features.fixed_size // 2))
    return F.mul(activate(values, activation), activate(gates, gate_activation))
