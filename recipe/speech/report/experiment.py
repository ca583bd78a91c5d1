"""What a report is made from. It is plain data, so that a report needs no manager."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from recipe.base.files import FilePath
from recipe.speech.scoring.normalizer import Normalizer


@dataclass(frozen=True, kw_only=True)
class ScoredSearch:
    """One system on one split: the inputs and the score of a `ScoreJob`, and the exported model if there is one."""

    system: str
    split: str
    score: FilePath
    search_file: FilePath
    manifest: FilePath
    case_sensitive: bool = False
    normalizer: Normalizer | None = None
    model: FilePath | None = None
    original: FilePath | None = None  # for synthesised speech, the manifest of the recordings whose sentences it says
    oov: float | None = None  # with a lexicon, the percentage of the running words that it lacks


@dataclass(frozen=True, kw_only=True)
class JobNode:
    """A job in the job graph. `id` is its folder below work/, and `needs` has the ids of its inputs' jobs."""

    id: str
    needs: tuple[str, ...] = ()
    alias: str = ""

    @property
    def kind(self) -> str:
        """The name of the job's class."""
        return os.path.basename(self.id).partition(".")[0]


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """All that one report shows.

    Args:
        name: The page's title.
        corpus: The name of the corpus.
        synthetic: Whether the corpus is synthetic speech, which the page then says.
        recognitions: Each system's result on each split.
        left_out: The results that the page can't analyse, because no `ScoreJob` scored them.
        notes: Sentences for the top of the page, such as a warning that the splits overlap.
        histories: The `learning_rates` file of each training, by the title of its charts.
        jobs: The job graph. Each job comes after those that it needs, and the report's own job is last.
        work: The work folder, in which the jobs' logs are looked up.
        work_link: The relative path to the work folder, from the folder in which the page will be opened.
    """

    name: str
    corpus: str
    synthetic: bool
    recognitions: list[ScoredSearch]
    left_out: list[str] = field(default_factory=list)
    notes: Sequence[str] = ()
    histories: dict[str, FilePath] = field(default_factory=dict)
    jobs: list[JobNode] = field(default_factory=list)
    work: FilePath = "work"
    work_link: str = "../../work"
