"""Search."""

from collections.abc import Mapping
from typing import Any

from recipe.tasks.config import ReturnnConfig
from recipe.tasks.running import ReturnnJob, for_inference, given
from recipe.workflow import tk


class ReturnnSearchJobV2(ReturnnJob):
    """Decodes `search_data` into `out_search_file`. The config may be the training's, with keys such as `beam_size`.

    `output_mode` "py" writes a dict by utterance, which `ScoreJob` reads; "txt" writes one hypothesis a line.
    """

    def __init__(
        self,
        search_data: Mapping[str, Any],
        model_checkpoint: tk.Path,
        returnn_config: ReturnnConfig,
        *,
        output_mode: str = "py",
        log_verbosity: int | None = None,
        device: str | None = None,
        cpu_rqmt: int = 2,
        mem_rqmt: float = 4,
        time_rqmt: float = 4,
    ) -> None:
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

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        inputs = {"search_data": parsed_args["search_data"], "load": parsed_args["model_checkpoint"]}
        config = for_inference(parsed_args["returnn_config"]).updated(inputs)
        return super().hash({"returnn_config": config, "output_mode": parsed_args["output_mode"]})
