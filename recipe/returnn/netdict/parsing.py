"""From a net dict to `Spec`s. All options of all layers are checked here, before any layer is built."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from recipe.base.errors import NetworkError, first_few, raise_problems
from recipe.returnn.netdict import user_code
from recipe.returnn.netdict.extern_data import Description
from recipe.returnn.netdict.initializers import parse_initializer
from recipe.returnn.netdict.losses import PARTLY_GUARDED, find_loss, loss_options
from recipe.returnn.netdict.options import Ref, options_of
from recipe.returnn.netdict.registry import DROPOUT_OPTIONS, Common, InnerScope, LayerClass, find_layer_class
from recipe.returnn.netdict.spec import EXTRA, Scope, Spec, blame

MAX_LOOP_DEPTH = 4
MAX_SCOPE_DEPTH = 2000  # reached only by a net dict that contains itself


def parse(net_dict: Any, behavior_version: int, search: bool = False) -> tuple[Scope, list[Spec]]:
    """The outermost scope, and all layers in an order that doesn't depend on that of the dicts."""
    root = Scope("root")
    return root, parse_into(root, net_dict, behavior_version, search)


def parse_into(scope: Scope, net_dict: Any, behavior_version: int, search: bool) -> list[Spec]:
    """Adds the layers to the scope. One error lists what is wrong with all of them."""
    specs: list[Spec] = []
    errors: list[NetworkError] = []
    pending = [(scope, net_dict)]
    while pending:
        scope, layers = pending.pop()
        prefix = "" if scope.owner is None else scope.owner.path + "/"
        if not isinstance(layers, Mapping) or not all(isinstance(name, str) for name in layers):
            raise NetworkError("a net dict maps names to layers", prefix[:-1] or None)
        for name in sorted(layers):
            try:
                spec, causes = _parse_layer(scope, name, prefix + name, layers[name], behavior_version)
            except NetworkError as error:
                errors.append(NetworkError(error.cause, prefix + name))
                continue
            scope.layers[name] = spec
            specs.append(spec)
            with blame(spec.path):
                pending += [(_open_scope(spec, inner), inner.layers) for inner in spec.layer_class.scopes(spec.options)]
            causes += [
                *_parse_loss(spec, search),
                *_nested_errors(spec, search),
                *_unusable_options(spec, layers[name]),
            ]
            errors += [NetworkError(cause, spec.path) for cause in dict.fromkeys(causes)]
    _raise_all(errors)
    return specs


def _parse_layer(scope: Scope, name: str, path: str, given: Any, version: int) -> tuple[Spec, list[str]]:
    """The layer with those of its options that fit, and the errors in the others."""
    if not name or "/" in name or name.startswith(("base:", "prev:", "data:", "#")) or name in ("data", ":i"):
        raise NetworkError("this name is reserved, or has a '/' in it")
    if EXTRA.match(name) and scope.kind != "root":
        raise NetworkError("an 'extra' layer must stand at the top of the network")
    if not isinstance(given, Mapping) or not (isinstance(given.get("class"), str) or callable(given.get("class"))):
        raise NetworkError("a layer is a dict with a 'class'")
    layer_class, shared = find_layer_class(given["class"]), options_of(Common)
    owner, given = f"class {layer_class.name!r}", layer_class.rewrite(given)
    if given.get("loss_scale", 1) is None:  # as configs write beside a loss of None
        given = {**given, "loss_scale": 1}
    own = {key: value for key, value in given.items() if key not in shared.types and key != "class"}
    options, errors = layer_class.options.parse(own, owner, also_known=list(shared.types))
    if errors and not layer_class.is_built_in:
        errors = [error + user_code.place_of(layer_class.build) for error in errors]
    arguments, more = shared.parse({key: value for key, value in given.items() if key in shared.types}, owner)
    common = Common(**arguments)
    errors += [*more, *_source_errors(layer_class, common)]
    if common.from_ is None and layer_class.sources in ("joined", "apart", "one"):
        # A subnetwork and a mask's unit name their own sources, and need not read `data`.
        is_optional = any(inner.kind in ("subnetwork", "unit") for inner in layer_class.scopes(options))
        if version >= 1 and given.get("from") is None and not is_optional:
            errors.append("needs the option 'from'")
        common.from_ = Ref("data")  # type: ignore[assignment]
    params = scope.params if scope.kind in ("unit", "branch") else f"{scope.params}{EXTRA.sub('', name)}/"
    if (given_scope := common.name_scope) is not None:
        params = ("" if given_scope.startswith("/") else scope.params) + f"{given_scope.strip('/')}/".lstrip("/")
    # As in RETURNN, a `name_scope` also takes the place of the `rec/` in the names. But `nn` gives a recurrent unit an
    # absolute one, and its checkpoints have that part.
    if given_scope is None or (given_scope.startswith("/") and not layer_class.scopes(options)):
        params += layer_class.param_scope
    return Spec(path, layer_class, scope, common, options, params), errors


def _source_errors(layer_class: LayerClass, common: Common) -> Iterator[str]:
    if layer_class.sources == "none" and common.from_:
        yield f"class {layer_class.name!r} takes no 'from'"
    if layer_class.sources == "one" and isinstance(common.from_, list) and len(common.from_) != 1:
        yield f"class {layer_class.name!r} takes one source in 'from', not {len(common.from_)}"


def _parse_loss(spec: Spec, search: bool) -> list[str]:
    """Sets `spec.loss`, and gives its errors. A loss that isn't computed, as in a search, may be unsupported."""
    if spec.common.loss is None:
        return []
    try:
        spec.loss = find_loss(spec.common.loss)
        errors = loss_options(spec.loss, spec.common)[2]
    except NetworkError as error:
        errors = [error.cause]
    if spec.scope.guards and spec.scope.loop:
        errors.append(PARTLY_GUARDED)
    return errors if spec.counts_loss(search) else []


def _nested_errors(spec: Spec, search: bool) -> Iterator[str]:
    """The errors within options whose values have options of their own."""
    common = spec.common
    yield from spec.layer_class.check(spec.options, spec.searches(search))
    if isinstance(common.batch_norm, Mapping):
        yield from find_layer_class("batch_norm").options.errors(common.batch_norm, "batch_norm")
    if common.out_type is not None:
        yield from options_of(Description).errors(common.out_type, "out_type")
    for name, given in spec.options.items() if spec.layer_class.is_built_in else ():
        if name.rpartition("_")[2] == "init" and name != "load_on_init" and isinstance(given, str):
            try:
                parse_initializer(given, ())
            except NetworkError as error:
                yield error.cause


def _unusable_options(spec: Spec, given: Mapping[str, Any]) -> Iterator[str]:
    """The errors for common options that would have no effect on this layer."""
    owner, common = f"class {spec.layer_class.name!r}", spec.common
    if spec.layer_class.sources != "joined" and (option := next((o for o in DROPOUT_OPTIONS if given.get(o)), None)):
        yield f"{owner} has no option {option!r}. Put a 'dropout' layer before it."
    for option in ("param_dropout", "param_variational_noise"):
        if spec.inner and getattr(common, option):
            yield f"{option!r} doesn't reach inner layers. Set it on those."
    # Configs switch a loss off with None, and leave its options.
    if "loss" not in given and (common.loss_opts or common.loss_scale != 1):
        yield "has 'loss_opts' or 'loss_scale', but no 'loss'"


def _open_scope(spec: Spec, declared: InnerScope) -> Scope:
    """Adds an empty scope to the layer, with what it inherits from the layer and the scope around it."""
    outer = spec.scope
    if outer.depth >= MAX_SCOPE_DEPTH or (declared.kind == "loop" and len(spec.loops()) >= MAX_LOOP_DEPTH):
        raise NetworkError(f"nested too deeply: the limits are {MAX_LOOP_DEPTH} loops and {MAX_SCOPE_DEPTH} scopes")
    inner = Scope(declared.kind, spec, spec.params, outer.loop, outer.guards, outer.beside, depth=outer.depth + 1)
    if declared.ignores_steps and outer.loop is not None:
        inner.beside += (outer.loop,)
    if declared.kind == "loop":
        inner.loop, inner.guards = spec, ()
    elif declared.guard is not None:
        inner.guards += ((spec, declared.guard),)
    inner.trainable = outer.trainable and spec.common.trainable
    inner.l2 = outer.l2 + (spec.common.L2 or 0)
    inner.only_on_search = outer.only_on_search or spec.common.only_on_search
    spec.inner.append(inner)
    return inner


def _raise_all(errors: Sequence[NetworkError]) -> None:
    """Raises a single error as it is, and several as one, with a line for each cause."""
    if len(errors) == 1:
        raise errors[0]
    by_cause: dict[str, list[NetworkError]] = {}
    for error in sorted(errors, key=lambda error: error.layer or ""):
        by_cause.setdefault(error.cause, []).append(error)
    lines = [
        f"layers {first_few([repr(error.layer) for error in alike], 3)}: {cause}" if alike[1:] else str(alike[0])
        for cause, alike in by_cause.items()
    ]
    raise_problems("these parts of the network are wrong or not supported", lines, NetworkError)
