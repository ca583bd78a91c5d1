"""Small experiments on tones, whose jobs run in the test's own process."""

import contextlib
from pathlib import Path

from recipe.returnn.config.load import load_config
from recipe.returnn.training.checkpoint import Checkpoint, write_checkpoint
from recipe.workflow.embedded import toolkit
from recipe.workflow.embedded.folders import set_up
from recipe.workflow.embedded.graph import jobs_behind, link_output
from tests.corpora.jobs import enter_setup, run


def enter(monkeypatch, folder):
    enter_setup(monkeypatch, folder)
    monkeypatch.setattr(toolkit, "targets", toolkit.Targets())


def make(*paths):
    """Runs what the paths need, as a worker would."""
    for job in jobs_behind(paths, stop_at=lambda job: job._sis_finished()):
        set_up(job)
        with contextlib.chdir(job._sis_path("work")):
            run(job)
        Path(job._sis_path("log.run.1")).write_text(f"the log of {job.job_id()}")
        Path(job._sis_path("finished")).touch()


def make_outputs(*names):
    """All that was asked for, unless names are given."""
    for name in names or toolkit.targets.outputs:
        make(toolkit.targets.outputs[name])
        link_output(name, toolkit.targets.outputs[name])


def skip_training(checkpoint):
    """Finishes a training with its first, random parameters."""
    training = checkpoint.creator
    make(*training._sis_inputs)
    set_up(training)
    training.create_files()
    params = load_config(training.out_returnn_config_file.get_path()).network.params
    write_checkpoint(checkpoint.get_path(), Checkpoint(params={name: p.initial_value(0) for name, p in params.items()}))
    Path(training._sis_path("finished")).touch()
    return checkpoint
