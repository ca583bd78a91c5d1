"""What each manager wanted, recorded in the work folder so that `boulder clean` in any setup keeps it."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self

from recipe.base.errors import DataError
from recipe.base.files import read_text, write_text
from recipe.workflow import gs
from recipe.workflow.bookkeeping import choices
from recipe.workflow.bookkeeping.needs import present_links, present_needs, real_work_folder
from recipe.workflow.imports import users_sources

OWN_PREFIXES = ("ASR_", "SIS_")  # of the environment variables that Boulder and Sisyphus read
_FOLDER = ".wanted"
_VERSION = 1
_QUOTED_WORD = re.compile(r"""["'$]\{?(\w+)""")
_SECRET = re.compile("TOKEN(?!I[SZ])|SECRET|PASSW|CREDENTIAL|PROXY|AUTH|KEY$", re.IGNORECASE)


@dataclass
class RunRecord:
    """All runs of the same configs in one setup, with the same variables, source files and choices."""

    setup: str  # relative to the work folder if that lies within the setup, so that the two can move together
    configs: list[str]
    variables: dict[str, str]
    sources: dict[str, str]  # the digest of each of the user's Python files that was loaded
    choices: dict[str, str] = field(default_factory=dict)  # the fingerprint of each other file or variable they read
    needs: list[str] = field(default_factory=list)  # job ids, and other paths relative to the work folder
    links: list[str] = field(default_factory=list)  # as "alias/NAME" and "output/NAME"
    dropped: list[str] = field(default_factory=list)  # former needs, which `boulder clean` has let go

    @classmethod
    def read(cls, file: Path) -> Self:
        with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
            fields = json.loads(read_text(file))
            if (version := fields.pop("version")) > _VERSION:
                raise DataError(f"{file}: has format version {version}. It needs a newer Boulder.")
            return cls(**fields)
        raise DataError(f"{file}: is not the record of a run. Delete it.")

    def file(self, work: Path) -> Path:
        key = json.dumps([self.setup, self.configs, self.variables, self.sources, self.choices], sort_keys=True)
        return work / _FOLDER / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"

    def write(self, work: Path) -> None:
        write_text(self.file(work), json.dumps({"version": _VERSION, **asdict(self)}), checksum=True)

    def add(self, needs: Iterable[str], links: Iterable[str], work: Path) -> None:
        """Adds to the stored record. The same run may have needed other jobs before, chosen by something unseen."""
        stored = self
        with suppress(DataError):
            stored = self.read(self.file(work))
        merged = replace(stored, needs=sorted({*stored.needs, *needs}), links=sorted({*stored.links, *links}))
        if merged != stored:
            merged.write(work)

    def setup_folder(self) -> Path:
        return Path(os.path.realpath(real_work_folder() / self.setup))

    def sources_are_unchanged(self) -> bool:
        return _digests(self.sources) == self.sources

    def changed_choices(self) -> list[str]:
        return [name for name, fingerprint in self.choices.items() if choices.fingerprint(name) != fingerprint]


@contextmanager
def recording(configs: Sequence[str]) -> Iterator[RunRecord]:
    """Records what the loaded configs need, and again after the block, since callbacks may have added jobs."""
    setup, work = Path(gs.BASE_DIR).resolve(), real_work_folder()
    sources = users_sources()
    place = os.path.relpath(setup, work) if work.is_relative_to(setup) else str(setup)
    record = RunRecord(place, list(configs), choosing_variables(sources), _digests(sources), _choices(sources))
    read_only: set[Path] = set()

    def update() -> None:
        needs = present_needs()
        record.add(needs.pop(work), present_links(), work)
        for other, paths in needs.items():
            try:
                RunRecord(str(setup), list(configs), {}, {}).add(paths, (), other)
            except DataError as error:
                if other not in read_only:
                    read_only.add(other)
                    print(f"Note: `boulder clean` may remove what this run reads in {other}: {error}", file=sys.stderr)

    update()
    try:
        yield record
    finally:
        with suppress(DataError):  # `boulder clean` keeps jobs that have no record.
            update()


def choosing_variables(sources: Iterable[str]) -> dict[str, str]:
    """The environment variables that may choose an experiment: Boulder's own, and those that the sources mention.

    A quoted word that ends in an underscore counts as a prefix. Names that suggest a secret are left out.
    """
    return {name: os.environ[name] for name in _recordable(sorted(os.environ), sources)}


def _recordable(names: Iterable[str], sources: Iterable[str]) -> list[str]:
    words: set[str] = set()
    for source in sources:
        with suppress(OSError):
            words.update(_QUOTED_WORD.findall(Path(gs.BASE_DIR, source).read_text(errors="replace")))
    prefixes = (*OWN_PREFIXES, *(word for word in words if word.endswith("_") and word.strip("_")))
    return [name for name in names if (name in words or name.startswith(prefixes)) and not _SECRET.search(name)]


def _choices(sources: Iterable[str]) -> dict[str, str]:
    """The fingerprints of what the configs have read, less the variables whose values are recorded."""
    recorded = {f"${name}" for name in _recordable((name[1:] for name in choices.noted if name[0] == "$"), sources)}
    in_setup = re.compile(f"^{re.escape(gs.BASE_DIR)}/")  # Relative names hold when the setup moves.
    return {in_setup.sub("./", name): choices.fingerprint(name) for name in sorted(choices.noted - recorded)}


def recorded_runs() -> list[RunRecord]:
    """Those of all setups that share the work folder."""
    return [RunRecord.read(file) for file in sorted(Path(gs.WORK_DIR, _FOLDER).glob("[!.]*.json"))]


def released_runs() -> list[tuple[str, dict[str, str]]]:
    """The configs and variables that Boulder 0.1 has listed in work/.runs. It recorded neither setups nor jobs."""
    file = Path(gs.WORK_DIR, ".runs")
    runs = []
    for number, line in enumerate(read_text(file).splitlines() if file.exists() else (), 1):
        try:
            if line.strip():
                entry = json.loads(line)
                runs.append((str(entry["config"]), {name: str(text) for name, text in entry["variables"].items()}))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise DataError(f"{file}, line {number}: is not the record of a run. Mend or delete the line.") from None
    return runs


def _digests(sources: Iterable[str]) -> dict[str, str]:
    digests = {}
    for source in sources:
        with suppress(OSError):
            digests[source] = hashlib.sha256(Path(gs.BASE_DIR, source).read_bytes()).hexdigest()
    return digests
