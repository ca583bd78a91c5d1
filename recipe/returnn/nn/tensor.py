"""`Tensor` and `Parameter`, and `make_layer`, through which every function makes its layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, Literal, NoReturn, cast

import numpy as np

from recipe.base.errors import NetworkError, near_match
from recipe.returnn.dims import Dim
from recipe.returnn.graph.types import TensorType
from recipe.returnn.netdict.extern_data import Dtype
from recipe.returnn.netdict.initializers import parse_initializer
from recipe.returnn.netdict.layer import Initializer
from recipe.returnn.netdict.outputs import Output
from recipe.returnn.netdict.user_code import name_of
from recipe.returnn.nn.errors import locate, nn_error, require
from recipe.returnn.nn.recording import Record, recorder

Operation = Literal[
    "+", "-", "*", "/", "//", "%", "**", "&", "|", "==", "!=", "<", "<=", ">", ">=",
    "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "logical_and", "logical_or",
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "maximum", "minimum", "squared_difference",
]  # fmt: skip


def _operator(kind: Operation, *, swapped: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    return lambda a, b: combine(b, kind, a) if swapped else combine(a, kind, b)


# For each loss that takes probabilities: its option that says otherwise, with the values for logits and probabilities.
_INPUT_OPTIONS = {
    "ce": ("input_type", "logits", "prob"),
    "ctc": ("output_in_log_space", True, False),
    "full_sum": ("input_type", "logits", "prob"),
    "transducer": ("output_in_log_space", True, False),
}


class Tensor:
    """The result of a layer. It has a type and no values; axes are named by their dims, never by position."""

    __array_ufunc__ = None  # NumPy's scalars then leave `scale * x` to us

    def __init__(self, record: Record) -> None:
        self._record = record

    def _recorded(self) -> Record:
        return self._record

    @property
    def type(self) -> TensorType:
        return self._record.output.tensor.type

    @property
    def dims(self) -> tuple[Dim, ...]:
        """Batch, dynamic and static dims, in that order."""
        return self.type.dims

    @property
    def dtype(self) -> Dtype:
        return cast(Dtype, self.type.dtype)

    @property
    def feature_dim(self) -> Dim | None:
        """The last static dim, unless the tensor holds labels."""
        return self.type.feature

    @property
    def sparse_dim(self) -> Dim | None:
        return self.type.sparse_dim

    def part(self, name: str) -> Tensor:
        """A further result of the layer, which a net dict calls `LAYER/name`."""
        whole = self._recorded()
        if name not in whole.output.parts:
            raise nn_error(f"{whole.name!r} has no part {name!r}.{near_match(name, whole.output.parts)}")
        output = Output(whole.output.parts[name])
        return tensor_of(Record(f"{whole.name}/{name}", whole.scope, output, needs=[whole]))

    def mark_as_loss(
        self,
        name: str,
        *,
        scale: float = 1.0,
        loss: str | Callable[..., Any] = "as_is",
        target: Tensor | None = None,
        **loss_opts: Any,
    ) -> Tensor:
        """Makes a layer that training minimises: by default the sum of this tensor.

        Args:
            name: The layer's name, which is also that of its score.
            scale: The loss's weight in the sum of all losses.
            loss: One of the engine's losses, such as "ce" or "ctc", which also count labels and errors, or a function.
            target: The target of that loss.
            **loss_opts: The options of that loss, such as `label_smoothing`.
        """
        if isinstance(loss, str) and (target is None) != (loss == "as_is"):
            raise nn_error(f"the loss {loss!r} {'needs a' if target is None else 'takes no'} target")
        options = {"loss_scale": scale} if scale != 1 else {}
        marked = self._mark(name, target, loss=loss, **options, **({"loss_opts": loss_opts} if loss_opts else {}))
        if isinstance(loss, str) and loss in _INPUT_OPTIONS and not self._is_softmax():
            # Logits taken for probabilities would train without any error, and learn little or nothing.
            option, logits, probabilities = _INPUT_OPTIONS[loss]
            if option not in loss_opts:
                raise nn_error(
                    f"the loss {loss!r} takes the result of nn.softmax over {self.feature_dim}. Give "
                    f"{option}={logits!r} for logits or log-probabilities, or {probabilities!r} for probabilities."
                )
        return marked

    def _is_softmax(self) -> bool:
        options = self._recorded().options or {}
        if options.get("class") == "softmax_over_spatial":
            return options.get("axis") == self.feature_dim and not options.get("log_space")
        return "softmax" in (options.get("class"), options.get("activation"))

    def mark_as_output(self, name: str, *, target: Tensor | None = None) -> Tensor:
        """Makes a layer that a forward pass or a search can write.

        Args:
            name: The layer's name.
            target: The input whose vocabulary its labels have. By default the first with the same sparse dim.
        """
        if target is None and self.sparse_dim is not None:
            inputs = map(Tensor, recorder().inputs.values())
            target = next((x for x in inputs if x.sparse_dim == self.sparse_dim), None)
        return self._mark(name, target, is_output_layer=True)

    def mark_as_default_output(self, *, target: Tensor | None = None) -> Tensor:
        """`mark_as_output` under the name "output", which tasks take by default."""
        return self.mark_as_output("output", target=target)

    def _mark(self, name: str, target: Tensor | None, **options: Any) -> Tensor:
        current = recorder()
        if current.scope is not current.root:
            raise nn_error(f"{name!r} must be marked outside of {current.scope.prefix[:-1]!r}")
        if require(name, str, "the name") in current.marked or name in current.root.taken - {"output", "end"}:
            raise nn_error(f"the name {name!r} is taken")
        options = {"class": "copy", "from": self, **options, **({} if target is None else {"target": target})}
        current.marked[name] = add_layer(name, options, exact=True)._recorded()
        return tensor_of(current.marked[name])

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", swapped=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", swapped=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", swapped=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", swapped=True)
    __and__, __rand__ = _operator("logical_and"), _operator("logical_and", swapped=True)
    __or__, __ror__ = _operator("logical_or"), _operator("logical_or", swapped=True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Tensor:
        return elementwise("negative", self)

    def __abs__(self) -> Tensor:
        return elementwise("abs", self)

    def __invert__(self) -> Tensor:
        return elementwise("logical_not", self)

    def __bool__(self) -> NoReturn:
        raise nn_error("a Tensor has no value for Python to test. Use nn.where or nn.Cond, or `is None`.")

    def __getitem__(self, index: object) -> NoReturn:
        raise nn_error(f"{self} cannot be indexed or unpacked. For a part of it, use nn.gather or nn.slice.")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.type}>"


Operand = Tensor | float


def tensor_of(record: Record) -> Tensor:
    tensor: Tensor = (recorder().tensor_class or Tensor)(record)
    return tensor


class Parameter(Tensor):
    """Weights. Their name in checkpoints is their attribute path, and they are drawn from that name and the seed.

    The keywords are also attributes, which may be set until the `Net` block ends.

    Args:
        dims: Its static dims, which must all differ.
        initial: Its starting values: a number, an array, or an initialiser such as "glorot_uniform".
        trainable: Whether training changes it.
        weight_decay: The factor of its squared norm in the loss, which a net dict calls `L2`.
    """

    def __init__(
        self, dims: Sequence[Dim], *, initial: Initializer = 0.0, trainable: bool = True, weight_decay: float = 0.0
    ) -> None:
        if isinstance(dims, Dim) or not all(isinstance(dim, Dim) and dim.size for dim in dims):
            raise nn_error(f"a parameter needs a list of static dims, not {dims!r}")
        try:
            self._type = TensorType(tuple(dims))
            parse_initializer(initial, tuple(dim.size or 0 for dim in dims))
        except NetworkError as error:
            raise locate(error) from None
        self.initial, self.trainable, self.weight_decay = initial, trainable, weight_decay

    @property
    def type(self) -> TensorType:
        return self._type

    def _recorded(self) -> Record:
        """Each scope has a `variable` layer of its own, and all of them name one entry of the parameter table."""
        current = recorder()
        scope = current.scope
        if id(self) not in scope.variables:
            scope.variables[id(self)] = current.add_variable(self, self.dims, self._settings)
        return scope.variables[id(self)]

    def _settings(self) -> dict[str, Any]:
        decay = {"L2": self.weight_decay} if self.weight_decay else {}
        return {"init": self.initial, **({} if self.trainable else {"trainable": False}), **decay}


class PerturbedWeight(Tensor):
    """A parameter with noise or dropout. One draw serves a whole training step, in all calls and steps of loops."""

    def __init__(self, original: Parameter | PerturbedWeight, perturb: Callable[[Tensor], Tensor]) -> None:
        self.original, self._perturb = original, perturb

    @property
    def type(self) -> TensorType:
        return self.original.type

    def _recorded(self) -> Record:
        current = recorder()
        if id(self) not in current.weights:
            with current.within(current.root):
                current.weights[id(self)] = self, self._perturb(self.original)._recorded()
        return current.weights[id(self)][1]


def make_layer(layer: dict[str, Any], *, name: str | None = None) -> Tensor:
    """Calls any of the engine's layer classes.

    Parameters that the class makes are named after the running module, its method, and `name`.

    Args:
        layer: The layer as in a net dict, but with tensors in place of the names of layers.
        name: What to call the layer, by default after its class.

    Example:
        >>> y = nn.make_layer({"class": "rec", "from": x, "unit": "gru", "out_dim": hidden}, name="gru")
    """
    if "loss" in require(layer, dict, "a layer") or "is_output_layer" in layer:
        raise nn_error("losses and outputs are made with mark_as_loss and mark_as_output")
    return add_layer(name or name_of(layer.get("class")), layer)


def add_layer(name: str, options: dict[str, Any], *, exact: bool = False) -> Tensor:
    current, options = recorder(), with_records(options)
    target = options.get("target")
    if isinstance(target, Record):
        key = next((key for key, record in current.inputs.items() if record is target), None)
        options["target"] = key or target
    return tensor_of(current.add(name, options, exact=exact))


def layer(class_: str, source: Tensor | list[Tensor] | None = None, /, **options: Any) -> Tensor:
    """`make_layer`, leaving out the options that are None."""
    for x in source if isinstance(source, list) else () if source is None else [source]:
        require(x, Tensor, f"the input of {class_}")
    given = {key: value for key, value in {"from": source, **options}.items() if value is not None}
    return add_layer(class_, {"class": class_, **given})


def with_records(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value._recorded()
    if isinstance(value, (list, tuple)):
        return [with_records(item) for item in value]
    if isinstance(value, dict):
        return {key: item if type(item) is str else with_records(item) for key, item in value.items()}
    return value


_SYMBOLS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "logical_and": "&", "logical_or": "|",
    "equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=",
}  # fmt: skip
_KINDS: dict[str, Any] = {symbol: kind for kind, symbol in _SYMBOLS.items()}
_NAMED_KINDS = ("maximum", "minimum", "squared_difference")


def combine(a: Operand, kind: Operation, b: Operand, *, allow_broadcast_all_sources: bool = False) -> Tensor:
    """An operation on two values, element by element. The operators of tensors call it.

    Args:
        a: A tensor or a number.
        kind: The operator, or its name in a net dict, such as "add".
        b: A tensor or a number.
        allow_broadcast_all_sources: Allow an outer product: each of the two has a time dim, or a static dim, that the
            other lacks.
    """
    kind = _KINDS.get(kind, kind)
    if kind not in _SYMBOLS and kind not in _NAMED_KINDS:
        raise nn_error(f"there is no operation {kind!r}.{near_match(kind, [*_SYMBOLS, *_NAMED_KINDS])}")
    sources = [x for x in (a, b) if isinstance(x, Tensor)]
    if len(sources) == 2:
        class_ = "compare" if kind.endswith(("equal", "less", "greater")) else "combine"
        outer = {"allow_broadcast_all_sources": True} if allow_broadcast_all_sources else {}
        return add_layer(kind, {"class": class_, "from": sources, "kind": kind, **outer})
    if not sources:
        raise nn_error(f"{kind} needs a Tensor, but gets {a!r} and {b!r}")
    number = as_number(b if isinstance(a, Tensor) else a)
    text, names = (repr(number), {}) if math.isfinite(number) else ("c", {"eval_locals": {"c": number}})
    left, right = ("source(0)", text) if isinstance(a, Tensor) else (f"({text})" if number < 0 else text, "source(0)")
    code = f"{left} {_SYMBOLS[kind]} {right}" if kind in _SYMBOLS else f"tf.math.{kind}({left}, {right})"
    return add_layer(kind, {"class": "eval", "from": sources[0], "eval": code, **names})


def elementwise(function: str, x: Tensor) -> Tensor:
    options = {"class": "eval", "from": require(x, Tensor, "the input"), "eval": f"tf.math.{function}(source(0))"}
    return add_layer(function, options)


def as_number(value: object) -> float:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if not isinstance(value, Real):
        hint = {Dim: " Use nn.length for its size.", np.ndarray: " Use nn.constant."}.get(type(value), "")
        raise nn_error(f"needs a Tensor or a number, not a {type(value).__name__}.{hint}")
    return int(value) if isinstance(value, Integral) else float(value)
