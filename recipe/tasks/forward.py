"""The job that writes a layer's outputs to a file."""

from collections.abc import Mapping
from typing import Any, Literal

from recipe.tasks.config import ReturnnConfig
from recipe.tasks.running import ReturnnJob, for_inference, given
from recipe.workflow import tk


class ReturnnForwardJob(ReturnnJob):
    """Writes a layer's output for each sequence of a dataset to the HDF file `out_default_hdf`.

    Args:
        forward_data: A dataset dict.
        model_checkpoint: The parameters.
        returnn_config: The network, and `forward_output_layer` unless that is "output". A training's config will do.
        log_verbosity: From 5 the log has debugging output.
        device: "cpu" or "gpu". By default a GPU on a cluster.
        cpu_rqmt: Cores.
        mem_rqmt: Memory in GB.
        time_rqmt: Hours for one attempt.
    """

    def __init__(
        self,
        forward_data: Mapping[str, Any],
        model_checkpoint: tk.Path,
        returnn_config: ReturnnConfig,
        *,
        log_verbosity: int | None = None,
        device: Literal["cpu", "gpu"] | None = None,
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
