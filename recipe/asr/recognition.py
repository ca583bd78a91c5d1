"""Decoding and scoring a corpus with a system, and the report on several such recognitions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from recipe.asr.arguments import request_output, require, require_name, require_splits
from recipe.asr.corpus import Corpus
from recipe.asr.data import Data, extract_features
from recipe.asr.decoders import Decoder, Search, SearchRequest
from recipe.asr.resources import Resources
from recipe.asr.systems import System, require_unchanged_model
from recipe.asr.words import Lexicon
from recipe.base.errors import ConfigError
from recipe.speech.frontends.log_mel import LogMel
from recipe.tasks.lexicon import OutOfVocabularyJob
from recipe.tasks.report import ReportJob
from recipe.tasks.results import ResultsJob
from recipe.tasks.scoring import ScoreJob
from recipe.tasks.transcription import ExportModelJob
from recipe.workflow import tk


@dataclass(frozen=True, kw_only=True)
class Recognition:
    """A system's results on a corpus, with one decoder.

    Attributes:
        name: Its folder below `alias/` and `output/`.
        system: What was searched.
        corpus: The speech.
        hypotheses: For each split, a file with a Python dict from utterance id to text.
        scores: For each split, a JSON file with the counts of errors.
        wer: For each split, the word error rate in percent.
        model: The exported model, for `boulder transcribe`, if there is one.
        lexicon: The words that the decoder could find, if they were limited.
        oov: With a lexicon, for each split the percentage of the running words that it lacks.
    """

    name: str
    system: System
    corpus: Corpus
    hypotheses: Mapping[str, tk.Path]
    scores: Mapping[str, tk.Path]
    wer: Mapping[str, tk.Variable]
    model: tk.Path | None
    lexicon: Lexicon | None = None
    oov: Mapping[str, tk.Variable] = field(default_factory=dict)


def recognize(
    system: System,
    data: Data | Corpus,
    decoder: Decoder,
    *,
    name: str | None = None,
    splits: Sequence[str] = ("dev", "test"),
    export: bool = True,
    resources: Resources | None = None,
    num_shards: int = 1,
) -> Recognition:
    """Decodes and scores speech, and asks for `output/NAME/SPLIT.alignments.txt` and `output/NAME/model`.

    Args:
        system: What `train` gave.
        data: What `prepare` gave, or any corpus. Its features come from the system's own front end.
        decoder: Such as `BeamSearch(8)`.
        name: The folder below `alias/` and `output/`, by default the system's. Each recognition needs its own.
        splits: The sets to decode.
        export: Whether to export the model. That needs the front end `LogMel`, and a decoder that is not your code.
        resources: What each search asks for.
        num_shards: Into how many parallel tasks to cut each set. The result is the same.

    Example:
        asr.recognize(system, data, asr.BeamSearch(12, lm=lm), name="conv+lm")
    """
    require("system", system, System, "what train gives")
    require("decoder", decoder, Decoder, "a decoder, such as BeamSearch(8)")
    require_splits(splits)
    name, corpus = system.name if name is None else name, _corpus_of(data, system)
    require_name(name)
    require("resources", resources or Resources(), Resources, "a Resources(...)")
    require_unchanged_model(system)
    request = SearchRequest(
        name=name,
        system=system,
        corpus=corpus,
        splits=splits,
        resources=resources or Resources(),
        num_shards=num_shards,
    )
    search = decoder.search(request)
    require(f"the result of {type(decoder).__name__}.search", search, Search, "a Search(...)")
    scoring = {split: score(name, split, search.hypotheses[split], getattr(corpus, split)) for split in splits}
    return Recognition(
        name=name,
        system=system,
        corpus=corpus,
        hypotheses=search.hypotheses,
        scores={split: job.out_score for split, job in scoring.items()},
        wer={split: job.out_wer for split, job in scoring.items()},
        model=_export(request, search) if export else None,
        lexicon=search.lexicon,
        oov={} if search.lexicon is None else _out_of_vocabulary(request, search.lexicon),
    )


def report(name: str, recognitions: Sequence[Recognition] | Mapping[str, Recognition]) -> None:
    """Asks for `output/NAME/results.json`, `summary.txt` and `report.html`, which compare the recognitions.

    Args:
        name: The folder below `output/`.
        recognitions: What `recognize` gave. A dict says what to call each in the tables. In a list, each is called
            by its name without `NAME/`, or by its model's class if its name is NAME itself.

    Example:
        asr.report("compare", [with_lm, without_lm])
    """
    require_name(name)
    rows = dict(recognitions) if isinstance(recognitions, Mapping) else _by_title(name, recognitions)
    if not rows:
        raise ConfigError(f"the report {name!r} needs at least one recognition")
    for recognition in rows.values():
        require("each recognition", recognition, Recognition, "what recognize gives")
    corpora = [each.corpus for each in rows.values()]
    request_report(
        name,
        {title: each.scores for title, each in rows.items()},
        corpus=", ".join(dict.fromkeys(corpus.name for corpus in corpora)),
        synthetic=any(corpus.synthetic for corpus in corpora),
        notes=list(dict.fromkeys(note for corpus in corpora for note in corpus.notes)),
        histories=_histories(rows),
        models={title: dict.fromkeys(each.scores, each.model) if each.model else {} for title, each in rows.items()},
        oov={title: each.oov for title, each in rows.items() if each.oov},
        originals={
            title: {split: getattr(each.corpus.original, split) for split in each.scores}
            for title, each in rows.items()
            if each.corpus.original
        },
    )


def score(name: str, split: str, hypotheses: tk.Path, manifest: tk.Path) -> ScoreJob:
    """Makes the job that scores a split, and asks for its alignments."""
    job = ScoreJob(hypotheses, manifest)
    request_output(name, f"{split}.alignments.txt", job.out_alignments)
    return job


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
) -> None:
    """Makes the jobs of a report from the arguments of `ResultsJob` and `ReportJob`, and asks for their outputs."""
    results = ResultsJob(scores, synthetic=synthetic, notes=notes, histories=histories, oov=oov)
    request_output(name, "results.json", results.out_results)
    request_output(name, "summary.txt", results.out_summary)
    page = ReportJob(
        name, scores, corpus=corpus, synthetic=synthetic, models=models, notes=notes, originals=originals, oov=oov
    )
    request_output(name, "report.html", page.out_report)


def _corpus_of(data: Data | Corpus, system: System) -> Corpus:
    if not isinstance(data, Data):
        require("data", data, Corpus, "what prepare or get_corpus gives")
        return data
    if data.features["dev"] != extract_features(data.corpus.dev, system.frontend):
        raise ConfigError(
            f"the system {system.name!r} was trained on {system.frontend}, but the data has {data.frontend}. "
            "Pass data.corpus, and it gets the system's features."
        )
    return data.corpus


def _out_of_vocabulary(request: SearchRequest, lexicon: Lexicon) -> dict[str, tk.Variable]:
    require("a Search's lexicon", lexicon, Lexicon, "what get_lexicon or spell gives")
    jobs = {split: OutOfVocabularyJob(lexicon.file, getattr(request.corpus, split)) for split in request.splits}
    for split, job in jobs.items():
        request_output(request.name, f"{split}.oov.txt", job.out_words)
    return {split: job.out_rate for split, job in jobs.items()}


def _export(request: SearchRequest, search: Search) -> tk.Path | None:
    system = request.system
    if search.config is None or type(system.frontend) is not LogMel:
        return None
    job = ExportModelJob(
        system.checkpoint,
        search.config,
        frontend=system.frontend,
        manifests=[getattr(request.corpus, split) for split in request.splits],
        training_config=system.config,
        decoder=search.decoder,
        optional=True,
    )
    request_output(request.name, "model", job.add_alias(f"{request.name}/export").out_model)
    return job.out_model


def _histories(rows: Mapping[str, Recognition]) -> dict[str, tk.Path]:
    """Each training's `learning_rates`, by its name. A second one of the same name goes by its recognition's title."""
    histories: dict[str, tk.Path] = {}
    for title, each in rows.items():
        if histories.setdefault(each.system.name, each.system.learning_rates) != each.system.learning_rates:
            histories[f"{each.system.name} ({title})"] = each.system.learning_rates
    return histories


def _by_title(name: str, recognitions: Sequence[Recognition]) -> dict[str, Recognition]:
    require("recognitions", recognitions, Sequence, "a list of what recognize gives")
    rows: dict[str, Recognition] = {}
    for each in recognitions:
        require("each recognition", each, Recognition, "what recognize gives")
        title = each.system.model_name if each.name == name else each.name.removeprefix(f"{name}/")
        if rows.setdefault(title, each) is not each:
            raise ConfigError(f"two recognitions are called {title!r}. Give recognize a name for each.")
    return rows
