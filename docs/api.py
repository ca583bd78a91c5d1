"""Writes the API reference from the docstrings: python -m docs.api > docs/api.md"""

import importlib
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from functools import partial
from typing import Any

MODULES = ("recipe.asr", "recipe.speech.inference")
_SECTION = re.compile(r"^(Args|Attributes|Example|Raises):\n((?:(?: {4}.*)?\n)*)", re.MULTILINE)


def reference() -> str:
    parts = [
        "# API reference",
        "`python -m docs.api` writes this page from the docstrings. [`nn`](nn.md), [`extend`](extending.md),"
        " [the jobs](jobs.md) and [the layer classes](layer-reference.md) have pages of their own.",
    ]
    for module in map(importlib.import_module, MODULES):
        members = {name: getattr(module, name) for name in module.__all__}
        # Type aliases have no docstring of their own.
        members = {name: each for name, each in members.items() if inspect.isclass(each) or inspect.isfunction(each)}
        parts += [f"## `{module.__name__}`", ", ".join(f"[`{name}`](#{name.lower()})" for name in members)]
        for name, member in members.items():
            parts += [f"### {name}", *_described(name, member)]
    return "\n\n".join(parts)


def _described(name: str, member: Any) -> Iterator[str]:
    # A record, which has attributes and no arguments, is made by a step and not by the user.
    if (
        not inspect.isclass(member)
        or "Args:" in (member.__doc__ or "")
        or (is_dataclass(member) and "Attributes:" not in member.__doc__)
    ):
        yield _signature(name, member)
    yield _markdown(member)
    for own_name, method in vars(member).items() if inspect.isclass(member) else ():
        if (
            not own_name.startswith("_")
            and isinstance(method, Callable | property)
            and method.__doc__
            and not inspect.isclass(method)
        ):
            full_name = f"{name}.{own_name}"
            yield f"`{full_name}`" if isinstance(method, property) else _signature(full_name, partial(method, None))
            yield _markdown(method)


def _signature(name: str, function: Callable[..., Any]) -> str:
    parts = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        is_plain = isinstance(each.default, bool | int | float | str | tuple | None)
        parts.append(
            stars + each.name + ("" if each.default is each.empty else f"={each.default!r}" if is_plain else "=...")
        )
    return f"`{name}({', '.join(parts)})`"


def _markdown(member: Any) -> str:
    def section(match: re.Match[str]) -> str:
        body = textwrap.dedent(match[2]).strip()
        if match[1] == "Example":
            return f"```py\n{body}\n```\n\n"
        items = re.sub(r"\n +", " ", body).splitlines()
        return "".join("- `{}`:{}\n".format(*item.partition(":")[::2]) for item in items) + "\n"

    return _SECTION.sub(section, f"{inspect.cleandoc(member.__doc__)}\n").strip()


if __name__ == "__main__":
    print(reference())
