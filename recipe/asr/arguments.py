"""Checks of the steps' arguments, so that a slip in an experiment gets a sentence and not a traceback."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from reprlib import repr as short_repr

from recipe.base.errors import BoulderError, ConfigError, DataError, near_match
from recipe.base.options import check_option
from recipe.compat.configs.translation import TRANSLATED_KEYS
from recipe.returnn.run.config.options import TASKS
from recipe.speech.manifest import SPLITS
from recipe.tasks.config import UNHASHED_KEYS
from recipe.workflow import DelayedBase, gs, input_path, tk

# A file of yours, which counts in job ids by its content, or the output of a job.
File = str | os.PathLike[str] | tk.Path


def require(name: str, value: object, kind: type, such_as: str) -> None:
    """Raises unless the argument `name` is an instance of `kind`. `such_as` says what would be."""
    if isinstance(value, type):
        raise ConfigError(f"{name} must be {such_as}, but is the class {value.__name__} itself. Call it.")
    if not isinstance(value, kind):
        raise ConfigError(f"{name} must be {such_as}, not {short_repr(value)}")


def require_name(name: object) -> None:
    """Raises unless `name` can name a step's folder."""
    if not isinstance(name, str) or not name:
        raise ConfigError(f"name must be the text under which the results appear, not {short_repr(name)}")


def require_splits(splits: Sequence[str]) -> None:
    """Raises unless `splits` names some of a corpus's sets."""
    if isinstance(splits, str) or not splits or not set(splits) <= set(SPLITS):
        raise ConfigError(f"splits must be a list of some of {list(SPLITS)}, not {splits!r}")


def check_fields(record: object, **annotations: object) -> None:
    """Checks fields of a frozen dataclass, and converts them, so that `5` and `5.0` give the same job id."""
    for name, annotation in annotations.items():
        if not isinstance(value := getattr(record, name), DelayedBase):
            object.__setattr__(record, name, check_option(name, value, annotation))


def require_keys_of_task(settings: Mapping[str, object], task: str) -> None:
    """Raises for a further config key that the task doesn't read. A config would take it for the user's variable."""
    known = {field.name for field in fields(TASKS[task])} | UNHASHED_KEYS | TRANSLATED_KEYS
    if unknown := sorted(key for key in settings.keys() - known if not key.startswith("_")):
        hint = near_match(unknown[0], known) or f" If your own code reads it, name it '_{unknown[0]}'."
        raise ConfigError(f"settings has {unknown[0]!r}, which is no config key of the task {task!r}.{hint}")


def request_output(name: str, file: str, path: tk.Path | tk.Variable) -> None:
    """Asks for `output/NAME/FILE`."""
    try:
        tk.register_output(f"{name}/{file}", path)
    except BoulderError as error:
        raise ConfigError(f"{error}. Give each step a name of its own, as in name='{name}-2'.") from None


def refuse_settings(settings: Mapping[str, object], keys: Collection[str], reason: str) -> None:
    """Raises if the user's further config keys have one of `keys`, whose value the step would replace."""
    if taken := sorted(settings.keys() & set(keys)):
        raise ConfigError(f"settings cannot have {taken[0]!r}, which {reason}")


def input_file(name: str, file: object) -> tk.Path:
    """The argument `name`, a `File`, as the input of a job."""
    if isinstance(file, tk.Path):
        return file
    if not isinstance(file, str | os.PathLike):
        raise ConfigError(f"{name} must be the name of a file or a job's output, not {file!r:.80}")
    if Path(gs.BASE_DIR, os.path.expanduser(file)).is_dir():
        raise DataError(f"{file}: is a folder, but {name} must be a file")
    return input_path(file)
