"""i6_core's own jobs on Boulder. They need it, and what it imports, on PYTHONPATH, and black on PATH."""

import ast
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import psutil
import pytest

from recipe.compat.tf_checkpoints import read_variables
from recipe.returnn.data.hdf import HDFDataset
from tests.support import toy
from tests.support.setup_folder import ROOT, SetupFolder, real_sisyphus, wait_until
from tests.support.tones import write_corpus

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not find_spec("i6_core"), reason="i6_core is absent: put its parent folder on PYTHONPATH"),
]

# The recipe at a small size, and the jobs that it doesn't use.
EVERY_JOB = """
    from i6_core import returnn as i6
    from sisyphus.delayed_ops import DelayedFormat
    from config import i6_an4
    from recipe.tasks.config import ReturnnConfig
    from recipe.tasks.forward import ReturnnForwardJob

    def py():
        made = i6_an4.py(epochs=40, dim=32, num_layers=1, num_labels=30, batch_size=150)
        data, model, training = made["data"], made["model"], made["training"]
        engine, small = i6_an4.ENGINE, {"device": "cpu", "cpu_rqmt": 1, "mem_rqmt": 1}
        best = i6.GetBestTFCheckpointJob(training.out_model_dir, training.out_learning_rates, "dev_score")
        checkpoint = best.out_checkpoint
        keys = {key: value for key, value in model.items() if key != "network"}
        batch_size = i6.CodeWrapper(DelayedFormat("times_100({})", best.out_epoch))
        staged = i6.ReturnnConfig(
            keys | {"eval": data["dev"], "batch_size": batch_size}, {"max_seqs": 2}, {1: model["network"]},
            python_prolog=[times_100], python_epilog="max_seqs += 1",
        )
        second = i6.ReturnnConfig(model | {"forward_data": data["dev"], "output_file": "x.hdf"})
        ours = ReturnnForwardJob(data["dev"], checkpoint, staged, **small)
        assert ReturnnForwardJob(data["dev"], checkpoint.index_path, staged) is ours
        mixed = ReturnnConfig({"load": checkpoint, "max_seqs": i6.CodeWrapper("1 + 2")})
        assert mixed.get("load") == checkpoint.index_path and mixed.get("max_seqs").code == "1 + 2"
        outputs = {
            "forward": i6.ReturnnForwardJob(checkpoint, staged, **engine, **small).out_default_hdf,
            "forward2": i6.ReturnnForwardJobV2(
                model_checkpoint=checkpoint, returnn_config=second, output_files=["x.hdf"], **engine, **small
            ).out_files["x.hdf"],
            "ours": ours.out_default_hdf,
            "prior": i6.ReturnnComputePriorJobV2(
                checkpoint, i6.ReturnnConfig(model), prior_data=data["dev"], **engine, **small
            ).out_prior_txt_file,
            "pcm": i6.BlissToPcmHDFJob(tk.Path("bliss/test.xml"), returnn_root=engine["returnn_root"]).out_hdf,
        }
        for name, path in outputs.items():
            tk.register_output(name, path)

    def times_100(number):
        return 100 * number
"""
# The training waits in its second epoch for a file, so that the test can kill it there.
GATED = """
    from i6_core import returnn as i6
    from config.i6_an4 import ENGINE
    from tests.support import toy

    GATE = '''
    def dynamic_learning_rate(*, global_train_step, learning_rate, **_):
        import os, time
        while os.path.exists("../output/models/epoch.001.index") and not os.path.exists(%r):
            open("waiting", "w").close()
            time.sleep(0.05)
        return learning_rate
    '''

    def py():
        keys = {key: toy.config_values()[key] for key in ("extern_data", "learning_rate", "optimizer", "batch_size")}
        keys |= {"network": toy.AUTOENCODER, "backend": "tensorflow", "train": %r}
        config = i6.ReturnnConfig(keys, python_epilog=GATE)
        job = i6.ReturnnTrainingJob(config, num_epochs=3, keep_epochs={3}, device="cpu", cpu_rqmt=1, **ENGINE)
        tk.register_output("models", job.out_model_dir)
        tk.register_output("rates", job.out_learning_rates)
"""


@pytest.fixture
def folder(tmp_path):
    folder = SetupFolder(tmp_path / "setup")
    for name in ("settings.py", "config/i6_an4.py"):
        shutil.copy(ROOT / name, folder / name)
    yield folder
    folder.close()


def write_tones_as_an4(folder):
    write_corpus(folder / "wav")
    (folder / "etc").mkdir()
    for split in ("train", "test"):
        rows = [row.split(".wav\t") for row in (folder / f"wav/{split}.tsv").read_text().splitlines()[1:]]
        (folder / f"etc/an4_{split}.fileids").write_text("".join(f"{name}\n" for name, _ in rows))
        lines = (f"<s> {text} </s> ({name})\n" for name, text in rows)
        (folder / f"etc/an4_{split}.transcription").write_text("".join(lines))


def frames(path):
    with HDFDataset([path]) as dataset:
        return np.concatenate([dataset.read(index, "data") for index in range(len(dataset))])


@pytest.mark.parametrize("manager", ["embedded", "sisyphus"])
def test_its_jobs_go_from_a_bliss_corpus_to_sclites_wer(folder, manager):
    environment = {"PATH": f"{os.environ['PATH']}:/usr/lib/sctk/bin"}
    if manager == "sisyphus":
        if not real_sisyphus():
            pytest.skip("the real Sisyphus is absent: set SISYPHUS_CHECKOUT to a checkout of it")
        environment |= {"SIS_MANAGER": manager, "PYTHONPATH": f"{real_sisyphus()}:{os.environ.get('PYTHONPATH', '')}"}
    write_tones_as_an4(folder / "an4")
    subprocess.run([sys.executable, ROOT / "config/an4_to_bliss.py", "an4"], cwd=folder.path, check=True)
    folder.config(EVERY_JOB)
    log = folder.run(**environment)
    assert (folder / "output/i6_an4/wer").exists(), log
    assert ast.literal_eval((folder / "output/i6_an4/wer").read_text()) <= 20
    assert (folder / "output/i6_an4/scores.png").stat().st_size
    posteriors = frames(folder / "output/forward")
    for name in ("forward2", "ours"):
        np.testing.assert_allclose(frames(folder / "output" / name), posteriors, atol=1e-5)
    np.testing.assert_allclose(np.exp(np.loadtxt(folder / "output/prior")), posteriors.mean(axis=0), atol=1e-5)
    assert frames(folder / "output/pcm").shape == (10 * 4000, 1)
    assert "All jobs are finished already" in folder.run()  # So the embedded manager has the same ids.


def test_a_killed_training_resumes(folder):
    data = toy.write_dataset(folder / "toy", toy.utterances(12, 0))
    folder.config(GATED % (str(folder / "gate"), data))
    manager = folder.start(PYTHONPATH=f"{ROOT}:{os.environ.get('PYTHONPATH', '')}")
    pattern = "work/i6_core/returnn/training/*/work/waiting"
    wait_until(lambda: manager.poll() is not None or any(folder.path.glob(pattern)))
    (engine,) = (
        child for child in psutil.Process(manager.pid).children(recursive=True) if "rnn.py" in str(child.cmdline())
    )
    engine.kill()
    (folder / "gate").touch()
    folder.output_of(manager)
    assert "Resuming after epoch 1" in next(folder.path.glob(pattern)).with_name("returnn.log").read_text()
    assert read_variables(f"{folder.path}/output/models/epoch.003").epoch == 3
