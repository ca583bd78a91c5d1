"""Reporting all the mistakes in a corpus at once."""

from recipe.returnn.errors import BoulderError

SHOWN_PROBLEMS = 50


class CorpusError(BoulderError):
    """A mistake in a corpus, or in what was asked of it."""


def raise_problems(heading: str, problems: list[str], error: type[BoulderError] = CorpusError) -> None:
    """Raises one error that lists the problems, if there are any."""
    if not problems:
        return
    lines = problems[:SHOWN_PROBLEMS]
    if len(problems) > SHOWN_PROBLEMS:
        lines.append(f"and {len(problems) - SHOWN_PROBLEMS} more")
    raise error("\n  ".join([f"{heading}:", *lines]))
