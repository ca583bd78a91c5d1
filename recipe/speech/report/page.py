"""Putting the parts of a report into its templates."""

import base64
import hashlib
import os
from datetime import datetime
from pathlib import Path

import jinja2

from recipe.base.files import FilePath, atomic_path
from recipe.returnn.checkpoints.history import read_history, training_warnings
from recipe.speech.report import graph, statistics
from recipe.speech.report.curves import charts_of, round_ticks
from recipe.speech.report.error_analysis import analyse_errors, word_pairs
from recipe.speech.report.examples import MAX_WORDS, examples_of
from recipe.speech.report.experiment import Experiment
from recipe.speech.report.ranking import rankings
from recipe.speech.report.samples import samples_of
from recipe.speech.scoring.results import SYNTHETIC_NOTE, normalization_notes

MAX_DETAILED_SPLITS = 6
MAX_EXAMPLES, MAX_EXAMPLES_OF_A_SPLIT = 20, 10
MAX_TRAININGS = 12
MAX_LISTED_JOBS = 1000
MAX_LOGS_OF_A_JOB = 4
_TEMPLATES = Path(__file__).with_name("templates")


def write_report(path: FilePath, experiment: Experiment) -> None:
    """Writes the report of `experiment` to `path`, as one HTML file."""
    ranked = sorted(rankings(experiment.recognitions), key=lambda ranking: ranking.split != "test")
    detailed = ranked[:MAX_DETAILED_SPLITS]
    analyses = [analyse_errors(each, min(MAX_EXAMPLES // len(detailed), MAX_EXAMPLES_OF_A_SPLIT)) for each in detailed]
    histories = {title: read_history(file) for title, file in experiment.histories.items()}
    warnings = [f"{title}: {line}" for title, history in histories.items() for line in training_warnings(history)]
    rows = [row for ranking in ranked for row in ranking.rows]
    script = (_TEMPLATES / "report.js").read_text(encoding="utf-8")
    page = (
        _environment()
        .get_template("report.html")
        .render(
            experiment=experiment,
            notes=[
                *normalization_notes((row.recognition.system, row.score.normalization) for row in rows),
                *experiment.notes,
                *warnings,
            ],
            written=datetime.now().astimezone(),
            rankings=ranked,
            analyses=list(zip(detailed, analyses, examples_of(analyses), strict=True)),
            samples=samples_of(ranked),
            trainings=[(title, charts_of(histories[title])) for title in list(histories)[:MAX_TRAININGS]],
            drawing=graph.draw(experiment.jobs),
            listed_jobs={job: _logs(Path(experiment.work, job.id)) for job in experiment.jobs[:MAX_LISTED_JOBS]},
            script=script,
            script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )
    with atomic_path(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="backslashreplace")


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"graph": graph, "statistics": statistics, "round_ticks": round_ticks}
    environment.globals |= {"word_pairs": word_pairs, "MAX_WORDS": MAX_WORDS, "SYNTHETIC_NOTE": SYNTHETIC_NOTE}
    return environment


def _logs(folder: Path) -> list[str]:
    return sorted(os.path.basename(log) for log in folder.glob("log.*") if log.is_file())[-MAX_LOGS_OF_A_JOB:]
