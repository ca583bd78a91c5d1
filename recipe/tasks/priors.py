"""The state priors of a hybrid model. `out_priors` has the natural logarithm of each state's prior on a line."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from recipe.tasks.config import ReturnnConfig
from recipe.tasks.running import ReturnnJob, for_inference, given
from recipe.workflow import Job, Task, tk


class CountPriorsJob(Job):
    """Takes the priors from an alignment: each state's share of its frames.

    Args:
        states: The `out_states` of an `AlignmentJob`.
        topology: The `out_topology` of an `HmmTopologyJob`.
    """

    def __init__(self, states: tk.Path, topology: tk.Path) -> None:
        self.states = states
        self.topology = topology
        self.out_priors = self.output_path("priors.txt")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt={"cpu": 1, "mem": 2, "time": 2})

    def run(self) -> None:
        from recipe.speech.hmm.alignment import write_counted_priors
        from recipe.speech.hmm.topology import read_topology

        size = read_topology(self.topology.get_path()).num_labels
        write_counted_priors(self.out_priors.get_path(), self.states.get_path(), size)


class ComputePriorsJob(ReturnnJob):
    """Takes the priors from a network: the mean of its posteriors over a dataset.

    Args:
        data: A dataset dict, of which one epoch is read.
        model_checkpoint: The parameters.
        returnn_config: The network, and the `forward_output_layer` that gives probabilities, unless that is "output".
        device: "cpu" or "gpu". By default a GPU on a cluster.
        cpu_rqmt: Cores.
        mem_rqmt: Memory in GB.
        time_rqmt: Hours for one attempt.
    """

    def __init__(
        self,
        data: Mapping[str, Any],
        model_checkpoint: tk.Path,
        returnn_config: ReturnnConfig,
        *,
        device: Literal["cpu", "gpu"] | None = None,
        cpu_rqmt: int = 2,
        mem_rqmt: float = 4,
        time_rqmt: float = 4,
    ) -> None:
        self.out_priors = self.output_path("priors.txt")
        config = for_inference(returnn_config).updated(given(device=device))
        own_keys = {"task": "compute_priors", "load": model_checkpoint, "train": data, "output_file": self.out_priors}
        self._set_up(config, own_keys, cpu=cpu_rqmt, mem=mem_rqmt, time=time_rqmt)

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        inputs = {"train": parsed_args["data"], "load": parsed_args["model_checkpoint"]}
        return super().hash({"returnn_config": for_inference(parsed_args["returnn_config"]).updated(inputs)})
