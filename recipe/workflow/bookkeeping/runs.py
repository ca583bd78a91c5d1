"""What each manager wanted, recorded in the work folder so that `boulder clean` in any setup keeps it."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from recipe.base.errors import DataError
from recipe.base.files import read_text, write_text
from recipe.workflow import all_jobs, graph, gs
from recipe.workflow.imports import users_sources
from recipe.workflow.inputs.content import Content

OWN_PREFIXES = ("ASR_", "SIS_")  # of the environment variables that Boulder and Sisyphus read
_FOLDER = ".wanted"
_VERSION = 1
_QUOTED_WORD = re.compile(r"""["'$]\{?(\w+)""")
_SECRET = re.compile("TOKEN|SECRET|PASSW|CREDENTIAL|PROXY|AUTH|KEY$", re.IGNORECASE)


@dataclass
class RunRecord:
    """All runs of the same configs in one setup, with the same variables and the same source files."""

    setup: str  # relative to the work folder if that lies within the setup, so that the two can move together
    configs: list[str]
    variables: dict[str, str]
    sources: dict[str, str]  # the digest of each of the user's Python files that was loaded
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

    def file(self) -> Path:
        key = json.dumps([self.setup, self.configs, self.variables, self.sources], sort_keys=True)
        return Path(gs.WORK_DIR, _FOLDER, f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json")

    def write(self) -> None:
        write_text(Path(gs.BASE_DIR, self.file()), json.dumps({"version": _VERSION, **asdict(self)}), checksum=True)

    def setup_folder(self) -> Path:
        return Path(os.path.realpath(real_work_folder() / self.setup))

    def sources_are_unchanged(self) -> bool:
        return _digests(self.sources) == self.sources


@contextmanager
def recording(configs: Sequence[str]) -> Iterator[RunRecord]:
    """Records what the loaded configs need, and again after the block, since callbacks may have added jobs."""
    setup, work = Path(gs.BASE_DIR).resolve(), real_work_folder()
    sources = users_sources()
    place = os.path.relpath(setup, work) if work.is_relative_to(setup) else str(setup)
    record = RunRecord(place, list(configs), choosing_variables(sources), _digests(sources))
    with suppress(DataError):  # The same run may have needed other jobs before, chosen by something that we can't see.
        record = RunRecord.read(Path(gs.BASE_DIR, record.file()))

    def update() -> None:
        needs, links = sorted({*record.needs, *present_needs()}), sorted({*record.links, *present_links()})
        if (needs, links) != (record.needs, record.links):
            record.needs, record.links = needs, links
            record.write()

    update()
    try:
        yield record
    finally:
        with suppress(DataError):  # `boulder clean` keeps jobs that have no record.
            update()


def present_needs() -> set[str]:
    """The ids of the loaded configs' jobs, and the paths within the work folder that they read as plain files."""
    jobs = all_jobs()
    read = set()
    for path in {*graph.wanted().paths, *(path for job in jobs for path in graph.inputs_of(job))}:
        if not path.creator:
            read.add(path.get_path())
            if content := Content.of(path):  # A manifest's audio can lie in a job's folder.
                read.update(name.rpartition("/")[0] for name in content.names() if name[:1] == "/")
    work = real_work_folder()
    inside = (path for path in map(Path, map(os.path.realpath, read)) if path.is_relative_to(work))
    return {*(job.job_id() for job in jobs), *(str(path.relative_to(work)) for path in inside)}


def present_links() -> set[str]:
    aliases = (f"alias/{alias}" for job in all_jobs() for alias in job.get_aliases() or ())
    return {*aliases, *(f"output/{name}" for name in graph.wanted().outputs)}


def choosing_variables(sources: Iterable[str]) -> dict[str, str]:
    """The environment variables that may choose an experiment: Boulder's own, and those that the sources mention.

    A quoted word that ends in an underscore counts as a prefix. Names that suggest a secret are left out.
    """
    words: set[str] = set()
    for source in sources:
        with suppress(OSError):
            words.update(_QUOTED_WORD.findall(Path(gs.BASE_DIR, source).read_text(errors="replace")))
    prefixes = (*OWN_PREFIXES, *(word for word in words if word.endswith("_") and word.strip("_")))
    names = (name for name in sorted(os.environ) if name in words or name.startswith(prefixes))
    return {name: os.environ[name] for name in names if not _SECRET.search(name)}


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


def real_work_folder() -> Path:
    return Path(gs.BASE_DIR, gs.WORK_DIR).resolve()


def _digests(sources: Iterable[str]) -> dict[str, str]:
    digests = {}
    for source in sources:
        with suppress(OSError):
            digests[source] = hashlib.sha256(Path(gs.BASE_DIR, source).read_bytes()).hexdigest()
    return digests
