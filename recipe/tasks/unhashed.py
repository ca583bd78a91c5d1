"""Which arguments of Boulder's jobs don't count for their ids. It is found from each class's own `hash`."""

import ast
import inspect
import textwrap
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any


def unhashed_arguments(folder: Path) -> set[str]:
    """For the job in a work folder. Empty for a class of the user's, since none of the user's code is run."""
    if folder.parent.parent.name != "tasks":
        return set()
    try:
        job_class = getattr(import_module(f"{__package__}.{folder.parent.name}"), folder.name.partition(".")[0])
    except (ImportError, AttributeError):
        return set()
    parameters = dict(list(inspect.signature(job_class.__init__).parameters.items())[1:])
    nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(job_class.hash)))))
    indexed = {node.value for node in nodes if isinstance(node, ast.Subscript)}
    if all(node in indexed for node in nodes if isinstance(node, ast.Name) and node.id == "parsed_args"):
        # It picks its arguments by name.
        return parameters.keys() - {node.value for node in nodes if isinstance(node, ast.Constant)}
    arguments = {name: [1] if each.default is each.empty else each.default for name, each in parameters.items()}
    return {name for name in arguments if _is_ignored(job_class, arguments, name)}


def _is_ignored(job_class: Any, arguments: dict[str, Any], name: str) -> bool:
    with suppress(Exception):  # A `hash` that fails for a made-up value has looked at it.
        return bool(job_class.hash(dict(arguments)) == job_class.hash(arguments | {name: [2]}))
    return False
