"""Picking a checkpoint by its word error rate."""

import json
from collections.abc import Iterator, Mapping

from recipe.base.errors import ConfigError
from recipe.base.files import write_text
from recipe.workflow import Job, Task, tk


class PickCheckpointJob(Job):
    """`out_checkpoint` and `out_epoch` are those with the fewest word errors, and `out_table` (JSON) has all rates.

    A tie goes to the fewest character errors, and then to the later epoch.

    Args:
        checkpoints: The candidates, by epoch.
        scores: For each of these epochs, the `out_score` of a `ScoreJob` on the dev set.
    """

    def __init__(self, checkpoints: Mapping[int, tk.Path], scores: Mapping[int, tk.Path]) -> None:
        if not scores or scores.keys() != checkpoints.keys():
            raise ConfigError("PickCheckpointJob needs at least one epoch, and a checkpoint and a score for each")
        self.checkpoints = checkpoints
        self.scores = scores
        self.out_checkpoint = self.output_path("best.h5")
        self.out_epoch = self.output_var("epoch")
        self.out_table = self.output_path("table.json")

    def epoch_of(self, checkpoint: tk.Path) -> int:
        """The checkpoint has only weights, so a training that loads it starts at epoch 1."""
        return 0

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        from recipe.returnn.checkpoints.checkpoint import average_checkpoints, write_checkpoint
        from recipe.speech.scoring.score import Score

        scores = {epoch: Score.read(path.get_path()) for epoch, path in sorted(self.scores.items())}
        best = min(scores, key=lambda epoch: (scores[epoch].words.errors, scores[epoch].characters.errors, -epoch))
        rows = [
            {"epoch": epoch, "wer": score.words.error_rate, "cer": score.characters.error_rate, "best": epoch == best}
            for epoch, score in scores.items()
        ]
        # The mean of one checkpoint is its weights, without the optimiser's state.
        write_checkpoint(self.out_checkpoint.get_path(), average_checkpoints([self.checkpoints[best].get_path()]))
        write_text(self.out_table.get_path(), json.dumps(rows, indent=2) + "\n")
        self.out_epoch.set(best)
