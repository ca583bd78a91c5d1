"""A former name. `recipe` has no __init__.py, so only a file can lead Python to the table of them."""

from recipe.base import former_names

former_names.stand_in(__name__)
