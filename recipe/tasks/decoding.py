"""Decoding a network's stored output with Python code."""

from collections.abc import Iterator, Mapping

from recipe.returnn.identity.frozen import Frozen
from recipe.workflow import DelayedBase, Job, Task, tk


class DecodeJob(Job):
    """Calls a decoder on each utterance. `out_search_file` has a dict from utterance id to text, for `ScoreJob`.

    Args:
        log_probs: An HDF file with a CTC output for each utterance, as `ReturnnForwardJob` writes it.
        vocabulary: The options of the vocabulary, such as a vocabulary job's `vocabulary`.
        decoder: An object with the method `decode(log_probs, vocabulary)`, frozen so that its code is hashed.
    """

    def __init__(self, log_probs: tk.Path, vocabulary: Mapping[str, object], decoder: Frozen) -> None:
        self.log_probs = log_probs
        self.vocabulary = vocabulary
        self.decoder = decoder
        self.rqmt = {"cpu": 1, "mem": 4, "time": 4}
        self.out_search_file = self.output_path("search_out")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=self.rqmt)

    def run(self) -> None:
        from recipe.returnn.data.vocabulary import load_vocabulary
        from recipe.speech.decoding.stored import decode_all

        options = {key: each.get() if isinstance(each, DelayedBase) else each for key, each in self.vocabulary.items()}
        paths = self.log_probs.get_path(), self.out_search_file.get_path()
        decode_all(*paths, self.decoder.thaw().decode, load_vocabulary(options))
