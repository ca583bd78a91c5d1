"""`ReturnnConfig`: a config for the engine that may hold the outputs of other jobs."""

import ast
import copy
import json
import os
import symtable
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from recipe.base.errors import ConfigError, near_match
from recipe.base.files import FilePath, write_text
from recipe.compat.configs.embedding import ConfigFile, needs_translation
from recipe.compat.configs.imports import OLD_MODULES
from recipe.compat.configs.staged import staged_networks
from recipe.compat.configs.translation import TRANSLATED_KEYS
from recipe.compat.i6_core_objects import adopted
from recipe.returnn.identity.canonical import canonical_form, digest, readable_form
from recipe.returnn.identity.delayed import delayed_values, identify, paths_in, resolve
from recipe.returnn.identity.memo import Memo, dims_pattern, fingerprint
from recipe.returnn.identity.nodes import CodeWrapper, External, walk
from recipe.returnn.identity.plain_model import PlainModel
from recipe.returnn.identity.snapshot import snapshot
from recipe.returnn.identity.stand_ins import StandIn, check_with_stand_ins, stand_in
from recipe.returnn.identity.surroundings import Surroundings, reads_of
from recipe.returnn.identity.syntax import UnsupportedCode, imported_modules, plain_source, syntax_digest
from recipe.returnn.identity.user_code.introspection import refuse_own_imports
from recipe.returnn.identity.writing.source import check_key, config_source, run_source
from recipe.returnn.netdict.registry import as_in_a_job
from recipe.returnn.network import Network
from recipe.returnn.run.config.check import check_config, network_arguments
from recipe.returnn.run.config.load import load_config, names_read
from recipe.returnn.run.config.options import KEY_TYPES, Options
from recipe.workflow import DelayedBase, Job, Task, gs
from recipe.workflow.inspection.folders import RECORD_NAME, RECORD_VERSION

__all__ = ["CodeWrapper", "ReturnnConfig", "WriteReturnnConfigJob"]

# These never change results. Adding a key that configs can hold already would change job ids.
_RUN_KEYS = (
    "cleanup_old_models",
    "compile",
    "cpu_parallelism",
    "device",
    "log",
    "log_verbosity",
    "recompute",
    "save_interval",
    "save_interval_minutes",
    "tf_log_dir",
)
_RETURNN_DIAGNOSTICS = """
    cache_size debug_print_layer_output_shape debug_print_layer_output_template log_batch_size log_format
    log_grad_norm tf_log_memory_usage tf_session_opts watch_memory
"""
UNHASHED_KEYS = frozenset({*_RUN_KEYS, *_RETURNN_DIAGNOSTICS.split()})
_NETWORKS = Memo[Network](size=4)


class ReturnnConfig:
    """The config of a training, a search or another job of the engine, which may hold the outputs of other jobs.

    A job takes a copy, so later changes to the config, or to what its functions name, don't reach that job.

    Args:
        config: The keys that count for the job's id. Values may hold dims, NumPy arrays, your own functions, classes
            and instances, `CodeWrapper`, paths, variables and other delayed values.
        post_config: Keys that can't change results and are not hashed: those in `UNHASHED_KEYS`, such as `device`.
        staged_network_dict: In place of the key `network`, the network from each epoch on, as a net dict or as source
            text that assigns `network`. It becomes the key `get_network`.
        python_prolog: Source text to put first in the written file, such as the imports that a `CodeWrapper` needs.
        python_epilog: Source text to put last. It may read the hashed keys, and assign others.

    Example:
        ReturnnConfig({"network": network, "extern_data": inputs, "learning_rate": 1e-3}, {"log_verbosity": 4})
    """

    python_epilog = ""  # for configs that the first release pickled
    _file: ConfigFile | None = None
    _captured = Surroundings()  # when the config was copied

    def __init__(
        self,
        config: Mapping[str, Any],
        post_config: Mapping[str, Any] | None = None,
        staged_network_dict: Mapping[int, Mapping[str, Any] | str] | None = None,
        *,
        python_prolog: str = "",
        python_epilog: str = "",
    ) -> None:
        self.config = dict(config)
        self.post_config = dict(post_config or {})
        self.python_prolog = python_prolog
        self.python_epilog = python_epilog
        self._check_keys()
        self._code()
        if staged_network_dict:
            if taken := self.config.keys() & {"network", "get_network"}:
                raise ConfigError(f"give either staged_network_dict or {min(taken)}")
            self.config["get_network"], definitions = staged_networks(staged_network_dict)
            self.python_prolog = _joined(python_prolog, definitions)
            self._code()

    @classmethod
    def from_file(
        cls, path: FilePath, config: Mapping[str, Any] | None = None, post_config: Mapping[str, Any] | None = None
    ) -> Self:
        """A config file, such as one written for RETURNN. The job holds its text, so it needs the file no more.

        Args:
            path: The file, relative to the setup's folder.
            config: Keys that override the file's, as `++key value` does on the command line.
            post_config: Further overrides, which are not hashed.
        """
        result = cls(config or {}, post_config)
        result._file = ConfigFile.read(os.path.join(gs.BASE_DIR, os.path.expanduser(path)))
        return result

    def get(self, key: str, default: Any = None) -> Any:
        """The value of a key, also of one that the config's file or its epilog sets."""
        values = self.config | self.post_config
        if key not in self._epilog_keys() and (self._file is None or key in values):
            return adopted(values[key], ReturnnConfig) if key in values else default
        return self._evaluated(stand_in())[0].get(key, default)

    def update(self, other: "ReturnnConfig") -> None:
        """Takes over the keys of `other`, and appends its prolog and its epilog."""
        other = adopted(other, ReturnnConfig)
        for key in (*other.config, *other.post_config):
            self.config.pop(key, None)
            self.post_config.pop(key, None)
        self.config |= other.config
        self.post_config |= other.post_config
        self.python_prolog = _joined(self.python_prolog, other.python_prolog)
        self.python_epilog = _joined(self.python_epilog, other.python_epilog)
        if self._file and other._file:
            raise ConfigError(f"two config files can't be merged: {self._file.name} and {other._file.name}")
        self._file = self._file or other._file

    def updated(self, values: Mapping[str, Any], *, without: tuple[str, ...] = ()) -> "ReturnnConfig":
        """A new config that has `values`, and lacks the keys `without`."""
        if overridden := self._epilog_keys() & values.keys():
            raise ConfigError(f"{min(overridden)!r} can't be set, since python_epilog assigns it. Take it out of that.")
        kept = {key: value for key, value in self._values().items() if key not in without}
        removals = (f"globals().pop({key!r}, None)" for key in sorted(self._epilog_keys().intersection(without)))
        epilog = _joined(self.python_epilog, *removals)
        result = ReturnnConfig(kept | dict(values), python_prolog=self.python_prolog, python_epilog=epilog)
        result._file = self._file and self._file.lacking(without)
        result._captured = self._captured
        return result

    def check(self) -> None:
        """Raises for an error in the keys or the network. Needs neither TensorFlow nor other jobs' outputs.

        Numbers stand in for those outputs. An error that other values might mend is left for the job to find.
        """

        def check(numbers: StandIn) -> None:
            values, read_names = self._evaluated(numbers)
            check_config(values, read_names=read_names, build=_shared_network)

        with as_in_a_job():
            check_with_stand_ins(check, self._snapshot)

    def write(self, path: FilePath) -> None:
        """Writes the config as Python. The jobs whose outputs it holds must have run."""
        environment = self._surroundings(self._snapshot()).source()
        # The shards and workers of one job write the same file at the same time.
        write_text(path, self._source(self._snapshot(resolve), environment), shared=True)

    def _write_record(self, config_file: FilePath) -> None:
        """Puts what is hashed beside a job's config file, as data that `boulder diff` can read without running it."""
        externals: dict[str, list[str]] = {}

        def identify_and_note(delayed: DelayedBase) -> Any:
            identity = identify(delayed)
            for part in walk(identity):
                if isinstance(part, External):
                    externals.setdefault(part.identity, paths_in(delayed))
            return identity

        hashed = _hashed(self._snapshot(identify_and_note))
        hashed |= self._surroundings(hashed).hashed(identify_and_note)
        form = readable_form(hashed) | {name: {"$source": plain_source(tree)} for name, tree in self._code().items()}
        if self._file is not None:
            form["from_file"] = {"$source": plain_source(self._file.tree(UNHASHED_KEYS))}
        record = {"version": RECORD_VERSION, "config": form, "externals": externals}
        write_text(Path(config_file).with_name(RECORD_NAME), json.dumps(record, sort_keys=True) + "\n", checksum=True)

    def _values(self) -> dict[str, Any]:
        self._check_keys()
        return adopted(self.config | self.post_config, ReturnnConfig)

    def _snapshot(self, convert: Callable[[Any], Any] = lambda delayed: delayed) -> dict[str, Any]:
        return _converted(self._values(), convert)

    def _surroundings(self, values: Mapping[str, Any]) -> Surroundings:
        """The environment variables and files that a snapshot's hashed keys and the config's code read."""
        code = self._code()
        if self._file is not None:
            code[self._file.name] = self._file.code_for_results(UNHASHED_KEYS, {*KEY_TYPES, *TRANSLATED_KEYS})
        return self._captured.captured(reads_of(_hashed(values), code))

    def _source(self, values: Mapping[str, Any], environment: str = "") -> str:
        source = config_source(values, prolog=environment + self.python_prolog)
        if self._file is not None:
            return _joined(source + self._file.inclusion(values), self.python_epilog)
        source = _joined(source, self.python_epilog)
        # The engine itself takes none of RETURNN's old keys and imports.
        return ConfigFile("config", source).inclusion({}) if needs_translation(values, source) else source

    def _evaluated(self, numbers: StandIn) -> tuple[dict[str, Any], set[str]]:
        """The values as the engine will find them in the written file, and the names that its code reads."""
        model, rest = PlainModel.split_off(self._values())
        rest = _converted(rest, numbers)
        source = config_source(rest, prolog=self.python_prolog)
        if self._file or self.python_epilog or needs_translation(rest, source):
            return _run(self._source(self._snapshot(numbers)), {})
        with _reporting_failures():
            given = model.evaluated(numbers)
        return _run(source, given)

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

    def _code(self) -> dict[str, ast.Module]:
        """The prolog, and the epilog if there is one. Released job ids count an empty prolog, and no epilog."""
        code = {"python_prolog": _parsed("python_prolog", self.python_prolog)}
        if self.python_epilog != "" and (epilog := _parsed("python_epilog", self.python_epilog)).body:
            if unhashed := UNHASHED_KEYS & (_globals_read(_scope(self.python_epilog)) - self._epilog_keys()):
                raise ConfigError(f"python_epilog can't read {min(unhashed)!r}, which job ids leave out")
            code["python_epilog"] = epilog
        return code

    def _epilog_keys(self) -> set[str]:
        if not self.python_epilog:
            return set()
        symbols = _scope(self.python_epilog).get_symbols()
        return {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}

    def _sis_hash(self) -> bytes:
        model, rest = PlainModel.split_off(self._values())
        hashed = _hashed(_converted(rest, identify))
        form = model.form() | canonical_form(hashed | self._surroundings(rest).hashed())
        parts = [form, *map(syntax_digest, self._code().values())]
        if self._file is not None:
            left_out = self._file.without - hashed.keys() - model.values.keys()
            parts += [syntax_digest(self._file.tree(UNHASHED_KEYS)), sorted(left_out)]
        return f"(ReturnnConfig, {digest(parts)})".encode()

    def __sis_state__(self) -> list[DelayedBase]:
        """Where the manager looks for a job's inputs."""
        model, rest = PlainModel.split_off(self._values())
        return [*model.fingerprint.delayed, *delayed_values(rest), *self._surroundings(rest).files.values()]

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles are snapshots. That freezes a job's config, and lets its lambdas reach the worker."""
        model, rest = PlainModel.split_off(self._values())
        values = rest | model.copied()
        parts = {name: {key: values[key] for key in getattr(self, name)} for name in ("config", "post_config")}
        code = {"python_prolog": self.python_prolog, "python_epilog": self.python_epilog}
        return parts | code | {"_file": self._file, "_captured": self._surroundings(rest)}

    def __deepcopy__(self, memo: object) -> Self:
        return copy.copy(self)

    def __repr__(self) -> str:
        return f"<ReturnnConfig with {', '.join(sorted([*self.config, *self.post_config]))}>"


def _joined(*sources: str) -> str:
    return "\n".join(filter(None, sources))


def _parsed(name: str, source: object) -> ast.Module:
    if not isinstance(source, str):
        raise ConfigError(f"{name} must be source text. Functions go into config, as values.")
    try:
        tree = ast.parse(source)
        refuse_own_imports(tuple(each for each in imported_modules(tree) if each.partition(".")[0] not in OLD_MODULES))
    except SyntaxError as error:
        raise ConfigError(f"{name}, line {error.lineno}: {error.msg}") from None
    except UnsupportedCode as error:
        raise ConfigError(f"{name} {error}") from None
    return tree


def _scope(epilog: str) -> symtable.SymbolTable:
    return symtable.symtable(epilog, "python_epilog", "exec")


def _globals_read(scope: symtable.SymbolTable) -> set[str]:
    own = {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global() and symbol.is_referenced()}
    return own.union(*map(_globals_read, scope.get_children()))


def _converted(values: Mapping[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    """A snapshot, with `convert(delayed)` for each delayed value."""
    return snapshot(values, "config", foreign=(DelayedBase, convert))


def _hashed(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in UNHASHED_KEYS}


def _run(source: str, given: Mapping[str, Any]) -> tuple[dict[str, Any], set[str]]:
    """The variables that the source leaves besides the `given` ones, and the names that it reads."""
    with _reporting_failures():
        return run_source(source, dict(given)) | dict(given), names_read(ast.parse(source))


@contextmanager
def _reporting_failures() -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(
            f"a CodeWrapper, python_prolog or python_epilog fails: {type(error).__name__}: {error}"
        ) from None


def _shared_network(options: Options) -> Network:
    """Jobs that differ only in their data, settings or scales are checked with one `Network`."""
    arguments = network_arguments(options)
    layers = {name: _without_scale(layer) for name, layer in arguments["net_dict"].items()}
    found = fingerprint(arguments | {"net_dict": layers})
    return _NETWORKS.get(found and (found.content, dims_pattern(found.dims)), lambda: Network(**arguments))


def _without_scale(layer: Any) -> Any:
    """The layer with 1.0 for its value, if it is a `constant` such as `with_scales` sets. No check depends on that."""
    is_constant = isinstance(layer, dict) and layer.get("class") == "constant" and layer.get("dtype") == "float32"
    if is_constant and type(layer.get("value")) in (int, float) and abs(layer["value"]) < 2**31:
        return layer | {"value": 1.0}
    return layer


class _AdoptsArguments(type(Job)):  # type: ignore[misc]
    """Lets a job take i6_core's `ReturnnConfig`, `Checkpoint` and `CodeWrapper`, and have the id that ours give."""

    __qualname__ = type(Job).__qualname__  # It is hashed where a job class is another job's argument.

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(*adopted(args, ReturnnConfig), **adopted(kwargs, ReturnnConfig))


_metaclass: Any = _AdoptsArguments  # Its base depends on the manager, which a type checker can't follow.


class ConfigJob(Job, metaclass=_metaclass):
    """The base of jobs that take a config or a checkpoint."""


class WriteReturnnConfigJob(ConfigJob):
    """Writes a config as a Python file for `boulder run`, to `out_returnn_config_file`.

    Args:
        returnn_config: The config. It must be complete for its task, and is checked at once.
    """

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
