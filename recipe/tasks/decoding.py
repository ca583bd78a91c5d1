"""Decoding a network's stored output: with Python code, or by a search with a lexicon or an n-gram model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recipe.base.options import parse_options
from recipe.returnn.identity.frozen import Frozen
from recipe.returnn.run.search.journal import Shard, share_done, write_output
from recipe.tasks.scales import ScaleGrid, checked_candidates
from recipe.tasks.search import checked_shards
from recipe.workflow import DelayedBase, Job, Task, gs, tk

if TYPE_CHECKING:
    from recipe.speech.decoding.stored import FrameDecoder

_REQUIREMENTS = ("mem_rqmt", "time_rqmt", "num_shards")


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

        paths = self.log_probs.get_path(), self.out_search_file.get_path()
        decode_all(*paths, self.decoder.thaw().decode, load_vocabulary(resolved(self.vocabulary)))


class FrameSearchJob(Job):
    """Searches a CTC or hybrid model's stored output, as `asr.LexiconSearch` and `asr.CtcSearch` do.

    Args:
        log_probs: An HDF file with log-probabilities for each utterance, as `ReturnnForwardJob` writes it.
        decoder: The fields of `LexiconOptions` or `PrefixOptions`, and the options of the model's `vocabulary`.
        n_best: Above 1, each utterance gets a list of up to so many (score, text), with the best first.
        num_shards: How many array tasks share the work. It doesn't change the job's id.
        mem_rqmt: Memory in GB.
        time_rqmt: Hours for one attempt.

    Attributes:
        out_search_file: A dict from utterance id to text, for `ScoreJob`.
    """

    def __init__(
        self,
        log_probs: tk.Path,
        decoder: Mapping[str, Any],
        *,
        n_best: int = 1,
        num_shards: int = 1,
        mem_rqmt: float = 4,
        time_rqmt: float = 4,
    ) -> None:
        self.log_probs = log_probs
        self.decoder = decoder
        self.n_best = n_best
        self.num_shards = checked_shards(num_shards)
        self.rqmt = {"cpu": 1, "mem": mem_rqmt, "time": time_rqmt}
        self.out_search_file = self.output_path("search_out")

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        return super().hash({name: value for name, value in parsed_args.items() if name not in _REQUIREMENTS})

    def tasks(self) -> Iterator[Task]:
        yield Task("search_shard", resume="search_shard", rqmt=self.rqmt, args=range(self.num_shards))
        yield Task("join_shards", resume="join_shards", mini_task=True)

    def search_shard(self, index: int) -> None:
        from recipe.speech.decoding.stored import search_shard

        decoder, shard = _opened(self.decoder), Shard(self._journals()[index], index, self.num_shards)
        search_shard(self.log_probs.get_path(), shard, decoder, decoder.options.scales, self.n_best)

    def join_shards(self) -> None:
        write_output(self.out_search_file.get_path(), "py", self._journals())

    def completed_fraction(self) -> float:
        """A manager resubmits for as long as this grows."""
        return share_done(self._journals())

    def _journals(self) -> list[Path]:
        folder = Path(self.out_search_file.get_path()).parents[1] / gs.JOB_WORK_DIR
        return [folder / f"shard.{index + 1}-of-{self.num_shards}" for index in range(self.num_shards)]


class PickFrameScalesJob(ScaleGrid, Job):
    """A grid search for the scales of a `FrameSearchJob`. Its outputs are those of `PickScalesJob`.

    Args:
        log_probs: The network's output, usually for the dev set.
        manifest: The transcripts of that set.
        decoder: As for `FrameSearchJob`.
        candidates: For some of the scales, the values to try. Every combination is searched.
        mem_rqmt: Memory in GB.
        time_rqmt: Hours for one attempt.
    """

    def __init__(
        self,
        log_probs: tk.Path,
        manifest: tk.Path,
        decoder: Mapping[str, Any],
        candidates: Mapping[str, Sequence[float]],
        *,
        mem_rqmt: float = 4,
        time_rqmt: float = 4,
    ) -> None:
        self.log_probs = log_probs
        self.manifest = manifest
        self.decoder = decoder
        self.candidates = checked_candidates(candidates)
        self.rqmt = {"cpu": 1, "mem": mem_rqmt, "time": time_rqmt}
        self.out_scales = {name: self.output_var(f"scale.{name}") for name in self.candidates}
        self.out_table = self.output_path("table.json")

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        hashed = {name: value for name, value in parsed_args.items() if name not in _REQUIREMENTS}
        return super().hash(hashed | {"candidates": checked_candidates(hashed["candidates"])})

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=self.rqmt)

    def run(self) -> None:
        from recipe.speech.decoding.stored import search_shard

        decoder, journal = _opened(self.decoder), Path("journal")

        def search(scales: dict[str, float]) -> str:
            journal.unlink(missing_ok=True)
            search_shard(self.log_probs.get_path(), Shard(journal), decoder, replace(decoder.options.scales, **scales))
            write_output("search_out", "py", [journal])
            return "search_out"

        self._pick(search)


def resolved(options: Mapping[str, Any]) -> dict[str, Any]:
    """Nested options, with the names of their files and the values of their variables."""
    return {
        key: resolved(each) if isinstance(each, Mapping) else each.get() if isinstance(each, DelayedBase) else each
        for key, each in options.items()
    }


def _opened(decoder: Mapping[str, Any]) -> "FrameDecoder":
    from recipe.returnn.data.vocabulary import load_vocabulary
    from recipe.speech.decoding.decoder import LexiconDecoder
    from recipe.speech.decoding.options import LexiconOptions, PrefixOptions
    from recipe.speech.decoding.prefix import PrefixDecoder

    options = resolved(decoder)
    vocabulary = load_vocabulary(options.pop("vocabulary"))
    if options["kind"] == "prefix":
        return PrefixDecoder(parse_options(PrefixOptions, options, "decoder"), vocabulary)
    return LexiconDecoder(parse_options(LexiconOptions, options, "decoder"), vocabulary)
