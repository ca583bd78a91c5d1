"""The report at the end of an experiment."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from recipe.base.errors import ConfigError
from recipe.returnn.graph.ordering import post_order
from recipe.speech.report.experiment import Experiment, JobNode, ScoredSearch
from recipe.tasks.scoring import ScoreJob
from recipe.tasks.training import ReturnnTrainingJob
from recipe.workflow import Job, Task, gs, inputs_of, tk


class ReportJob(Job):
    """Writes an experiment's report: one HTML page with results, learning curves, error analysis and the job graph.

    Args:
        name: The page's title. Its links to jobs work when `out_report` is registered below `output/NAME/`.
        scores: `{system: {split: out_score}}`, from `ScoreJob`s. The searches and trainings are found behind these.
        corpus: The name of the corpus.
        synthetic: Whether the corpus is synthetic speech, which the page then says.
        models: `{system: {split: exported model}}`, for plots of where each model put its words.
        oov: `{system: {split: out_rate}}`, from the `OutOfVocabularyJob`s of the systems that have a lexicon.
        notes: Sentences for the top of the page. They are not hashed, so other notes don't rewrite a finished report.
        originals: `{system: {split: manifest}}` for systems that heard synthesised speech: the recordings of the same
            sentences. The page plays samples of both. The scores depend on these, so they are not hashed either.

    Example:
        job = ReportJob("asr", {"ctc": {"test": score.out_score}}, corpus="AN4", synthetic=False)
        tk.register_output("asr/report.html", job.out_report)
    """

    def __init__(
        self,
        name: str,
        scores: Mapping[str, Mapping[str, tk.Path]],
        *,
        corpus: str,
        synthetic: bool,
        models: Mapping[str, Mapping[str, tk.Path]] | None = None,
        notes: Sequence[str] = (),
        originals: Mapping[str, Mapping[str, tk.Path]] | None = None,
        oov: Mapping[str, Mapping[str, tk.Variable]] | None = None,
    ) -> None:
        if isinstance(notes, str):
            raise ConfigError("notes must be a list of sentences, not one string")
        # A pickled path no longer knows the job that creates it, so the job graph is read here and not in the worker.
        self.recognitions: list[dict[str, Any]] = []
        left_out = []
        for system, splits in scores.items():
            for split, score in splits.items():
                if not isinstance(job := score.creator, ScoreJob):
                    left_out.append(f"{system} on {split}")
                    continue
                scored = {key: getattr(job, key) for key in ("search_file", "manifest", "case_sensitive", "normalizer")}
                scored["original"] = (originals or {}).get(system, {}).get(split)
                scored["oov"] = (oov or {}).get(system, {}).get(split)
                model = (models or {}).get(system, {}).get(split)
                self.recognitions.append({"system": system, "split": split, "score": score, "model": model, **scored})
        tables: list[Mapping[str, Mapping[str, tk.AbstractPath]]] = [scores, models or {}, oov or {}]
        inputs = _creators(path for table in tables for each in table.values() for path in each.values())
        jobs = post_order(inputs, lambda job: _creators(inputs_of(job)))
        nodes = {job: _node(job, _creators(inputs_of(job))) for job in jobs}
        self.histories: dict[str, tk.Path] = {}
        for job, node in nodes.items():
            if isinstance(job, ReturnnTrainingJob):
                title = node.alias if node.alias and node.alias not in self.histories else node.id
                self.histories[title] = job.out_learning_rates
        self.jobs = [*nodes.values(), JobNode(id=self.job_id(), needs=tuple(job.job_id() for job in inputs))]
        linked_from = os.path.join(gs.BASE_DIR, gs.OUTPUT_DIR, gs.ALIAS_AND_OUTPUT_SUBDIR, name)
        self.about = {"name": name, "corpus": corpus, "synthetic": synthetic, "left_out": left_out, "notes": [*notes]}
        self.work_link = os.path.relpath(_work(), linked_from)
        self.out_report = self.output_path("report.html")

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        unhashed = ("notes", "originals", *([] if parsed_args["oov"] else ["oov"]))
        return super().hash({name: value for name, value in parsed_args.items() if name not in unhashed})

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt={"cpu": 1, "mem": 4, "time": 1})

    def run(self) -> None:
        from recipe.speech.report.page import write_report

        experiment = Experiment(
            **_resolved(self.about),
            recognitions=[ScoredSearch(**_resolved(each)) for each in self.recognitions],
            histories=_resolved(self.histories),
            jobs=self.jobs,
            work=_work(),
            work_link=self.work_link,
        )
        write_report(self.out_report.get_path(), experiment)


def _creators(paths: Iterable[tk.AbstractPath]) -> list[Job]:
    return list(dict.fromkeys(path.creator for path in paths if path.creator is not None))


def _node(job: Job, needs: list[Job]) -> JobNode:
    alias = min(job.get_aliases() or [""])
    return JobNode(id=job.job_id(), needs=tuple(sorted(need.job_id() for need in needs)), alias=alias)


def _work() -> str:
    return os.path.join(gs.BASE_DIR, gs.WORK_DIR)


def _resolved(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value.get() if isinstance(value, tk.AbstractPath) else value for key, value in values.items()}
