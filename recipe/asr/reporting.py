"""The report that compares several recognitions."""

from collections.abc import Mapping, Sequence

from recipe.asr.arguments import request_output, require, require_name
from recipe.asr.recognition import Recognition
from recipe.asr.systems import System
from recipe.base.errors import ConfigError
from recipe.tasks.report import ReportJob
from recipe.tasks.results import ResultsJob
from recipe.workflow import tk


def report(name: str, recognitions: Sequence[Recognition] | Mapping[str, Recognition], *, advice: str = "") -> None:
    """Asks for `output/NAME/results.json`, `summary.txt` and `report.html`, which compare the recognitions.

    Args:
        name: The folder below `output/`.
        recognitions: What `recognize` gave. A dict says what to call each in the tables. In a list, each is called
            by its name without `NAME/`, or by its model's class if its name is NAME itself.
        advice: A sentence for the end of the summary, if even the best system has a WER above 20 %.

    Example:
        asr.report("compare", [with_lm, without_lm])
    """
    require_name(name)
    rows = dict(recognitions) if isinstance(recognitions, Mapping) else _by_title(name, recognitions)
    if not rows:
        raise ConfigError(f"the report {name!r} needs at least one recognition")
    for recognition in rows.values():
        require("each recognition", recognition, Recognition, "what recognize gives")
    (first, one), *others = rows.items()
    for title, other in others:
        if other.normalizer != one.normalizer and other.corpus == one.corpus:
            raise ConfigError(f"{first!r} and {title!r} have different normalizers, so their errors can't be compared")
    corpora = [each.corpus for each in rows.values()]
    request_report(
        name,
        {title: each.scores for title, each in rows.items()},
        corpus=", ".join(dict.fromkeys(corpus.name for corpus in corpora)),
        synthetic=any(corpus.synthetic for corpus in corpora),
        notes=list(dict.fromkeys(note for corpus in corpora for note in corpus.notes)),
        advice=advice,
        histories=_histories(rows),
        models={title: dict.fromkeys(each.scores, each.model) if each.model else {} for title, each in rows.items()},
        oov={title: each.oov for title, each in rows.items() if each.oov},
        originals={
            title: {split: getattr(each.corpus.original, split) for split in each.scores}
            for title, each in rows.items()
            if each.corpus.original
        },
    )


def request_report(
    name: str,
    scores: Mapping[str, Mapping[str, tk.Path]],
    *,
    corpus: str,
    synthetic: bool,
    notes: Sequence[str],
    histories: Mapping[str, tk.Path],
    models: Mapping[str, Mapping[str, tk.Path]],
    originals: Mapping[str, Mapping[str, tk.Path]] | None = None,
    oov: Mapping[str, Mapping[str, tk.Variable]] | None = None,
    advice: str = "",
) -> None:
    """Makes the jobs of a report from the arguments of `ResultsJob` and `ReportJob`, and asks for their outputs."""
    results = ResultsJob(scores, synthetic=synthetic, notes=notes, histories=histories, oov=oov, advice=advice)
    request_output(name, "results.json", results.out_results)
    request_output(name, "summary.txt", results.out_summary)
    page = ReportJob(
        name, scores, corpus=corpus, synthetic=synthetic, models=models, notes=notes, originals=originals, oov=oov
    )
    request_output(name, "report.html", page.out_report)


def _histories(rows: Mapping[str, Recognition]) -> dict[str, tk.Path]:
    """Each training's `learning_rates`, by its name. A second one of the same name goes by its recognition's title."""
    histories: dict[str, tk.Path] = {}
    for title, each in rows.items():
        if isinstance(system := each.system, System) and (
            histories.setdefault(system.name, system.learning_rates) != system.learning_rates
        ):
            histories[f"{system.name} ({title})"] = system.learning_rates
    return histories


def _by_title(name: str, recognitions: Sequence[Recognition]) -> dict[str, Recognition]:
    require("recognitions", recognitions, Sequence, "a list of what recognize gives")
    rows: dict[str, Recognition] = {}
    for each in recognitions:
        require("each recognition", each, Recognition, "what recognize gives")
        title = each.system.model_name if each.system and each.name == name else each.name.removeprefix(f"{name}/")
        if rows.setdefault(title, each) is not each:
            raise ConfigError(f"two recognitions are called {title!r}. Give recognize a name for each.")
    return rows
