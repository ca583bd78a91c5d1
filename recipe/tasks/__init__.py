"""Job classes. Each is thin, and calls plain functions that are tested alone."""

import recipe.base.former_names  # noqa: F401 (some modules of this package have moved)
