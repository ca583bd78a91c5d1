"""Scoring."""

from collections.abc import Iterator

from recipe.workflow import Job, Task, tk


class ScoreJob(Job):
    """WER and CER of a search file in the py format, plain or with n-best lists, with the counts that sclite gives.

    `out_score` is for `ResultsJob`. The variables are rates in percent and counts of words.
    """

    def __init__(self, search_file: tk.Path, manifest: tk.Path, *, case_sensitive: bool = False) -> None:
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
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        from recipe.scoring.score import score

        paths = self.search_file.get_path(), self.manifest.get_path(), self.out_alignments.get_path()
        result = score(*paths, case_sensitive=self.case_sensitive)
        result.write(self.out_score.get_path())
        self.out_wer.set(result.words.error_rate)
        self.out_cer.set(result.characters.error_rate)
        self.out_num_errors.set(result.words.errors)
        self.out_ref_words.set(result.words.reference_length)
