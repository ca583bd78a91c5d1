"""What a report is made from. It is plain data, so that a report needs no manager."""

import os
from dataclasses import dataclass, field

from recipe.base.files import FilePath


@dataclass(frozen=True, kw_only=True)
class Recognition:
    """One system on one split: what a `ScoreJob` took and gave, and the exported model if there is one."""

    system: str
    split: str
    score: FilePath
    search_file: FilePath
    manifest: FilePath
    case_sensitive: bool = False
    model: FilePath | None = None


@dataclass(frozen=True, kw_only=True)
class JobEntry:
    """`id` is the job's folder below work/, and `needs` has the ids of the jobs that it reads from."""

    id: str
    needs: tuple[str, ...] = ()
    alias: str = ""

    @property
    def kind(self) -> str:
        return os.path.basename(self.id).partition(".")[0]


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """`work` is the work folder, and `work_link` the way there from the place where the report will be linked."""

    name: str
    corpus: str
    synthetic: bool
    recognitions: list[Recognition]
    left_out: list[str] = field(default_factory=list)  # systems whose scores no ScoreJob made
    histories: dict[str, FilePath] = field(default_factory=dict)  # a `learning_rates` file by title
    jobs: list[JobEntry] = field(default_factory=list)  # each after those that it needs, and the report's own last
    work: FilePath = "work"
    work_link: str = "../../work"
