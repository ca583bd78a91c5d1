"""The options `orth_post_process` and `targets_post_process`, which clean text before it is encoded."""

from collections.abc import Callable
from typing import Annotated, Any

from recipe.base.errors import DataError
from recipe.base.options import Rule

_CLEANERS: dict[str, Callable[[str], str]] = {
    "lowercase": str.lower,
    "collapse_whitespace": lambda text: " ".join(text.split()),
    "basic_cleaners": lambda text: " ".join(text.lower().split()),
}


def _steps(option: Any) -> list[Any]:
    return list(option) if isinstance(option, list | tuple) else [option] if option else []


PostProcess = Annotated[
    Any,
    Rule(
        f"a function, {', '.join(map(repr, _CLEANERS))}, or a list of these",
        lambda option: all(callable(step) or step in list(_CLEANERS) for step in _steps(option)),
    ),
]


def post_process(text: str, option: PostProcess) -> str:
    """`text` after each of the option's steps."""
    for step in _steps(option):
        text = (step if callable(step) else _CLEANERS[step])(text)
        if not isinstance(text, str):
            raise DataError(f"a function that processes transcripts must return a string, not {text!r:.60}")
    return text
