"""Decoding and scoring a corpus with a system, and exporting it with its decoder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from recipe.asr.arguments import File, input_file, request_output, require, require_name, require_splits
from recipe.asr.corpus import Corpus
from recipe.asr.data import Data, same_frontend
from recipe.asr.decoders import Decoder, Search, SearchRequest
from recipe.asr.pretrained import Pretrained
from recipe.asr.resources import Resources
from recipe.asr.systems import Searchable, System, require_unchanged_model
from recipe.asr.words import Lexicon
from recipe.base.errors import ConfigError
from recipe.base.options import check_option
from recipe.models.hybrid import AcousticModel
from recipe.models.recognizer import CtcRecognizer
from recipe.speech.frontends.known import is_known
from recipe.speech.scoring.foreign import format_of
from recipe.speech.scoring.normalizer import Normalizer
from recipe.tasks.lexicon import OutOfVocabularyJob
from recipe.tasks.scoring import ImportHypothesesJob, ScoreJob
from recipe.tasks.transcription import ExportModelJob, ExportOnnxJob
from recipe.workflow import tk


@dataclass(frozen=True, kw_only=True)
class Recognition:
    """A system's results on a corpus, with one decoder.

    Attributes:
        name: Its folder below `alias/` and `output/`.
        system: What was searched. None for another system's output.
        corpus: The speech.
        hypotheses: For each split, a file with a Python dict from utterance id to text.
        scores: For each split, a JSON file with the counts of errors.
        wer: For each split, the word error rate in percent.
        model: The exported model, for `boulder transcribe`, if there is one.
        lexicon: The words that the decoder could find, if they were limited.
        oov: With a lexicon, for each split the percentage of the running words that it lacks.
        normalizer: What was done to both texts before they were compared.
    """

    name: str
    system: Searchable | None
    corpus: Corpus
    hypotheses: Mapping[str, tk.Path]
    scores: Mapping[str, tk.Path]
    wer: Mapping[str, tk.Variable]
    model: tk.Path | None
    lexicon: Lexicon | None = None
    oov: Mapping[str, tk.Variable] = field(default_factory=dict)
    normalizer: Normalizer | None = None


def recognize(
    system: System | Pretrained,
    data: Data | Corpus,
    decoder: Decoder,
    *,
    name: str | None = None,
    splits: Sequence[str] = ("dev", "test"),
    normalizer: Normalizer | None = None,
    export: bool = True,
    resources: Resources | None = None,
    num_shards: int = 1,
) -> Recognition:
    """Decodes and scores speech, and asks for `output/NAME/SPLIT.alignments.txt` and `output/NAME/model`.

    Args:
        system: What `train`, `fine_tune` or `get_pretrained` gave.
        data: What `prepare` gave, or any corpus. Its features come from the system's own front end.
        decoder: Such as `BeamSearch(8)`.
        name: The folder below `alias/` and `output/`, by default the system's. Each recognition needs its own.
        splits: The sets to decode.
        normalizer: Makes references and hypotheses alike before they are scored, such as `Normalizer()`.
        export: Whether to export the model. That needs a front end and a decoder that are not your own code.
        resources: What each search asks for.
        num_shards: Into how many parallel tasks to cut each set. The result is the same.

    Example:
        asr.recognize(system, data, asr.BeamSearch(12, lm=lm), name="conv+lm")
    """
    if isinstance(system, Pretrained):
        searched = system.for_search(_corpus_of(data))
    else:
        require("system", searched := system, System, "what train or get_pretrained gives")
        require_unchanged_model(system)
    require("decoder", decoder, Decoder, "a decoder, such as BeamSearch(8)")
    require_splits(splits)
    name, corpus = system.name if name is None else name, _corpus_of(data, searched)
    require_name(name)
    require("resources", resources or Resources(), Resources, "a Resources(...)")
    request = SearchRequest(
        name=name,
        system=searched,
        corpus=corpus,
        splits=splits,
        resources=resources or Resources(),
        num_shards=num_shards,
    )
    search = decoder.search(request)
    require(f"the result of {type(decoder).__name__}.search", search, Search, "a Search(...)")
    return replace(
        _scored(name, corpus, {split: search.hypotheses[split] for split in splits}, normalizer),
        system=searched,
        hypotheses=search.hypotheses,
        model=_export(request, search) if export else None,
        lexicon=search.lexicon,
        oov={} if search.lexicon is None else _out_of_vocabulary(request, search.lexicon),
    )


def export_onnx(recognition: Recognition, *, int8: bool = False) -> tk.Path:
    """Exports a CTC or hybrid system with its decoder for ONNX Runtime, as `output/NAME/onnx` or `onnx-int8`.

    Args:
        recognition: What `recognize` gave.
        int8: Whether to quantise the weights, to about a third of their size.

    Example:
        asr.export_onnx(asr.recognize(system, data, asr.BeamSearch(8)), int8=True)
    """
    require("recognition", recognition, Recognition, "what recognize gives")
    if recognition.model is None:
        raise ConfigError(f"{recognition.name!r} has no exported model. See the argument export of recognize.")
    kind = getattr(model := getattr(recognition.system, "model", None), "func", model)
    if isinstance(kind, type) and not issubclass(kind, CtcRecognizer | AcousticModel):
        raise ConfigError(f"only CTC and hybrid models can be exported to ONNX, and {kind.__name__} is neither")
    folder = "onnx-int8" if check_option("int8", int8, bool) else "onnx"
    job = ExportOnnxJob(recognition.model, int8=int8).add_alias(f"{recognition.name}/{folder}")
    request_output(recognition.name, folder, job.out_model)
    return job.out_model


def score_output(
    name: str,
    data: Data | Corpus,
    *,
    dev: File | None = None,
    test: File | None = None,
    normalizer: Normalizer | None = None,
) -> Recognition:
    """Scores what another recogniser made of a corpus, so that `report` can compare it with ours.

    Args:
        name: The folder below `alias/` and `output/`, and the system's name in the report.
        data: What `get_corpus` or `prepare` gave.
        dev: Its output for the dev set: a `.ctm` file, a `.jsonl` file, or text with an utterance on each line.
        test: Likewise for the test set.
        normalizer: As for `recognize`.

    Example:
        asr.report("compare", [ours, asr.score_output("kaldi", corpus, test="kaldi/test.ctm")])
    """
    require_name(name)
    corpus, files = (
        _corpus_of(data),
        {split: file for split, file in (("dev", dev), ("test", test)) if file is not None},
    )
    if not files:
        raise ConfigError("score_output needs a file as dev= or test=")
    hypotheses = {
        split: ImportHypothesesJob(
            path := input_file(split, file), getattr(corpus, split), format_of(path.get_path())
        ).out_search_file
        for split, file in files.items()
    }
    return _scored(name, corpus, hypotheses, normalizer)


def _scored(name: str, corpus: Corpus, hypotheses: Mapping[str, tk.Path], normalizer: Normalizer | None) -> Recognition:
    if normalizer is not None:
        require("normalizer", normalizer, Normalizer, "a Normalizer(...)")
    jobs = {split: score(name, split, file, getattr(corpus, split), normalizer) for split, file in hypotheses.items()}
    return Recognition(
        name=name,
        system=None,
        corpus=corpus,
        hypotheses=hypotheses,
        scores={split: job.out_score for split, job in jobs.items()},
        wer={split: job.out_wer for split, job in jobs.items()},
        model=None,
        normalizer=normalizer,
    )


def score(
    name: str, split: str, hypotheses: tk.Path, manifest: tk.Path, normalizer: Normalizer | None = None
) -> ScoreJob:
    """Makes the job that scores a split, and asks for its alignments."""
    case_sensitive = normalizer is not None and not normalizer.case
    job = ScoreJob(hypotheses, manifest, case_sensitive=case_sensitive, normalizer=normalizer)
    request_output(name, f"{split}.alignments.txt", job.out_alignments)
    return job


def _corpus_of(data: Data | Corpus, system: Searchable | None = None) -> Corpus:
    if not isinstance(data, Data):
        require("data", data, Corpus, "what prepare or get_corpus gives")
        return data
    if system is not None and not same_frontend(data.frontend, system.frontend):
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
    if search.config is None or not is_known(frontend := system.frontend):
        return None
    job = ExportModelJob(
        system.checkpoint,
        search.config,
        frontend=frontend,
        manifests=[getattr(request.corpus, split) for split in request.splits],
        training_config=system.config,
        decoder=search.decoder,
        optional=True,
    )
    request_output(request.name, "model", job.add_alias(f"{request.name}/export").out_model)
    return job.out_model
