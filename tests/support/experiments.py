"""Small experiments on tones, whose jobs run in the test's own process."""

import contextlib
from pathlib import Path

import numpy as np

from recipe.returnn.checkpoints.checkpoint import Checkpoint, write_checkpoint
from recipe.returnn.checkpoints.history import EpochData, write_history
from recipe.returnn.run.config.load import load_config
from recipe.workflow.embedded import toolkit
from recipe.workflow.embedded.folders import set_up
from recipe.workflow.embedded.links import link_output
from recipe.workflow.graph import jobs_behind
from tests.support.jobs import run


def make(*paths):
    """Runs what the paths need, as a worker would."""
    for job in jobs_behind(paths, stop_at=lambda job: job._sis_finished()):
        set_up(job)
        with contextlib.chdir(job._sis_file("work")):
            run(job)
        _finish(job)


def make_outputs(*names):
    """All that was asked for, unless names are given."""
    for name in names or toolkit.targets.outputs:
        make(toolkit.targets.outputs[name])
        link_output(name, toolkit.targets.outputs[name])


def skip_training(checkpoint, *arrays):
    """Finishes a training of one epoch with its first, random parameters, but for those of the arrays' shapes."""
    training, given = checkpoint.creator, {array.shape: np.float32(array) for array in arrays}
    make(*training._sis_inputs)
    set_up(training)
    training.create_files()
    declared = load_config(training.out_returnn_config_file.get_path()).network.params
    params = {name: given.get(each.shape, each.initial_value(0)) for name, each in declared.items()}
    write_checkpoint(checkpoint.get_path(), Checkpoint(params=params))
    write_history(training.out_learning_rates.get_path(), {1: EpochData(0.1, {"dev_score": 2.5})})
    _finish(training)
    return checkpoint


def _finish(job):
    Path(job._sis_file("log.run.1")).write_text(f"the log of {job.job_id()}")
    Path(job._sis_file("finished")).touch()
