"""Runs old configs with RETURNN's command line."""

import multiprocessing
import os
import shutil
import tempfile
from pathlib import Path

import tensorflow  # noqa: F401  Imported once for all the forks.
from returnn.__main__ import main
from returnn.pretrain import Pretrain


def run(folder, arguments):
    """In a process of its own, since RETURNN keeps its config and its engine in globals."""

    def child():
        os.chdir(folder)
        with open("returnn.out", "w") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        main(["rnn.py", "config", *arguments])

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    if process.exitcode:
        raise RuntimeError(f"{arguments}:\n{(folder / 'returnn.out').read_text()[-6000:]}")


def train_and_use(data, config, training, uses, results):
    """By name, the content in hex of the files that match the patterns in `results`."""
    folder = shutil.copytree(data, Path(tempfile.mkdtemp(dir="."), "setup"))
    (folder / "log").mkdir()
    (folder / "config").write_text(config)
    run(folder, training)
    # Boulder exports no graph, so this shows that RETURNN can do without one.
    for graph in folder.glob("model/*.meta"):
        graph.write_bytes(b"")
    for arguments in uses:
        run(folder, arguments)
    paths = [path for pattern in results for path in sorted(folder.glob(pattern))]
    return {path.relative_to(folder).as_posix(): path.read_bytes().hex() for path in paths}


def pretraining(network, **options):
    pretrain = Pretrain(network, **options)
    return [pretrain.get_network_json_for_epoch(epoch + 1) for epoch in range(pretrain.get_train_num_epochs())]
