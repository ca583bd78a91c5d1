"""Finding a job's folder, and reading what stays there after Sisyphus's cleanup: `info` and `output/`."""

import ast
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recipe.base.errors import BoulderError, DataError, near_match
from recipe.base.files import read_text
from recipe.workflow import gs

# A ReturnnConfig's hashed keys, as its job records them in output/.
RECORD_NAME = "returnn.config.json"
RECORD_VERSION = 1

TRASH_NAME = ".trash"

_ENTRY = re.compile(r"^(TAG|INPUT|PARAMETER|ALIAS|STACKTRACE):[ ]?", re.MULTILINE)
_CLEARED = re.compile(r"\w+\..+\.cleared\.\d+")
_JOB_OUTPUT = re.compile(r"(?P<job>.*/\w+\.[^/]+)/output/(?P<name>.*)")


@dataclass(frozen=True)
class Input:
    """A path as it was when the job was set up. If a job made it, `job` is that job's folder."""

    path: str
    job: Path | None
    name: str  # below the job's output/, or else the path

    @staticmethod
    def of(path: str) -> "Input":
        match = _JOB_OUTPUT.fullmatch(path)
        return Input(path, Path(match["job"]), match["name"]) if match else Input(path, None, path)

    def __str__(self) -> str:
        return repr(self.name) if self.job is None else f"{self.name!r} of {self.job.name}"


class JobFolder:
    """A job's arguments and config, as its folder records them.

    `arguments` and `config` are plain JSON values, in which `{"$external": key}` stands for the paths `externals[key]`.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, path.name
        self.kind = path.name.partition(".")[0]
        parts = _ENTRY.split(read_text(path / "info"))
        entries = [(kind, text.rstrip("\n")) for kind, text in zip(parts[1::2], parts[2::2], strict=True)]
        self.inputs = [Input.of(text) for kind, text in entries if kind == "INPUT" and text]
        self.externals = {each.path: [each] for each in self.inputs}
        parameters = (text.partition(":") for kind, text in entries if kind == "PARAMETER")
        self.arguments = {name: self._argument(text.removeprefix(" ")) for name, _, text in parameters}
        self.config = self._read_record(path / "output" / RECORD_NAME)

    def neighbour(self, recorded: Path) -> Path | None:
        """Where a job's folder is now. The setup may have moved since `recorded` was written down."""
        tails = [Path(*recorded.parts[start:]) for start in range(1, len(recorded.parts))]
        places = (parent / tail for parent in self.path.parents for tail in tails)
        return next((place for place in (recorded, *places) if os.path.isfile(place / "info")), None)

    def _argument(self, text: str) -> Any:
        """The embedded manager writes an argument's `repr`, and Sisyphus its `str`."""
        if text in self.externals:
            return {"$external": text}
        text = re.sub(r" at 0x[0-9a-f]+>", ">", text)
        literal = text
        for path in self.externals:
            stand_in = repr({"$external": path})
            literal = re.sub(rf"<(Path|Variable) {re.escape(path)}( [^>]*)?>", stand_in.replace("\\", r"\\"), literal)
        try:
            return self._form(ast.literal_eval(literal))
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return text

    def _form(self, value: Any) -> Any:
        if isinstance(value, dict):
            if len(value) == 1 and value.get("$external") in self.externals:
                return value
            if all(isinstance(key, str) and not key.startswith("$") for key in value):
                return {key: self._form(item) for key, item in value.items()}
            return {"$dict": sorted(map(self._form, value.items()), key=repr)}
        if isinstance(value, set):
            return {"$set": sorted(map(self._form, value), key=repr)}
        if isinstance(value, list | tuple):
            return [self._form(item) for item in value]
        return value if value is None or isinstance(value, str | int | float) else repr(value)

    def _read_record(self, file: Path) -> dict[str, Any] | None:
        if not file.exists():
            return None
        try:
            record = json.loads(read_text(file))
            if record["version"] > RECORD_VERSION:
                raise DataError(f"{file}: has format version {record['version']}. It needs a newer Boulder.")
            self.externals |= {key: list(map(Input.of, paths)) for key, paths in record["externals"].items()}
            return dict(record["config"])
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise DataError(f"{file}: is not the record of a config") from None


def find_job(name: str) -> Path:
    """The folder for a path, or, in the setup that is the current folder, an alias, an id or a part of one."""
    work, alias = Path(gs.WORK_DIR), Path(gs.ALIAS_DIR)
    for place in (Path(name), alias / name, work / name):
        if os.path.isfile(place / "info"):
            return place.resolve()
    ids = list(map(job_id, job_folders())) if work.is_dir() else []
    found = [each for each in ids if name and name in each]
    if len(found) == 1:
        return (work / found[0]).resolve()
    if found:
        more = ", ..." if len(found) > 4 else ""
        raise BoulderError(f"{name!r} is a part of {len(found)} job ids: {', '.join(found[:4])}{more}")
    if os.path.islink(alias / name):
        raise BoulderError(f"the job of the alias {name!r} has no folder yet. It gets one when its inputs are ready.")
    aliases = [os.path.relpath(link, alias) for link in links_below(alias)]
    raise BoulderError(f"{name!r} is no job folder, and no alias or job id here.{near_match(name, aliases + ids)}")


def work_folder() -> Path:
    if not os.path.isdir(gs.WORK_DIR):
        raise BoulderError(f"there is no folder {gs.WORK_DIR} here. Run this in a setup where a manager has run.")
    return Path(gs.WORK_DIR)


def job_id(folder: Path) -> str:
    return os.path.relpath(folder.parent.resolve() / folder.name, os.path.realpath(gs.WORK_DIR))


def job_folders(*, cleared: bool = False) -> list[Path]:
    """All job folders. With `cleared`, also the attempts that were moved aside, and half-deleted folders."""
    found = []
    for top, inner, _ in os.walk(work_folder()):
        aside = [name for name in inner if _CLEARED.fullmatch(name)]
        jobs = [name for name in inner if "." in name and os.path.isfile(os.path.join(top, name, "info"))]
        inner[:] = set(inner).difference(jobs, aside, [TRASH_NAME])
        found += [Path(top, name) for name in {*jobs, *aside} if cleared or ".cleared." not in name]
    return sorted(found)


def links_below(folder: Path) -> Iterator[Path]:
    for top, inner, files in os.walk(folder):
        yield from filter(Path.is_symlink, (Path(top, name) for name in sorted(inner + files)))
