"""Running a config: its keys, and the tasks train, eval, forward and search. `main.run` is the entry."""

from recipe.base import former_names

__getattr__ = former_names.forwarder(__name__)
