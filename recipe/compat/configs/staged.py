"""i6_core's `staged_network_dict`, the network from each epoch on, as a config's `get_network`."""

import ast
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from recipe.base.errors import ConfigError
from recipe.returnn.identity.nodes import CodeWrapper


def staged_networks(stages: Mapping[int, Mapping[str, Any] | str]) -> tuple[Callable[..., Any], str]:
    """The value of `get_network`, and the source text that it needs in the config's prolog."""
    if not all(isinstance(epoch, int) for epoch in stages) or min(stages) > 1:
        raise ConfigError(f"the keys of staged_network_dict must be epochs from 1 on, not {list(stages)}")
    networks: dict[int, object] = {}
    definitions = []
    for epoch, stage in sorted(stages.items()):
        if isinstance(stage, str):
            definitions.append(_definition(f"_network_{epoch}", stage, f"staged_network_dict[{epoch}]"))
        networks[epoch] = CodeWrapper(f"_network_{epoch}") if isinstance(stage, str) else stage
    return partial(network_of_epoch, networks), "\n\n".join(definitions)


def network_of_epoch(networks: Mapping[int, Any], epoch: int) -> Any:
    """Written configs and job ids name this function, so it must stay here."""
    network = networks[max(first for first in networks if first <= epoch)]
    return network() if callable(network) else network


def _definition(name: str, source: str, place: str) -> str:
    """A function that runs `source` and returns its `network`, so that each stage has variables of its own."""
    try:
        function = ast.parse(f"def {name}(): return network").body[0]
        assert isinstance(function, ast.FunctionDef)
        function.body[:0] = ast.parse(source).body
        compile(ast.Module([function], []), place, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise ConfigError(f"{place}, line {error.lineno}: {error.msg}") from None
    return ast.unparse(function)
