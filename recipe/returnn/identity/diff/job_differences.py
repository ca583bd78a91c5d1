"""`boulder diff`: why two jobs have different ids."""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

from recipe.returnn.identity.diff.difference import Difference, differences, summary
from recipe.workflow.inspection.folders import Input, JobFolder

_MAX_CAUSES = 4


def explain_jobs(first: JobFolder, second: JobFolder, unhashed: Callable[[JobFolder], set[str]]) -> list[str]:
    """Lines that say why two ids differ. Follows differing inputs back to the jobs whose own arguments differ.

    `unhashed` gives the names of a job's arguments that don't count for its id.
    """
    causes: dict[tuple[str, ...], list[str]] = defaultdict(list)  # The train, dev and test jobs often share one.
    pending, seen = deque([(first, second, "")]), {(first.name, second.name)}
    while pending:
        a, b, way = pending.popleft()
        comparison = _Comparison(a, b, unhashed(a))
        comparison.run()
        if comparison.lines:
            title = f"{a.name} -> {b.name}" + (f", an input of {way}" if way else "")
            causes[tuple(summary(list(dict.fromkeys(comparison.lines))))].append(title)
        for x, y in comparison.upstream:
            if (x.name, y.name) not in seen:
                seen.add((x.name, y.name))
                pending.append((JobFolder(x), JobFolder(y), f"{a.kind} > {way}" if way else a.kind))
    lines = []
    for cause, (title, *alike) in list(causes.items())[:_MAX_CAUSES]:
        lines += [title + (f" (and {len(alike)} more alike)" if alike else ""), *(f"  {line}" for line in cause)]
    return lines + ([f"and {len(causes) - _MAX_CAUSES} more causes"] if len(causes) > _MAX_CAUSES else [])


@dataclass
class _Comparison:
    """`lines` are the two jobs' own differences, and `upstream` the pairs of input jobs that differ."""

    a: JobFolder
    b: JobFolder
    unhashed: set[str]
    lines: list[str] = field(default_factory=list)
    upstream: list[tuple[Path, Path]] = field(default_factory=list)
    followed: set[str] = field(default_factory=set)

    def run(self) -> None:
        a, b = self.a, self.b
        if a.kind != b.kind:
            self.lines.append("they are jobs of different classes")
            return
        for difference in self._differences():
            self._add(difference)
        self._follow_other_inputs()
        if not self.lines and not self.upstream:
            self.lines.append(self._what_remains())

    def _differences(self) -> Iterator[Difference]:
        a, b = self.a, self.b
        has_configs = a.config is not None and b.config is not None
        yield from differences(*(_hashed_arguments(job, self.unhashed, has_configs) for job in (a, b)))
        if a.config is not None and b.config is not None:
            yield from differences(a.config, b.config)

    def _add(self, difference: Difference) -> None:
        place = difference.place
        old, new = _inputs(self.a, difference.old), _inputs(self.b, difference.new)
        if old is None or new is None:
            self.lines.append(str(difference))
        elif old and all(each.job is not None and each.job.name == self.a.name for each in old):
            return  # where the job puts its own outputs
        elif len(old) != len(new) or not old:
            self.lines.append(f"{place}: is computed in another way")
        elif list(map(str, old)) != list(map(str, new)):
            for x, y in zip(old, new, strict=True):
                self._add_inputs(place, x, y)
        elif self.a.config is not None and difference.old["$external"] != old[0].path:  # the key is its hash
            is_users = len(old) == 1 and old[0].job is None
            self.lines.append(f"{place}: {'the content of' if is_users else 'what is computed from'} {old[0]} differs")

    def _add_inputs(self, place: str, x: Input, y: Input) -> None:
        if x.name != y.name or (x.job is None) != (y.job is None):
            self.lines.append(f"{place}: {x} -> {y}")
        if x.job is not None and y.job is not None and x.job.name != y.job.name:
            self._follow(place, x.job, y.job)

    def _follow(self, place: str, x: Path, y: Path) -> None:
        self.followed |= {x.name, y.name}
        found_x, found_y = self.a.neighbour(x), self.b.neighbour(y)
        if found_x and found_y:
            self.upstream.append((found_x, found_y))
        else:
            self.lines.append(f"{place}: from {x.name} -> {y.name}, but {(y if found_x else x).name} has no folder")

    def _follow_other_inputs(self) -> None:
        """Follows inputs that no argument's text shows. Two are paired if each is its job's only one of that class."""
        is_explained = bool(self.upstream or self.lines)
        a, b = ({each.job.name: each.job for each in job.inputs if each.job} for job in (self.a, self.b))
        hidden = (a.keys() ^ b.keys()) - self.followed
        only_a, only_b = ([side[name] for name in sorted(side.keys() & hidden)] for side in (a, b))
        for kind in sorted({job.name.partition(".")[0] for job in only_a + only_b}):
            xs, ys = ([job for job in side if job.name.startswith(f"{kind}.")] for side in (only_a, only_b))
            if len(xs) == len(ys) == 1:
                self._follow("an input", xs[0], ys[0])
            elif not is_explained:
                self.lines += [f"an input: from {_name(x)} -> {_name(y)}" for x, y in zip_longest(xs, ys)]

    def _what_remains(self) -> str:
        for job in (self.a, self.b):
            if job.config is None and any(map(_is_config, job.arguments.values())):
                return f"the configs may differ, but {job.name} has not written its config yet"
        files = [str(each) for each in self.a.inputs if each.job is None]
        content = f"in the content of {' or '.join(summary(files, 3))}, " if files else ""
        return f"the arguments read the same, so they differ {content}inside an object, or in the class's version"


def _hashed_arguments(job: JobFolder, unhashed: set[str], has_configs: bool) -> dict[str, Any]:
    """The arguments that count for the id, less those that the config's record holds too."""
    return {
        name: _opened(value)
        for name, value in job.arguments.items()
        if name not in unhashed
        if not (has_configs and (name in (job.config or ()) or _is_config(value)))
    }


def _opened(argument: Any) -> Any:
    """For a `Frozen`, the form that its `repr` has written into the job's `info`. Otherwise the argument."""
    if isinstance(argument, str) and argument.startswith("Frozen({"):
        with suppress(ValueError):
            form = json.loads(argument.removeprefix("Frozen(").removesuffix(")"))
            return form.pop("$definitions", {}) | form
    return argument


def _is_config(argument: Any) -> bool:
    return isinstance(argument, str) and argument.startswith("<ReturnnConfig")


def _inputs(job: JobFolder, form: Any) -> list[Input] | None:
    return job.externals.get(form["$external"]) if isinstance(form, dict) and "$external" in form else None


def _name(job: Path | None) -> str:
    return "none" if job is None else job.name
