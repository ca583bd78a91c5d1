"""The error that scoring raises."""

from recipe.returnn.errors import BoulderError


class ScoringError(BoulderError):
    """Hypotheses or scores that cannot be used."""
