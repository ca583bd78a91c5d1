"""Counting the frames of a features file. The module's name is a part of the job's id."""

from collections.abc import Iterator

from recipe.base import former_names
from recipe.workflow import Job, Task, tk

__getattr__ = former_names.forwarder(__name__)


class CountFramesJob(Job):
    """`out_num_frames` is the summed length of the sequences in an HDF file.

    Args:
        hdf: The file, such as a `LogMelFeaturesJob`'s output.
    """

    def __init__(self, hdf: tk.Path) -> None:
        self.hdf = hdf
        self.out_num_frames = self.output_var("num_frames")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        from recipe.returnn.data.hdf import HDFDataset

        with HDFDataset([self.hdf.get_path()]) as dataset:
            self.out_num_frames.set(int(dataset.streams["data"].lengths[:].sum()))
