"""`ReturnnConfig`: a config for the engine that may hold the outputs of other jobs."""

import ast
import copy
import json
import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self

from recipe.base.errors import BoulderError, ConfigError, near_match
from recipe.base.files import FilePath, write_text
from recipe.compat.configs.embedding import ConfigFile, needs_translation
from recipe.returnn.identity.canonical import canonical_form, digest, readable_form
from recipe.returnn.identity.delayed import STAND_INS, identify, paths_in, resolve, with_stand_in
from recipe.returnn.identity.introspection import refuse_own_imports
from recipe.returnn.identity.nodes import CodeWrapper, External, walk
from recipe.returnn.identity.snapshot import snapshot
from recipe.returnn.identity.source import check_key, config_source, run_source
from recipe.returnn.identity.syntax import UnsupportedCode, imported_modules, plain_source, syntax_digest
from recipe.returnn.run.config.check import check_config
from recipe.returnn.run.config.load import load_config, names_read
from recipe.workflow import DelayedBase, Job, Task, gs
from recipe.workflow.inspection.folders import RECORD_NAME, RECORD_VERSION

__all__ = ["CodeWrapper", "ReturnnConfig", "WriteReturnnConfigJob"]

# These never change results. Adding a key that configs can hold already would change job ids.
_RUN_KEYS = (
    "cleanup_old_models",
    "device",
    "log",
    "log_verbosity",
    "save_interval",
    "save_interval_minutes",
    "tf_log_dir",
)
_RETURNN_DIAGNOSTICS = """
    cache_size debug_print_layer_output_shape debug_print_layer_output_template log_batch_size log_format
    log_grad_norm tf_log_memory_usage tf_session_opts watch_memory
"""
UNHASHED_KEYS = frozenset({*_RUN_KEYS, *_RETURNN_DIAGNOSTICS.split()})


class ReturnnConfig:
    """The keys of a config file. `config` is hashed; `post_config` is not, and only takes `UNHASHED_KEYS`.

    Values may hold dims, functions, NumPy arrays, `CodeWrapper`, paths, variables and other delayed values.
    `python_prolog` is source text to put first, such as the imports that a `CodeWrapper` needs.
    A job takes a copy, so later changes to the config, or to what its functions name, don't reach that job.
    """

    _file: ConfigFile | None = None

    def __init__(
        self, config: Mapping[str, Any], post_config: Mapping[str, Any] | None = None, *, python_prolog: str = ""
    ) -> None:
        self.config = dict(config)
        self.post_config = dict(post_config or {})
        self.python_prolog = python_prolog
        self._check_keys()
        self._prolog_digest()

    @classmethod
    def from_file(
        cls, path: FilePath, config: Mapping[str, Any] | None = None, post_config: Mapping[str, Any] | None = None
    ) -> Self:
        """A config file, such as one written for RETURNN. The keys given here override it, as `++key value` does."""
        result = cls(config or {}, post_config)
        result._file = ConfigFile.read(os.path.join(gs.BASE_DIR, os.path.expanduser(path)))
        return result

    def get(self, key: str, default: Any = None) -> Any:
        if self._file is None or key in self._values():
            return self.post_config.get(key, self.config.get(key, default))
        return _run_source(self._source(partial(with_stand_in, number=STAND_INS[0])))[0].get(key, default)

    def update(self, other: "ReturnnConfig") -> None:
        """Takes over the keys of `other`, and appends its prolog."""
        for key in (*other.config, *other.post_config):
            self.config.pop(key, None)
            self.post_config.pop(key, None)
        self.config |= other.config
        self.post_config |= other.post_config
        self.python_prolog = "\n".join(filter(None, [self.python_prolog, other.python_prolog]))
        if self._file and other._file:
            raise ConfigError(f"two config files can't be merged: {self._file.name} and {other._file.name}")
        self._file = self._file or other._file

    def updated(self, values: Mapping[str, Any], *, without: tuple[str, ...] = ()) -> "ReturnnConfig":
        """A new config that has `values`, and lacks the keys `without`."""
        kept = {key: value for key, value in self._values().items() if key not in without}
        result = ReturnnConfig(kept | dict(values), python_prolog=self.python_prolog)
        result._file = self._file and self._file.lacking(without)
        return result

    def check(self) -> None:
        """Raises for a mistake in the keys or the network. Needs neither TensorFlow nor other jobs' outputs.

        A mistake counts only if it is the same whatever stands in for those outputs.
        """
        errors = []
        for stand_in in STAND_INS:
            try:
                values, read_names = _run_source(self._source(partial(with_stand_in, number=stand_in)))
                check_config(values, read_names=read_names)
                return
            except BoulderError as error:
                errors.append(error)
        if len(set(map(str, errors))) == 1:
            raise errors[0]

    def write(self, path: FilePath) -> None:
        """Writes the config as Python. The jobs whose outputs it holds must have run."""
        write_text(path, self._source(resolve))

    def _write_record(self, config_file: FilePath) -> None:
        """Puts what is hashed beside a job's config file, as data that `boulder diff` can read without running it."""
        externals: dict[str, list[str]] = {}

        def identify_and_note(delayed: DelayedBase) -> Any:
            identity = identify(delayed)
            for part in walk(identity):
                if isinstance(part, External):
                    externals.setdefault(part.identity, paths_in(delayed))
            return identity

        hashed = {key: value for key, value in self._snapshot(identify_and_note).items() if key not in UNHASHED_KEYS}
        form = readable_form(hashed) | {"python_prolog": {"$source": plain_source(ast.parse(self.python_prolog))}}
        if self._file is not None:
            form["from_file"] = {"$source": plain_source(self._file.tree(UNHASHED_KEYS))}
        record = {"version": RECORD_VERSION, "config": form, "externals": externals}
        write_text(Path(config_file).with_name(RECORD_NAME), json.dumps(record, sort_keys=True) + "\n")

    def _values(self) -> dict[str, Any]:
        self._check_keys()
        return self.config | self.post_config

    def _snapshot(self, convert: Callable[[Any], Any]) -> dict[str, Any]:
        return snapshot(self._values(), "config", foreign=(DelayedBase, convert))

    def _source(self, convert: Callable[[Any], Any]) -> str:
        source = config_source(values := self._snapshot(convert), prolog=self.python_prolog)
        if self._file is not None:
            return source + self._file.inclusion(values)
        # The engine itself takes none of the old keys and imports.
        return ConfigFile("config", source).inclusion({}) if needs_translation(values, source) else source

    def _check_keys(self) -> None:
        for key in self.config:
            check_key(key)
        for key in self.post_config:
            if key not in UNHASHED_KEYS:
                raise ConfigError(
                    f"post_config is not hashed, so it can't have {key!r}.{near_match(key, UNHASHED_KEYS)} "
                    f"Keys that may change results go into config. post_config takes {', '.join(_RUN_KEYS)}."
                )
            if key in self.config:
                raise ConfigError(f"{key!r} is in both config and post_config")

    def _prolog_digest(self) -> str:
        if not isinstance(self.python_prolog, str):
            raise ConfigError("python_prolog must be source text. Functions go into config, as values.")
        try:
            tree = ast.parse(self.python_prolog)
            refuse_own_imports(imported_modules(tree))
        except SyntaxError as error:
            raise ConfigError(f"python_prolog, line {error.lineno}: {error.msg}") from None
        except UnsupportedCode as error:
            raise ConfigError(f"python_prolog {error}") from None
        return syntax_digest(tree)

    def _sis_hash(self) -> bytes:
        hashed = {key: value for key, value in self._snapshot(identify).items() if key not in UNHASHED_KEYS}
        parts = [canonical_form(hashed), self._prolog_digest()]
        if self._file is not None:
            parts += [syntax_digest(self._file.tree(UNHASHED_KEYS)), sorted(self._file.without - hashed.keys())]
        return f"(ReturnnConfig, {digest(parts)})".encode()

    def __sis_state__(self) -> list[DelayedBase]:
        """Where the manager looks for a job's inputs."""
        return [part for part in walk(self._snapshot(lambda delayed: delayed)) if isinstance(part, DelayedBase)]

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles are snapshots. That freezes a job's config, and lets its lambdas reach the worker."""
        values = self._snapshot(lambda delayed: delayed)
        parts = {name: {key: values[key] for key in getattr(self, name)} for name in ("config", "post_config")}
        return parts | {"python_prolog": self.python_prolog, "_file": self._file}

    def __deepcopy__(self, memo: object) -> Self:
        return copy.copy(self)

    def __repr__(self) -> str:
        return f"<ReturnnConfig with {', '.join(sorted([*self.config, *self.post_config]))}>"


def _run_source(source: str) -> tuple[dict[str, Any], set[str]]:
    """The values as the engine will find them in the written file, and the names that it reads."""
    try:
        values = run_source(source, {})
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(f"a CodeWrapper or python_prolog fails: {type(error).__name__}: {error}") from None
    return values, names_read(ast.parse(source))


class WriteReturnnConfigJob(Job):
    """`out_returnn_config_file` is the config as a Python file."""

    def __init__(self, returnn_config: ReturnnConfig) -> None:
        returnn_config.check()
        self.returnn_config = returnn_config
        self.out_returnn_config_file = self.output_path("returnn.config")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        self.returnn_config.write(self.out_returnn_config_file.get_path())
        self.returnn_config._write_record(self.out_returnn_config_file.get_path())
        load_config(self.out_returnn_config_file.get_path())  # checks it again, now with all of its values
