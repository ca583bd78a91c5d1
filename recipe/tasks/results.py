"""The table at the end of an experiment."""

import json
from collections.abc import Iterator, Mapping

from recipe.base.errors import DataError
from recipe.base.files import write_text
from recipe.workflow import Job, Task, tk


class ResultsJob(Job):
    """`out_results` (JSON) and `out_summary` (a table) from `{system: {split: ScoreJob(...).out_score}}`.

    Pass the corpus's `synthetic`, so that nobody takes such figures for real speech.
    """

    def __init__(self, scores: Mapping[str, Mapping[str, tk.Path]], *, synthetic: bool) -> None:
        for system, splits in scores.items():
            if not (isinstance(splits, Mapping) and all(isinstance(path, tk.Path) for path in splits.values())):
                raise DataError(f"the scores of {system!r} must be a dict from split to a ScoreJob's out_score")
        self.scores = scores
        self.synthetic = synthetic
        self.out_results = self.output_path("results.json")
        self.out_summary = self.output_path("summary.txt")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        from recipe.speech.scoring.results import result_row, summary
        from recipe.speech.scoring.score import Score

        rows = [
            result_row(system, split, Score.read(path.get_path()), synthetic=self.synthetic)
            for system, splits in self.scores.items()
            for split, path in splits.items()
        ]
        write_text(self.out_results.get_path(), json.dumps(rows, indent=2) + "\n")
        write_text(self.out_summary.get_path(), summary(rows))
