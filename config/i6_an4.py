"""From AN4 as a Bliss corpus to sclite's WER, with i6_core's jobs alone. docs/migrating.md walks through it.

python config/an4_to_bliss.py /data/an4
./sis manager config/i6_an4.py
"""

import sys
from typing import Any

import numpy as np
from i6_core.corpus import CorpusToStmJob, CorpusToTxtJob, SegmentCorpusJob, ShuffleAndSplitSegmentsJob
from i6_core.recognition import ScliteJob
from i6_core.returnn.config import ReturnnConfig
from i6_core.returnn.dataset import ExtractDatasetMeanStddevJob
from i6_core.returnn.hdf import ReturnnDumpHDFJob
from i6_core.returnn.oggzip import BlissToOggZipJob
from i6_core.returnn.search import ReturnnSearchJobV2, SearchWordsToCTMJob
from i6_core.returnn.training import AverageTFCheckpointsJob, GetBestEpochJob, ReturnnTrainingJob
from i6_core.text.label.sentencepiece.train import SentencePieceType, TrainSentencePieceJob

from recipe.compat.root import FOLDER
from recipe.workflow import tk  # the same as `from sisyphus import tk`

# These two paths put the jobs on Boulder. With `hash_overwrite`, moving them changes no job id.
ENGINE = {
    "returnn_root": tk.Path(str(FOLDER), hash_overwrite="boulder"),  # what `boulder root` prints
    "returnn_python_exe": tk.Path(sys.executable, hash_overwrite="boulder-python"),
}
AUDIO = {"features": "db_mel_filterbank", "num_feature_filters": 40}


def network(dim: int, num_layers: int) -> dict[str, Any]:
    """Two strided convolutions and `num_layers` residual ones, under a CTC loss."""
    layers: dict[str, Any] = {"block0": {"class": "copy", "from": "data"}}
    for index in range(1, num_layers + 3):
        before, is_strided = f"block{index - 1}", index <= 2
        shape = {"filter_size": (5,), "strides": 2} if is_strided else {"filter_size": (3,)}
        layers |= {
            f"conv{index}": {"class": "conv", "from": before, "n_out": dim, "padding": "same", **shape},
            f"norm{index}": {"class": "layer_norm", "from": f"conv{index}"},
            f"relu{index}": {"class": "activation", "activation": "relu", "from": f"norm{index}"},
            f"drop{index}": {"class": "dropout", "from": f"relu{index}", "dropout": 0.15},
            f"block{index}": {"class": "copy", "from": f"drop{index}"}
            if is_strided
            else {"class": "combine", "kind": "add", "from": [before, f"drop{index}"]},
        }
    layers["output"] = {"class": "softmax", "from": f"block{num_layers + 2}", "loss": "ctc", "target": "classes"}
    return layers


def datasets(train_corpus: tk.Path, test_corpus: tk.Path, vocab: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Train and dev as HDF files, so that no epoch computes features, and test as an archive of audio."""
    train_zip, test_zip = (BlissToOggZipJob(corpus, **ENGINE).out_ogg_zip for corpus in (train_corpus, test_corpus))
    plain = {"class": "OggZipDataset", "path": train_zip, "audio": AUDIO, "targets": vocab}
    statistics = ExtractDatasetMeanStddevJob(ReturnnConfig({"train": plain}), **ENGINE)
    audio = AUDIO | {"norm_mean": statistics.out_mean_file, "norm_std_dev": statistics.out_std_dev_file}

    all_segments = SegmentCorpusJob(train_corpus, 1).out_single_segment_files[1]
    split = ShuffleAndSplitSegmentsJob(all_segments, {"train": 0.9, "dev": 0.1})
    result = {"test": plain | {"path": test_zip, "audio": audio}}
    for name, segments in split.out_segments.items():
        dump = ReturnnDumpHDFJob(plain | {"audio": audio, "segment_file": segments}, cpu=1, mem=2, **ENGINE)
        result[name] = {"class": "HDFDataset", "files": [dump.out_hdf]}
    return result


def py(
    epochs: int = 30, dim: int = 160, num_layers: int = 4, num_labels: int = 250, batch_size: int = 2000
) -> dict[str, Any]:
    """Returns the data, the model's keys and the training, for a config that goes on from here."""
    train_corpus, test_corpus = tk.Path("bliss/train.xml"), tk.Path("bliss/test.xml")
    text = CorpusToTxtJob(train_corpus).out_txt
    pieces = TrainSentencePieceJob(text, vocab_size=num_labels, model_type=SentencePieceType.BPE)
    vocab = {"class": "SentencePieces", "model_file": pieces.out_model}
    data = datasets(train_corpus, test_corpus, vocab)

    model = {
        "use_tensorflow": True,
        "extern_data": {"data": {"dim": 40}, "classes": {"dim": num_labels, "sparse": True, "vocab": vocab}},
        "network": network(dim, num_layers),
    }
    schedule = {
        "train": data["train"] | {"seq_ordering": "laplace:.100"},
        "dev": data["dev"],
        "batch_size": batch_size,
        "optimizer": {"class": "adam"},
        "learning_rates": np.interp(range(epochs), [0, epochs / 5, epochs], [5e-4, 2e-3, 0]).round(6).tolist(),
    }
    resources = {"device": "cpu", "cpu_rqmt": 1}
    training = ReturnnTrainingJob(ReturnnConfig(model | schedule), num_epochs=epochs, **resources, **ENGINE)
    scores = training.out_model_dir, training.out_learning_rates
    best_epochs = [GetBestEpochJob(*scores, key="dev_error", index=index).out_epoch for index in range(min(epochs, 3))]
    average = AverageTFCheckpointsJob(training.out_model_dir, best_epochs, **ENGINE)

    search_config = ReturnnConfig(model | {"batch_size": 20_000})
    search = ReturnnSearchJobV2(data["test"], average.out_checkpoint, search_config, **resources, **ENGINE)
    ctm = SearchWordsToCTMJob(search.out_search_file, test_corpus).out_ctm_file
    sclite = ScliteJob(CorpusToStmJob(test_corpus).out_stm_path, ctm, sort_files=True)
    tk.register_output("i6_an4/scores.png", training.out_plot_se)
    tk.register_output("i6_an4/sclite", sclite.out_report_dir)
    tk.register_output("i6_an4/wer", sclite.out_wer)
    return {"data": data, "model": model, "training": training}
