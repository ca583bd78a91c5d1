"""Scoring, and files for NIST's sclite."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from recipe.base.errors import ConfigError
from recipe.speech.manifest import manifest_parts
from recipe.speech.scoring.foreign import Format, import_hypotheses
from recipe.speech.scoring.normalizer import Comparison, Normalizer
from recipe.workflow import Job, Task, tk

if TYPE_CHECKING:
    from recipe.speech.scoring.score import Score

UTTERANCES_PER_TASK = 20_000
_PARTS = Path("parts")  # in the job's working folder


class ScoreJob(Job):
    """Scores a search against the transcripts: word and character error rates, with the counts that sclite gives.

    `out_score` is for `ResultsJob` and `ReportJob`, and `out_alignments` shows each utterance's word alignment. The
    variables `out_wer` and `out_cer` are in percent, and `out_num_errors` and `out_ref_words` in words.

    Args:
        search_file: A search's output in the "py" format. Of an n-best list, the first entry counts.
        manifest: The utterances that were searched. Words recognised in one with an empty transcript are insertions.
        case_sensitive: Count "A" and "a" as different, like sclite's `-s`.
        normalizer: Makes references and hypotheses alike before they are compared.

    Example:
        tk.register_output("asr/wer", ScoreJob(search.out_search_file, corpus.test).out_wer)
    """

    __sis_hash_exclude__: ClassVar = {"normalizer": None}
    normalizer: Normalizer | None = None  # for jobs that were stored without one

    def __init__(
        self,
        search_file: tk.Path,
        manifest: tk.Path,
        *,
        case_sensitive: bool = False,
        normalizer: Normalizer | None = None,
    ) -> None:
        if case_sensitive and normalizer is not None and normalizer.case:
            raise ConfigError("case_sensitive has no effect unless the normalizer has case=False")
        self.normalizer = normalizer
        self.search_file = search_file
        self.manifest = manifest
        self.case_sensitive = case_sensitive
        self.out_score = self.output_path("score.json")
        self.out_alignments = self.output_path("alignments.txt")
        self.out_wer = self.output_var("wer")
        self.out_cer = self.output_var("cer")
        self.out_num_errors = self.output_var("num_errors")
        self.out_ref_words = self.output_var("ref_words")

    def tasks(self) -> Iterator[Task]:
        count = len(self._parts())
        if count == 1:
            yield Task("run", resume="run", mini_task=True)
            return
        yield Task("split", resume="split", mini_task=True)
        yield Task("score_part", resume="score_part", args=list(range(count)), rqmt={"cpu": 1, "mem": 2, "time": 1})
        yield Task("join", resume="join", mini_task=True)

    def run(self) -> None:
        from recipe.speech.scoring.score import score

        paths = self.search_file.get_path(), self.manifest.get_path(), self.out_alignments.get_path()
        self._set_outputs(score(*paths, case_sensitive=self.case_sensitive, normalizer=self.normalizer))

    def split(self) -> None:
        from recipe.speech.scoring.parts import split

        split(self.search_file.get_path(), self.manifest.get_path(), self._parts(), _PARTS)

    def score_part(self, index: int) -> None:
        from recipe.speech.scoring.parts import score_part

        score_part(
            _PARTS, index, Comparison(self.normalizer, self.manifest.get_path()), case_sensitive=self.case_sensitive
        )

    def join(self) -> None:
        from recipe.speech.scoring.parts import join

        self._set_outputs(join(_PARTS, len(self._parts()), self.manifest.get_path(), self.out_alignments.get_path()))

    def _parts(self) -> list[range]:
        return manifest_parts(self.manifest.get_path(), UTTERANCES_PER_TASK)

    def _set_outputs(self, result: Score) -> None:
        result.write(self.out_score.get_path())
        self.out_wer.set(result.words.error_rate)
        self.out_cer.set(result.characters.error_rate)
        self.out_num_errors.set(result.words.errors)
        self.out_ref_words.set(result.words.reference_length)


class ImportHypothesesJob(Job):
    """Reads another recogniser's output, and writes `out_search_file` for `ScoreJob`.

    Args:
        file: The output.
        manifest: The utterances that it is for.
        file_format: "ctm", "jsonl" or "text".
    """

    def __init__(self, file: tk.Path, manifest: tk.Path, file_format: Format) -> None:
        self.file = file
        self.manifest = manifest
        self.file_format = file_format
        self.out_search_file = self.output_path("search_out")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        paths = self.out_search_file.get_path(), self.file.get_path(), self.manifest.get_path()
        import_hypotheses(*paths, self.file_format)


class CorpusToStmJob(Job):
    """Writes the transcripts, unchanged, as an STM file: the reference for NIST's sclite. It is `out_stm_path`.

    Args:
        manifest: The utterances.
    """

    def __init__(self, manifest: tk.Path) -> None:
        self.manifest = manifest
        self.out_stm_path = self.output_path("corpus.stm")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        from recipe.speech.scoring.nist import write_stm

        write_stm(self.out_stm_path.get_path(), self.manifest.get_path())


class SearchWordsToCTMJob(Job):
    """Writes the best hypotheses of a search as a CTM file: words with times, for NIST's sclite. It is `out_ctm_file`.

    Args:
        recog_words_file: A search's output in the "py" format.
        manifest: The utterances that were searched.
        word_times: The output of a `WordTimesJob`. Without it, an utterance's words share its time evenly.
    """

    def __init__(self, recog_words_file: tk.Path, manifest: tk.Path, *, word_times: tk.Path | None = None) -> None:
        self.recog_words_file = recog_words_file
        self.manifest = manifest
        self.word_times = word_times
        self.out_ctm_file = self.output_path("search.ctm")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        from recipe.speech.scoring.nist import write_ctm

        times = None if self.word_times is None else self.word_times.get_path()
        write_ctm(self.out_ctm_file.get_path(), self.recog_words_file.get_path(), self.manifest.get_path(), times)
