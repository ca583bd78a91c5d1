"""`Frozen`: the user's own function, class or instance as the argument of a job."""

from typing import Any, Generic, Self, TypeVar, cast

from recipe.returnn.identity.canonical import canonical_form, digest, readable_form
from recipe.returnn.identity.delayed import delayed_values, identify
from recipe.returnn.identity.nodes import CodeWrapper
from recipe.returnn.identity.numbering import as_text
from recipe.returnn.identity.snapshot import snapshot
from recipe.returnn.identity.surroundings import Surroundings, reads_of
from recipe.returnn.identity.writing.source import config_source, run_source
from recipe.workflow import DelayedBase

T = TypeVar("T")


class Frozen(Generic[T]):
    """Holds a snapshot of a value, so that a job is hashed by the value's code and runs that very code.

    Sisyphus itself knows a function or a class by its name alone, and a worker imports whatever the file says by then.
    Boulder's own classes and functions, outside `recipe.models`, still count by name.

    Args:
        value: Anything that a `ReturnnConfig` can hold: a function, a class, an instance, or containers of them.
            Paths and variables in it become inputs of the job.

    Example:
        job = MyJob(Frozen(MyFrontend(num_bins=40)))  # in the config
        frontend = self.frontend.thaw()  # in a task of the job
    """

    def __init__(self, value: T) -> None:
        name = getattr(value, "__name__", type(value).__name__)
        self._snapshot = snapshot(value, str(name), foreign=(DelayedBase, lambda delayed: delayed))
        self._surroundings = Surroundings().captured(reads_of(self._snapshot))

    def thaw(self) -> T:
        """A new copy of the value, whose classes are made anew too. Sets the environment variables that it reads.

        Such a copy can't be pickled. To use it in a process pool, pass the `Frozen` and thaw it there.
        """
        inputs: list[DelayedBase] = []

        def refer_to(delayed: DelayedBase) -> CodeWrapper:
            inputs.append(delayed)
            return CodeWrapper(f"__inputs__[{len(inputs) - 1}]")

        values = {"__value__": snapshot(self._snapshot, "value", foreign=(DelayedBase, refer_to))}
        source = config_source(values, prolog=self._surroundings.source())
        return cast(T, run_source(source, {"__inputs__": inputs})["__value__"])

    def _hashed(self) -> dict[str, Any]:
        return {
            "value": snapshot(self._snapshot, "value", foreign=(DelayedBase, identify))
        } | self._surroundings.hashed()

    def _sis_hash(self) -> bytes:
        return f"(Frozen, {digest(canonical_form(self._hashed()))})".encode()

    def __sis_state__(self) -> list[DelayedBase]:
        """Where the manager looks for a job's inputs."""
        return [*delayed_values(self._snapshot), *self._surroundings.files.values()]

    def __reduce__(self) -> tuple[Any, ...]:
        # The constructor takes a snapshot as well as a value, which lets one Frozen be a part of another snapshot.
        return Frozen, (self._snapshot,), {"_surroundings": self._surroundings}

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        """This goes into the job's `info` file, where `boulder diff` reads it."""
        return f"Frozen({as_text(readable_form(self._hashed()))})"
