"""Whether jobs go to a cluster, and what they ask of it. Both managers use this."""

from recipe.workflow import gs


def on_cluster() -> bool:
    """Whether tasks, other than mini tasks, go to a cluster's queue."""
    return getattr(gs, "ENGINE", "local") in ("slurm", "sge")
