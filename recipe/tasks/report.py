"""The report at the end of an experiment."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from recipe.returnn.graph.ordering import post_order
from recipe.speech.report.experiment import Experiment, JobEntry, Recognition
from recipe.tasks.scoring import ScoreJob
from recipe.tasks.training import ReturnnTrainingJob
from recipe.workflow import Job, Task, gs, tk


class ReportJob(Job):
    """`out_report` is a page whose links work from `output/NAME/`. `scores` are as for `ResultsJob`.

    `models` has, in the same form, the exported model behind a score, for plots. All else is found in the job graph.
    """

    def __init__(
        self,
        name: str,
        scores: Mapping[str, Mapping[str, tk.Path]],
        *,
        corpus: str,
        synthetic: bool,
        models: Mapping[str, Mapping[str, tk.Path]] | None = None,
    ) -> None:
        # Paths lose their creators on the way to the worker, so the graph is read here.
        self.recognitions: list[dict[str, Any]] = []
        left_out = []
        for system, splits in scores.items():
            for split, score in splits.items():
                if not isinstance(job := score.creator, ScoreJob):
                    left_out.append(f"{system} on {split}")
                    continue
                scored = {key: getattr(job, key) for key in ("search_file", "manifest", "case_sensitive")}
                model = (models or {}).get(system, {}).get(split)
                self.recognitions.append({"system": system, "split": split, "score": score, "model": model, **scored})
        inputs = _creators([path for each in (*scores.values(), *(models or {}).values()) for path in each.values()])
        jobs = post_order(inputs, lambda job: _creators(job._sis_inputs))
        entries = {job: _entry(job, _creators(job._sis_inputs)) for job in jobs}
        self.histories: dict[str, tk.Path] = {}
        for job, entry in entries.items():
            if isinstance(job, ReturnnTrainingJob):
                title = entry.alias if entry.alias and entry.alias not in self.histories else entry.id
                self.histories[title] = job.out_learning_rates
        self.jobs = [*entries.values(), JobEntry(id=self.job_id(), needs=tuple(job.job_id() for job in inputs))]
        linked_from = os.path.join(gs.BASE_DIR, gs.OUTPUT_DIR, gs.ALIAS_AND_OUTPUT_SUBDIR, name)
        self.about = {"name": name, "corpus": corpus, "synthetic": synthetic, "left_out": left_out}
        self.work_link = os.path.relpath(_work(), linked_from)
        self.out_report = self.output_path("report.html")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt={"cpu": 1, "mem": 4, "time": 1})

    def run(self) -> None:
        from recipe.speech.report.page import write_report

        experiment = Experiment(
            **_resolved(self.about),
            recognitions=[Recognition(**_resolved(each)) for each in self.recognitions],
            histories=_resolved(self.histories),
            jobs=self.jobs,
            work=_work(),
            work_link=self.work_link,
        )
        write_report(self.out_report.get_path(), experiment)


def _creators(paths: Any) -> list[Job]:
    return list(dict.fromkeys(path.creator for path in paths if path.creator is not None))


def _entry(job: Job, needs: list[Job]) -> JobEntry:
    alias = min(job.get_aliases() or [""])
    return JobEntry(id=job.job_id(), needs=tuple(sorted(need.job_id() for need in needs)), alias=alias)


def _work() -> str:
    return os.path.join(gs.BASE_DIR, gs.WORK_DIR)


def _resolved(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value.get_path() if isinstance(value, tk.Path) else value for key, value in values.items()}
