"""The base class of jobs. Its own attributes start with `_sis_`, which leaves all other names to subclasses."""

from __future__ import annotations

import copy
import inspect
import os
import re
import subprocess
from collections.abc import Container, Iterable
from functools import cache
from typing import Any, ClassVar, Self

from recipe.base.errors import BoulderError, near_match
from recipe.workflow.embedded import settings as gs
from recipe.workflow.embedded.hashing import short_hash
from recipe.workflow.embedded.paths import AbstractPath, NoBackup, Path, Variable, extract_paths
from recipe.workflow.embedded.task import Task

_jobs_by_id: dict[str, Job] = {}
created_jobs = _jobs_by_id  # Sisyphus's name. i6_experiments takes its placeholder jobs out of it.
_signature = cache(inspect.signature)


def all_jobs() -> list[Job]:
    """Every job that has been made, whether or not an output needs it."""
    return list(_jobs_by_id.values())


class JobSingleton(type):
    """Makes one job for each id. It has Sisyphus's name, which is hashed where a job class is an argument."""

    def __call__(cls: Any, *args: Any, sis_tags: Iterable[str] = (), **kwargs: Any) -> Any:
        arguments = _argument_dict(cls, args, kwargs)
        digest = cls.hash(dict(arguments))
        if not re.fullmatch(r"[A-Za-z0-9._/-]+", digest):
            raise BoulderError(f"{cls.__name__}.hash() gave {digest!r}; only letters, digits and .-_/ are allowed")
        job_id = f"{cls.__module__.removeprefix('recipe.').replace('.', '/')}/{cls.__name__}.{digest}"
        if job_id not in _jobs_by_id:
            job = object.__new__(cls)
            job._sis_init(job_id, *copy.deepcopy((arguments, args, kwargs)))
            _jobs_by_id[job_id] = job
        _jobs_by_id[job_id]._sis_tags.update(sis_tags or ())
        return _jobs_by_id[job_id]


def _argument_dict(cls: type[Job], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    signature = _signature(cls.__init__)
    try:
        bound = signature.bind(None, *args, **kwargs)
    except TypeError as error:
        hints = "".join(near_match(name, signature.parameters) for name in kwargs if name not in signature.parameters)
        raise TypeError(f"{cls.__name__}: {error}.{hints}") from None
    bound.apply_defaults()
    return dict(list(bound.arguments.items())[1:])


class Job(metaclass=JobSingleton):
    """A step of an experiment, with a folder of its own under work/. Its id is a hash of its class and arguments.

    A subclass stores its arguments and declares its outputs in `__init__`, and computes them in `run` or in the
    methods that `tasks` names. Making the same job twice gives the same object.

    Example:
        >>> class CountWordsJob(Job):
        ...     def __init__(self, text: tk.Path) -> None:
        ...         self.text, self.out_count = text, self.output_var("count")
        ...
        ...     def run(self) -> None:
        ...         self.out_count.set(len(Path(self.text).read_text().split()))
    """

    __sis_hash_exclude__: ClassVar[dict[str, Any]] = {}
    __sis_hash_overwrite__: ClassVar[list[tuple[str, Any, Any]]] = []
    __sis_version__: ClassVar[Any] = None

    def __init__(self) -> None:
        """Subclasses store their arguments and declare their outputs here. They need not call this."""

    def _sis_init(self, job_id: str, arguments: dict[str, Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._sis_job_id = job_id
        self._sis_kwargs = arguments
        self._sis_inputs: list[AbstractPath] = []
        self._sis_outputs: list[AbstractPath] = []
        self._sis_output_dirs: list[Path] = []
        self._sis_aliases: set[str] = set()
        self._sis_tags: set[str] = set()
        self._sis_environment: dict[str, str] = {}
        self._sis_rqmt_changes: dict[str, tuple[dict[str, Any], bool]] = {}
        self._sis_vis_name: str | None = None
        self._sis_held = False
        self._sis_known_finished = False
        type(self).__init__(self, *args, **kwargs)
        reachable = extract_paths([self._sis_inputs, arguments, vars(self)])
        self._sis_inputs = [path for path in reachable if path.creator is not self]

    # For subclasses to override

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        """The last part of the job's id. Override it to leave out arguments that can't change the result.

        Args:
            parsed_args: The arguments of `__init__` by name, with defaults filled in.
        """
        excluded = cls.__sis_hash_exclude__
        hashed = {name: value for name, value in parsed_args.items() if name not in excluded or excluded[name] != value}
        for name, old, new in cls.__sis_hash_overwrite__:
            if name in hashed and hashed[name] == old:
                hashed[name] = new
        return short_hash(hashed if cls.__sis_version__ is None else (hashed, cls.__sis_version__))

    def tasks(self) -> Iterable[Task]:
        """The steps, which run one after another. Called once all inputs are available."""
        yield Task("run")

    def update(self) -> None:
        """Called whenever all present inputs are available. May add more with `add_input`."""

    def path_available(self, path: AbstractPath) -> bool:
        """Whether other jobs may use an output already. By default they may once the job has finished.

        Args:
            path: One of this job's outputs.
        """
        return self._sis_finished()

    def info(self) -> str | None:
        """A short status for the manager to show while the job runs."""
        return None

    def completed_fraction(self) -> float | None:
        """Progress from 0 to 1, if known. A task that gets further each time is resubmitted without limit."""
        return None

    # For subclasses and configs to call

    def output_path(self, filename: str, directory: bool = False, cached: bool = False) -> Path:
        """Declares a file or folder that the job writes.

        Args:
            filename: Its name below the job's output/.
            directory: Make it as a folder before the first task.
            cached: Let other jobs read it through the setting `file_caching`.
        """
        path = Path(filename, self, cached)
        self._sis_outputs.append(path)
        if directory:
            self._sis_output_dirs.append(path)
        return path

    def output_var(self, filename: str, pickle: bool = False, backup: Any = NoBackup) -> Variable:
        """Declares a value that the job sets, such as a count or the best epoch.

        Args:
            filename: The name of its file below the job's output/.
            pickle: Store it as a pickle. Otherwise it must be a Python literal.
            backup: What `get()` returns while the value is unset. Without one, that raises an error.
        """
        variable = Variable(filename, self, pickle, backup)
        self._sis_outputs.append(variable)
        return variable

    def add_input(self, path: AbstractPath) -> AbstractPath:
        """Makes the job wait for `path` too, without changing its id. Returns `path`."""
        if path not in self._sis_inputs:
            self._sis_inputs.append(path)
        return path

    def add_alias(self, alias: str) -> Self:
        """Has the manager link the job's folder as alias/ALIAS. Returns the job."""
        self._sis_aliases.add(name_below(gs.ALIAS_DIR, alias))
        return self

    def get_aliases(self) -> set[str] | None:
        return self._sis_aliases or None

    def set_rqmt(self, task_name: str, rqmt: dict[str, Any]) -> Self:
        """Like `update_rqmt`, but replaces all of the task's requirements."""
        self._sis_rqmt_changes[task_name] = (dict(rqmt), True)
        return self

    def update_rqmt(self, task_name: str, rqmt: dict[str, Any]) -> Self:
        """Changes what a task asks for, without changing the job's id. Returns the job.

        Args:
            task_name: The task, usually "run". Only the last call for a task counts.
            rqmt: The requirements to change, such as `{"time": 48}`.
        """
        self._sis_rqmt_changes[task_name] = (dict(rqmt), False)
        return self

    def set_env(self, key: str, value: str) -> None:
        """Sets the environment variable `key` to `value` in the job's workers."""
        self._sis_environment[key] = value

    def set_vis_name(self, name: str) -> None:
        """Has the manager show `name` for this job."""
        self._sis_vis_name = name

    def get_vis_name(self) -> str | None:
        return self._sis_vis_name

    def keep_value(self, value: int) -> Self:
        """Sets the priority `value`, from 0 to 99, for Sisyphus's cleaner. The embedded manager keeps everything."""
        return self

    set_keep_value = keep_value

    def hold(self) -> None:
        """Keeps the manager from starting the job."""
        self._sis_held = True

    def job_id(self) -> str:
        """The job's folder below work/: its module's path, its class and its hash."""
        return self._sis_job_id

    def sh(
        self,
        command: str,
        capture_output: bool = False,
        *,
        except_return_codes: Container[int] = (),
        **fields: Any,
    ) -> str | None:
        """Runs a command in bash, and raises `CalledProcessError` if any part of it fails.

        Args:
            command: Its `{name}` fields are filled from the job's attributes, without quoting.
            capture_output: Return the standard output, which otherwise goes to the log.
            except_return_codes: Exit statuses that are no failure, such as 141 for a pipe that `head` closes.
            **fields: Further values for the fields.
        """
        call = ["bash", "-euo", "pipefail", "-c", command.format(**{**vars(self), **fields})]
        done = subprocess.run(call, text=True, stdout=subprocess.PIPE if capture_output else None)
        if done.returncode not in except_return_codes:
            done.check_returncode()
        return done.stdout

    # For the manager

    def _sis_id(self) -> str:
        return self._sis_job_id

    def _sis_path(self, name: str = "") -> str:
        """Relative to the setup, as in Sisyphus, since i6_core puts this into job ids. See `_sis_file`."""
        return os.path.join(gs.WORK_DIR, f"{self._sis_job_id}/{name}" if name else self._sis_job_id)

    def _sis_file(self, name: str = "") -> str:
        """The absolute name of the job's folder, or of a file in it."""
        return os.path.join(gs.BASE_DIR, self._sis_path(name))

    def _sis_finished(self) -> bool:
        if not self._sis_known_finished:
            folder = self._sis_file()
            self._sis_known_finished = any(os.path.exists(f"{folder}/{m}") for m in ("finished", "finished.tar.gz"))
        return self._sis_known_finished

    def _sis_tasks(self) -> list[Task]:
        tasks = list(self.tasks())
        names = [task.name() for task in tasks]
        for name in names:
            if not callable(getattr(self, name, None)):
                raise BoulderError(f"the task {name!r} names no method of {type(self).__name__}")
            if names.count(name) > 1:
                raise BoulderError(f"{type(self).__name__} has two tasks called {name!r}")
        for name, (rqmt, replace) in self._sis_rqmt_changes.items():
            if name not in names:
                raise BoulderError(f"requirements were set for {name!r}, which is no task.{near_match(name, names)}")
            task = tasks[names.index(name)]
            task._rqmt = rqmt if replace else task._rqmt | rqmt
        return tasks

    def _sis_hash(self) -> bytes:
        return self._sis_job_id.encode()

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    def __repr__(self) -> str:
        return f"Job<{self._sis_job_id}>"


def name_below(folder: str, name: str) -> str:
    """The name of an alias or output within its folder, which it must not leave."""
    full = os.path.normpath(os.path.join(gs.ALIAS_AND_OUTPUT_SUBDIR, name))
    if full.split("/")[0] in ("", ".", ".."):
        raise BoulderError(f"{name!r} is no name below {folder}/")
    return full
