"""The table at the end of an experiment."""

import json
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from recipe.base.errors import DataError
from recipe.base.files import write_text
from recipe.workflow import Job, Task, tk

POOR_WER = 20


class ResultsJob(Job):
    """Collects an experiment's error rates: `out_results` has them as JSON, and `out_summary` as a table.

    Args:
        scores: For each system and split, the `out_score` of a `ScoreJob`.
        synthetic: Whether no person spoke the corpus. The summary says so, lest anyone take it for real speech.
        notes: Sentences for the end of the summary, such as a corpus's `notes`.
        histories: The `out_learning_rates` of the trainings behind the scores, by name. Their warnings go there too.
            The scores already depend on all that this and `notes` tell, so neither is hashed.
        oov: For the systems that have a lexicon, each split's `out_rate` of an `OutOfVocabularyJob`.
        advice: A last sentence, for when no system gets a split's WER below `POOR_WER`. It is not hashed either.
    """

    # For a job that the first release has pickled.
    advice = ""
    notes: Sequence[str] = ()
    histories: Mapping[str, tk.Path] = MappingProxyType({})
    oov: Mapping[str, Mapping[str, tk.Variable]] = MappingProxyType({})

    def __init__(
        self,
        scores: Mapping[str, Mapping[str, tk.Path]],
        *,
        synthetic: bool,
        notes: Sequence[str] = (),
        histories: Mapping[str, tk.Path] | None = None,
        oov: Mapping[str, Mapping[str, tk.Variable]] | None = None,
        advice: str = "",
    ) -> None:
        self.check_scores(scores)
        self.scores = scores
        self.synthetic, self.advice = synthetic, advice
        self.notes, self.histories, self.oov = notes, histories or {}, oov or {}
        self.out_results = self.output_path("results.json")
        self.out_summary = self.output_path("summary.txt")

    @staticmethod
    def check_scores(scores: Mapping[str, Mapping[str, tk.Path]]) -> None:
        for system, splits in scores.items():
            if not (isinstance(splits, Mapping) and all(isinstance(path, tk.Path) for path in splits.values())):
                raise DataError(f"the scores of {system!r} must be a dict from split to a ScoreJob's out_score")

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        oov = {"oov": parsed_args["oov"]} if parsed_args["oov"] else {}
        return super().hash({name: parsed_args[name] for name in ("scores", "synthetic")} | oov)

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        from recipe.returnn.checkpoints.history import read_history, training_warnings
        from recipe.speech.scoring.results import result_row, summary
        from recipe.speech.scoring.score import Score

        rows = [
            result_row(system, split, Score.read(path.get_path()), synthetic=self.synthetic)
            for system, splits in self.scores.items()
            for split, path in splits.items()
        ]
        for row in rows:
            if (rate := self.oov.get(row["system"], {}).get(row["split"])) is not None:
                row["oov"] = rate.get()
        warnings = [
            f"Training of {name}: {warning}"
            for name, path in self.histories.items()
            for warning in training_warnings(read_history(path.get_path()))
        ]
        splits = {row["split"] for row in rows}
        if self.advice and any(min(row["wer"] for row in rows if row["split"] == each) > POOR_WER for each in splits):
            warnings.append(self.advice)
        write_text(self.out_results.get_path(), json.dumps(rows, indent=2) + "\n")
        write_text(self.out_summary.get_path(), summary(rows, [*self.notes, *warnings]))
