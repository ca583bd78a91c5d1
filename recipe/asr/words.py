"""Pronunciation lexicons and n-gram language models."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from recipe.asr.arguments import File, input_file, request_output, require, require_name, require_splits
from recipe.asr.corpus import Corpus
from recipe.asr.data import Data
from recipe.asr.resources import Resources
from recipe.asr.systems import System
from recipe.base.errors import ConfigError, DataError
from recipe.base.options import check_option
from recipe.speech.manifest import SPLITS
from recipe.speech.text import tidy
from recipe.tasks.corpus import CorpusToTxtJob
from recipe.tasks.lexicon import ImportLexiconJob, ListWordsJob, SpellWordsJob
from recipe.tasks.ngram import EstimateNgramJob, ImportArpaJob, NgramPerplexityJob
from recipe.workflow import tk

Case = Literal["upper", "lower"] | None


@dataclass(frozen=True)
class Lexicon:
    """A pronunciation lexicon, as `get_lexicon`, `lexicon_for` and `spell` give it.

    Attributes:
        file: The lexicon in the form of Kaldi's lexiconp.txt.
    """

    file: tk.Path


@dataclass(frozen=True)
class Ngram:
    """An n-gram language model over words, as `get_ngram` and `train_ngram` give it.

    Attributes:
        arpa: The model as a plain ARPA file.
    """

    arpa: tk.Path


def get_lexicon(path: File, *, keep_stress: bool = False, case: Case = None) -> Lexicon:
    """The lexicon in a CMU or Sphinx dictionary, in Kaldi's lexicon.txt or lexiconp.txt, or in Bliss XML.

    Args:
        path: The file, which may be packed.
        keep_stress: Whether ARPAbet's AH0, AH1 and AH2 stay three phonemes. By default they become AH.
        case: "upper" or "lower", where the file's words are not in the letter case of the transcripts.
    """
    keep_stress, case = check_option("keep_stress", keep_stress, bool), check_option("case", case, Case)
    return Lexicon(ImportLexiconJob(input_file("path", path), keep_stress=keep_stress, case=case).out_lexicon)


def lexicon_for(
    corpus: Corpus | Data, *, keep_stress: bool = False, case: Case = None, splits: Sequence[str] = ("train",)
) -> Lexicon:
    """The corpus's own lexicon, such as etc/an4.dic or lexicon.txt. If it has none, words are spelled by letters.

    Args:
        corpus: What `get_corpus` or `prepare` gave.
        keep_stress: As for `get_lexicon`, for the corpus's own lexicon.
        case: Likewise.
        splits: The sets whose words are spelled by letters. A recogniser that is given "test" knows its words.
    """
    corpus = corpus.corpus if isinstance(corpus, Data) else corpus
    require("corpus", corpus, Corpus, "what get_corpus gives")
    require_splits(splits)
    if len(corpus.lexicons) > 1:
        raise DataError(
            f"The corpus {corpus.name} has several lexicons: {', '.join(map(str, corpus.lexicons))}."
            " Pass one to get_lexicon."
        )
    if corpus.lexicons:
        return get_lexicon(corpus.lexicons[0], keep_stress=keep_stress, case=case)
    texts = [CorpusToTxtJob(getattr(corpus, split)).out_txt for split in SPLITS if split in splits]
    return Lexicon(SpellWordsJob(texts).out_lexicon)


def spell(system: System | Data, words: File | Lexicon | Ngram | Collection[str] | None = None) -> Lexicon:
    """The lexicon that spells words with a system's labels. Its job lists the words that they can't spell.

    Args:
        system: What `train` or `prepare` gave.
        words: A text or a word list in a file, a list of words, or the words of a `Lexicon` or an `Ngram`. By default
            they are those of the training text.

    Example:
        lexicon = asr.spell(system, asr.get_ngram("3-gram.arpa.gz"))
    """
    data = system.data if isinstance(system, System) else system
    require("system", data, Data, "what train or prepare gives")
    sources: Sequence[tk.Path | str]
    if isinstance(words, Lexicon):
        sources = [ListWordsJob(words.file, "lexicon").out_words]
    elif isinstance(words, Ngram):
        sources = [ListWordsJob(words.arpa, "arpa").out_words]
    elif isinstance(words, list | tuple | set | frozenset):
        sources = sorted(set(tidy(" ".join(check_option("words", list(words), list[str]))).split()))
        if not sources:
            raise ConfigError("words must not be empty")
    else:
        sources = [data.text if words is None else input_file("words", words)]
    return Lexicon(SpellWordsJob(sources, data.labels.vocab).out_lexicon)


def get_ngram(path: File, *, case: Case = None, resources: Resources | None = None) -> Ngram:
    """The language model in an ARPA file.

    Args:
        path: The file, which may be packed and may have a preamble.
        case: "upper" or "lower", where the file's words are not in the letter case of the transcripts.
        resources: The memory and hours of the job that checks it.
    """
    job = ImportArpaJob(input_file("path", path), case=check_option("case", case, Case), **_requirements(resources))
    return Ngram(job.out_arpa)


def train_ngram(
    name: str,
    text: Corpus | Data | File,
    order: int = 3,
    *,
    prune: Sequence[int] = (),
    dev: Corpus | Data | File | None = None,
    resources: Resources | None = None,
) -> Ngram:
    """Estimates a modified Kneser-Ney model. Asks for `output/NAME/lm.arpa`, and `perplexity.json` beside it.

    Args:
        name: The folder below `alias/` and `output/`.
        text: A corpus, whose training transcripts are taken, or a file with one sentence a line.
        order: The number of words in the longest n-grams.
        prune: For each order, the count up to which its n-grams are left out. The last holds for higher orders too,
            so [0, 1] keeps all words, and the longer n-grams that occur at least twice.
        dev: What to measure the perplexity on: a corpus's dev set or a file. By default, the dev set of `text`.
        resources: The memory and hours of the jobs.

    Example:
        trigram = asr.train_ngram("trigram", corpus)
        large = asr.train_ngram("books", "books.txt.gz", order=4, prune=[0, 0, 1], dev=corpus)
    """
    require_name(name)
    requirements = _requirements(resources)
    job = EstimateNgramJob(_text("text", text, "train"), order=order, prune=prune, **requirements)
    request_output(name, "lm.arpa", job.add_alias(f"{name}/estimate").out_arpa)
    if dev is None and isinstance(text, Corpus | Data):
        dev = text
    if dev is not None:
        measured = NgramPerplexityJob(job.out_arpa, _text("dev", dev, "dev"), **requirements)
        request_output(name, "perplexity.json", measured.out_details)
    return Ngram(job.out_arpa)


def _text(name: str, source: Corpus | Data | File, split: str) -> tk.Path:
    corpus = source.corpus if isinstance(source, Data) else source
    return CorpusToTxtJob(getattr(corpus, split)).out_txt if isinstance(corpus, Corpus) else input_file(name, corpus)


def _requirements(resources: Resources | None) -> dict[str, Any]:
    require("resources", resources := resources or Resources(), Resources, "a Resources(...)")
    if resources.device == "gpu":
        raise ConfigError("the jobs of an n-gram model run on one core, so resources can't have device='gpu'")
    return {"mem_rqmt": resources.memory, "time_rqmt": resources.hours}
