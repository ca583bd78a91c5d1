"""What a job asks of the machine or the cluster."""

from dataclasses import dataclass
from typing import Any, Literal

from recipe.asr.arguments import check_fields
from recipe.base.options import Count, Positive, check_option


@dataclass(frozen=True, kw_only=True)
class Resources:
    """The requirements of a training or a search. They are no part of its id.

    Args:
        cpus: The number of cores.
        memory: Main memory in GB.
        hours: The time to ask a cluster for. A job that needs longer is resubmitted, and resumes.
        device: "cpu" or "gpu". By default the setting `DEVICE` decides, or else a GPU is taken on a cluster.
    """

    cpus: int = 2
    memory: float = 4
    hours: float = 4
    device: Literal["cpu", "gpu"] | None = None

    def __post_init__(self) -> None:
        check_fields(self, cpus=Count, device=Literal["cpu", "gpu"] | None)
        check_option("memory", self.memory, Positive)
        check_option("hours", self.hours, Positive)

    @property
    def job_arguments(self) -> dict[str, Any]:
        """The same, under the names that the engine's jobs take."""
        return {"cpu_rqmt": self.cpus, "mem_rqmt": self.memory, "time_rqmt": self.hours, "device": self.device}
