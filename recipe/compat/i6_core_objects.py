"""Turns i6_core's `ReturnnConfig`, `Checkpoint` and `CodeWrapper` into ours, without importing i6_core."""

import sys
from collections.abc import Callable
from typing import Any

from recipe.base.errors import ConfigError
from recipe.returnn.identity.nodes import CodeWrapper
from recipe.workflow import DelayedBase, tk

_CONFIGS = "i6_core.returnn.config"
_TRAINING = "i6_core.returnn.training"


def adopted(value: Any, make_config: Callable[..., object]) -> Any:
    """`value` with our objects in place of i6_core's, also within dicts, lists and tuples.

    Args:
        value: An argument of a job, or the values of a config.
        make_config: Makes a config from its keys, its `staged_network_dict`, `python_prolog` and `python_epilog`.
    """
    if _CONFIGS not in sys.modules:
        return value
    configs = sys.modules[_CONFIGS]
    checkpoint = getattr(sys.modules.get(_TRAINING), "Checkpoint", ())

    def code(part: object, name: str) -> str:
        if paths := tk.extract_paths(part):
            raise ConfigError(
                f"{name} holds the path {min(path.get_path() for path in paths)}, which the job would not wait for."
                " Make it a key of the config, and name that key in the code."
            )
        return configs.unparse_python(part, allow_delayed_objects=True)

    def adopt(part: Any) -> Any:
        if type(part) is dict:
            return {key: adopt(item) for key, item in part.items()}
        if type(part) in (list, tuple):
            return type(part)(map(adopt, part))
        if isinstance(part, checkpoint):
            return part.index_path
        if isinstance(part, configs.CodeWrapper):
            return part.code.function(as_code) if isinstance(part.code, DelayedBase) else as_code(part.code)
        if isinstance(part, configs.ReturnnConfig):
            # `use_tensorflow` marks it as an old config. Our config knows by itself which keys aren't hashed.
            return make_config(
                {"use_tensorflow": True, **part.config, **part.post_config},
                staged_network_dict=part.staged_network_dict,
                python_prolog=code(part.python_prolog, "python_prolog"),
                python_epilog=code(part.python_epilog, "python_epilog"),
            )
        return part

    return adopt(value)


def as_code(text: str) -> CodeWrapper:
    """Job ids name this function where the text is a delayed value, so it must stay here."""
    return CodeWrapper(text)
