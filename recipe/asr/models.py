"""How an experiment names a model: by its class and options, or as a net dict."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Required, Unpack, get_args, get_origin, get_type_hints

from recipe.base.errors import ConfigError, near_match
from recipe.base.options import Natural, check_option
from recipe.models.encoders import NetDict
from recipe.models.networks import MakeLanguageModel, MakeRecognizer
from recipe.returnn import nn
from recipe.returnn.identity.nodes import is_layer, walk

# A `Recognizer` class, usually in a `functools.partial` with its options, or a net dict.
Model = MakeRecognizer | NetDict
# A `LanguageModel` class, likewise.
Lm = MakeLanguageModel | NetDict


def name_of(model: Callable[..., nn.Module] | NetDict, default: str) -> str:
    """The name of a model's class. A net dict has none."""
    return getattr(getattr(model, "func", model), "__name__", default)


def has_choice(network: Mapping[str, Any]) -> bool:
    """Whether a net dict searches by itself."""
    return any(is_layer(part) and part["class"] == "choice" for part in walk(network))


def predicts_end_label(network: Mapping[str, Any]) -> bool:
    """Whether a loop of a net dict is trained on `classes`, and ends when its `choice` has picked label 0."""
    units = (part for part in walk(network) if isinstance(part, dict) and is_layer(part.get("end")))
    return any(
        (unit["end"]["class"], unit["end"].get("value")) == ("compare", 0)
        and any(
            is_layer(each) and (each["class"], each.get("target")) == ("choice", "classes") for each in unit.values()
        )
        for unit in units
    )


def check_model(model: Callable[..., nn.Module] | NetDict, dims: Sequence[str], also_known: Iterable[str] = ()) -> None:
    """Refuses what can't be a model, and an option that is misspelt or missing. For ours, also one of a wrong type.

    Args:
        model: What a step was given.
        dims: The names of the dims that it will be called with.
        also_known: Further names to suggest for a misspelt option.
    """
    if isinstance(model, Mapping):
        return
    if not callable(model) or isinstance(model, nn.Module):
        raise ConfigError(f"model must be a class, such as partial(ConvCtc, dim=192), or a net dict, not {model!r}")
    bound = model if isinstance(model, partial) else partial(model)
    name, parameters = name_of(model, "the model"), options_of(bound.func)
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    if not takes_any and (unknown := sorted(bound.keywords.keys() - parameters.keys())):
        raise ConfigError(f"{name} has no option {unknown[0]!r}.{near_match(unknown[0], [*parameters, *also_known])}")
    try:
        inspect.Signature(list(parameters.values())).bind(*bound.args, *dims, **bound.keywords)
    except TypeError as error:
        raise ConfigError(
            f"the model is called as {name}({', '.join(dims)}), with the options of its functools.partial: {error}"
        ) from None
    if getattr(bound.func, "__module__", "").startswith("recipe.models."):
        for option, value in bound.keywords.items():
            annotation = parameters[option].annotation
            check_option(option, value, Natural if annotation is int else annotation, name)


def options_of(make: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Its arguments by name. `**options: Unpack[Options]` stands for the keys of that `TypedDict`."""
    parameters = dict(inspect.signature(make).parameters)
    for each in list(parameters.values()):
        if each.kind is each.VAR_KEYWORD and get_origin(each.annotation) is Unpack:
            (options,) = get_args(parameters.pop(each.name).annotation)
            for name, annotation in get_type_hints(options, include_extras=True).items():
                annotation = get_args(annotation)[0] if get_origin(annotation) is Required else annotation
                default = each.empty if name in options.__required_keys__ else None
                parameters[name] = inspect.Parameter(name, each.KEYWORD_ONLY, default=default, annotation=annotation)
    return parameters
