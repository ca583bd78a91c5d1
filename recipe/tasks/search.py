"""The job that decodes a dataset."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from recipe.base.errors import ConfigError, DataError
from recipe.returnn.run.search.journal import Shard, journal_beside, share_done, write_output
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.running import ReturnnJob, for_inference, given, require_count
from recipe.workflow import Task, gs, tk

MAX_SHARDS = 500  # Joining them takes an open file each.


class ReturnnSearchJobV2(ReturnnJob):
    """Decodes a dataset into `out_search_file`, by CTC decoding or by the network's own beam search.

    Args:
        search_data: A dataset dict.
        model_checkpoint: The parameters.
        returnn_config: The network, and keys such as `beam_size`. A training's config will do.
        output_mode: "py" writes a dict by utterance, which `ScoreJob` reads. "txt" writes one hypothesis a line.
        num_shards: How many array tasks share the work. It doesn't change the job's id.
        log_verbosity: From 5 the log has debugging output.
        device: "cpu" or "gpu". By default a GPU on a cluster.
        cpu_rqmt: Cores.
        mem_rqmt: Memory in GB.
        time_rqmt: Hours for one attempt.

    Example:
        ReturnnSearchJobV2(test_data, training.out_checkpoints[20], config.updated({"beam_size": 8}))
    """

    def __init__(
        self,
        search_data: Mapping[str, Any],
        model_checkpoint: tk.Path,
        returnn_config: ReturnnConfig,
        *,
        output_mode: Literal["py", "txt"] = "py",
        num_shards: int = 1,
        log_verbosity: int | None = None,
        device: Literal["cpu", "gpu"] | None = None,
        cpu_rqmt: int = 2,
        mem_rqmt: float = 4,
        time_rqmt: float = 4,
    ) -> None:
        self.num_shards = checked_shards(num_shards)
        self.out_search_file = self.output_path("search_out")
        config = for_inference(returnn_config).updated(given(log_verbosity=log_verbosity, device=device))
        own_keys = {
            "task": "search",
            "load": model_checkpoint,
            "search_data": search_data,
            "search_output_file": self.out_search_file,
            "search_output_file_format": output_mode,
        }
        self._set_up(config, own_keys, cpu=cpu_rqmt, mem=mem_rqmt, time=time_rqmt)

    def _merge(self, request: Mapping[str, Any]) -> None:
        super()._merge(request)
        self.num_shards = max(self.num_shards, checked_shards(request.get("num_shards", 1)))

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        inputs = {"search_data": parsed_args["search_data"], "load": parsed_args["model_checkpoint"]}
        config = for_inference(parsed_args["returnn_config"]).updated(inputs)
        return super().hash({"returnn_config": config, "output_mode": parsed_args["output_mode"]})

    def tasks(self) -> Iterator[Task]:
        if self.num_shards == 1:
            yield from super().tasks()
            return
        yield Task("create_files", resume="create_files", mini_task=True)
        yield Task("search_shard", resume="search_shard", rqmt=self.rqmt, args=range(self.num_shards))
        yield Task("join_shards", resume="join_shards", mini_task=True)

    def search_shard(self, index: int) -> None:
        self._run_engine(shard=Shard(self._journal(index), index, self.num_shards))

    def join_shards(self) -> None:
        journals = [self._journal(index) for index in range(self.num_shards)]
        file_format = self.returnn_config.get("search_output_file_format")
        try:
            write_output(self.out_search_file.get_path(), file_format, journals)
        except DataError as error:
            advice = "If num_shards has changed since the search began, change it back. Else remove the job's folder."
            raise DataError(f"{error}. {advice}") from None

    def completed_fraction(self) -> float:
        """A manager resubmits for as long as this grows."""
        output = Path(self.out_search_file.get_path())
        if output.exists():
            return 1.0
        if self.num_shards == 1:
            return share_done([journal_beside(output)])
        folder = output.parents[1] / gs.JOB_WORK_DIR
        return share_done(folder / self._journal(index) for index in range(self.num_shards))

    def _journal(self, index: int) -> str:
        """A shard's file in the work folder. The name has the count, so that another split's are never joined."""
        return f"shard.{index + 1}-of-{self.num_shards}"


def checked_shards(num_shards: int) -> int:
    if require_count("a search", "num_shards", num_shards) > MAX_SHARDS:
        raise ConfigError(f"num_shards can be at most {MAX_SHARDS}, not {num_shards}")
    return int(num_shards)
