"""The jobs that make pronunciation lexicons. All are written as Kaldi's lexiconp.txt."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from recipe.base.errors import DataError, first_few
from recipe.base.files import write_text
from recipe.returnn.data.vocabulary import load_vocabulary
from recipe.speech.lexicons import Lexicon, read_lexicon, write_lexicon
from recipe.speech.lexicons.coverage import out_of_vocabulary
from recipe.speech.lexicons.lexicon import SHOWN_WORDS
from recipe.speech.lexicons.spelling import spell_by_labels, spell_by_letters
from recipe.speech.manifest import read_manifest
from recipe.speech.ngrams.arpa import read_arpa_words
from recipe.speech.ngrams.sentences import read_words
from recipe.tasks.vocabulary import vocabulary_options
from recipe.workflow import Job, Task, tk


class ImportLexiconJob(Job):
    """Checks a lexicon of any format that `read_lexicon` knows, and writes it in one form.

    Args:
        file: The lexicon.
        keep_stress: Whether AH0, AH1 and AH2 stay three phonemes.
        case: Put the words into this letter case.

    Attributes:
        out_lexicon: The lexicon.
    """

    def __init__(self, file: tk.Path, *, keep_stress: bool, case: Literal["upper", "lower"] | None = None) -> None:
        self.file, self.keep_stress, self.case = file, keep_stress, case
        self.out_lexicon = self.output_path("lexiconp.txt")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        lexicon = read_lexicon(self.file.get_path())
        if not self.keep_stress:
            lexicon = lexicon.without_stress()
        if self.case:
            lexicon = Lexicon.of((getattr(word, self.case)(), each) for word, each in lexicon.entries())
        _write(lexicon, self.out_lexicon)


class SpellWordsJob(Job):
    """Makes a lexicon by spelling words with a tokenizer's labels, or else by their letters.

    Args:
        words: Texts or word lists, and words by themselves.
        vocabulary: The options of the tokenizer's vocabulary, as under `vocab` in `extern_data`.

    Attributes:
        out_lexicon: The lexicon. Its units are the labels' names, without any label for the space between words.
        out_missing: The words that the labels can't spell, one a line. The lexicon lacks them.
    """

    def __init__(self, words: Sequence[tk.Path | str], vocabulary: Mapping[str, Any] | None = None) -> None:
        self.words, self.vocabulary = words, vocabulary
        self.out_lexicon = self.output_path("lexiconp.txt")
        self.out_missing = self.output_path("missing.txt")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        lists = ([each] if isinstance(each, str) else read_words(each.get_path()) for each in self.words)
        if not (words := sorted(set().union(*lists))):
            raise DataError(f"there are no words to spell in {', '.join(map(str, self.words))}")
        if self.vocabulary is None:
            lexicon = spell_by_letters(words)
        else:
            lexicon = spell_by_labels(words, load_vocabulary(vocabulary_options(self.vocabulary)))
        missing = [word for word in words if word not in lexicon.words]
        if missing:
            note = f"The labels can't spell {len(missing):,} of {len(words):,} words: {first_few(missing, SHOWN_WORDS)}"
            if not lexicon.words:
                raise DataError(f"{note}. Are they in the letter case of the training text?")
            print(f"{note}. They are left out, and listed in {self.out_missing.get_path()}")
        write_text(self.out_missing.get_path(), "".join(f"{word}\n" for word in missing))
        _write(lexicon, self.out_lexicon)


class ListWordsJob(Job):
    """Writes the words of a lexicon or of an ARPA file to `out_words`, one a line.

    Args:
        file: The lexicon or the model.
        kind: Which of the two it is.
    """

    def __init__(self, file: tk.Path, kind: Literal["lexicon", "arpa"]) -> None:
        self.file, self.kind = file, kind
        self.out_words = self.output_path("words.txt")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        path = self.file.get_path()
        words = read_lexicon(path).words if self.kind == "lexicon" else read_arpa_words(path)
        write_text(self.out_words.get_path(), "".join(f"{word}\n" for word in words), checksum=True)


class OutOfVocabularyJob(Job):
    """Finds the words of a manifest's transcripts that a lexicon lacks.

    Args:
        lexicon: The lexicon.
        manifest: The utterances.

    Attributes:
        out_rate: Their share of the running words, in percent.
        out_words: A line for each: its count, a tab and the word. The most frequent comes first.
    """

    def __init__(self, lexicon: tk.Path, manifest: tk.Path) -> None:
        self.lexicon, self.manifest = lexicon, manifest
        self.out_rate = self.output_var("rate")
        self.out_words = self.output_path("oov.txt")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        texts = (utterance.text for utterance in read_manifest(self.manifest.get_path()))
        rate, words = out_of_vocabulary(read_lexicon(self.lexicon.get_path()), texts)
        write_text(self.out_words.get_path(), "".join(f"{count}\t{word}\n" for word, count in words))
        self.out_rate.set(rate)


def _write(lexicon: Lexicon, path: tk.Path) -> None:
    write_lexicon(lexicon, path.get_path())
    variants = sum(map(len, lexicon.words.values()))
    print(f"{len(lexicon.words):,} words, {variants:,} pronunciations, {len(lexicon.units):,} units")
