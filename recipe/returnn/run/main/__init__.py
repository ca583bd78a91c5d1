"""What `boulder run` and `boulder check` do with a config file."""

from recipe.returnn.run.main.dispatch import run

__all__ = ["run"]
