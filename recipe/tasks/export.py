"""The job that converts a checkpoint for RETURNN."""

from collections.abc import Iterator

from recipe.workflow import Job, Task, tk


class ExportTFCheckpointJob(Job):
    """Converts a checkpoint to TensorFlow's format, which RETURNN loads. `out_checkpoint` is the `.index` file.

    Args:
        checkpoint: A checkpoint of Boulder's.
        epoch: The number in the file's name, where RETURNN looks for the epoch. With pretraining it selects the
            network, so it must be the epoch of the weights.
    """

    def __init__(self, checkpoint: tk.Path, epoch: int) -> None:
        self.checkpoint = checkpoint
        self.out_checkpoint = self.output_path(f"epoch.{epoch:03d}.index")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt={"cpu": 1, "mem": 4, "time": 1})

    def run(self) -> None:
        from recipe.compat.tf_checkpoints import convert_checkpoint

        convert_checkpoint(self.checkpoint.get_path(), self.out_checkpoint.get_path(), overwrite=True)
