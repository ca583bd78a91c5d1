"""Forwarding."""

from collections.abc import Mapping
from typing import Any

from recipe.tasks.config import ReturnnConfig
from recipe.tasks.running import ReturnnJob, for_inference, given
from recipe.workflow import tk


class ReturnnForwardJob(ReturnnJob):
    """`out_default_hdf` has the output of the config's `forward_output_layer` for each sequence of `forward_data`."""

    def __init__(
        self,
        forward_data: Mapping[str, Any],
        model_checkpoint: tk.Path,
        returnn_config: ReturnnConfig,
        *,
        log_verbosity: int | None = None,
        device: str | None = None,
        cpu_rqmt: int = 2,
        mem_rqmt: float = 4,
        time_rqmt: float = 4,
    ) -> None:
        self.out_default_hdf = self.output_path("output.hdf")
        config = for_inference(returnn_config).updated(given(log_verbosity=log_verbosity, device=device))
        own_keys = {
            "task": "forward",
            "load": model_checkpoint,
            "forward_data": forward_data,
            "output_file": self.out_default_hdf,
        }
        self._set_up(config, own_keys, cpu=cpu_rqmt, mem=mem_rqmt, time=time_rqmt)

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        inputs = {"forward_data": parsed_args["forward_data"], "load": parsed_args["model_checkpoint"]}
        return super().hash({"returnn_config": for_inference(parsed_args["returnn_config"]).updated(inputs)})
