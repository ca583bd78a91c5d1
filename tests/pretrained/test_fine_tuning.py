"""The steps around a pretrained model, on tones."""

import json
import runpy
from functools import partial

import numpy as np
import pytest

from recipe import asr
from recipe.base.errors import BoulderError
from recipe.returnn.checkpoints.checkpoint import read_checkpoint
from recipe.returnn.data.vocabulary import load_vocabulary
from recipe.returnn.run.config.load import load_config
from recipe.returnn.run.weights import start_of_training
from recipe.speech.inference import Transcriber
from recipe.speech.scoring.hypotheses import read_hypotheses
from recipe.speech.tokenizers.transfer import matching_labels
from recipe.tasks.vocabulary import vocabulary_options
from recipe.workflow import gs
from recipe.workflow.embedded.folders import set_up
from tests.support.experiments import make, make_outputs, skip_training
from tests.support.setup_folder import ROOT
from tests.support.tones import write_corpus

ONE_STEP = asr.Training(epochs=1, steps_per_epoch=1, learning_rate=1e-4, settings={"eval_steps_per_epoch": 1})


@pytest.fixture
def corpus(tiny):
    write_corpus(tiny.parent / "tones")
    return asr.get_corpus(tiny.parent / "tones")


def data_for(start, corpus, **options):
    return asr.prepare(corpus, frontend=start.frontend, on_the_fly=True, **options)


def first_params(system):
    """The parameters that the training would start from, but for the random ones."""
    job = system.checkpoint.creator
    make(*job._sis_inputs)
    set_up(job)
    job.create_files()
    config = load_config(job.out_returnn_config_file.get_path())
    return start_of_training(config).params, config.network.params


@pytest.mark.slow
def test_the_shipped_config_reports_three_systems_and_leaves_the_frozen_weights(tiny, corpus, monkeypatch):
    for name, value in {"CORPUS": tiny.parent / "tones", "PRETRAINED": tiny / "base", "MINUTES": 0.005}.items():
        monkeypatch.setenv(f"ASR_{name}", str(value))
    runpy.run_path(str(ROOT / "config/finetune.py"))["py"]()
    make_outputs("finetune/results.json", "finetune/summary.txt", "finetune/finetuned+lm/model")
    output = tiny.parent / "output/finetune"
    rows = json.loads((output / "results.json").read_text())
    assert [row["system"] for row in rows if row["split"] == "test"] == ["stock", "finetuned", "finetuned+lm"]
    assert "in both texts: letter case is folded; punctuation is removed." in (output / "summary.txt").read_text()

    (folder,) = tiny.parent.glob("work/tasks/training/*/output/models")
    assert [path.name for path in folder.glob("*.h5")] == ["epoch.003.h5"]
    last, before = read_checkpoint(folder / "epoch.003.h5"), asr.get_pretrained(tiny / "base").family.params()
    moved = {name for name in before if "ctc" not in name and not np.array_equal(before[name], last.params[name])}
    assert moved == {name for name in before if name.startswith(("encoder.layers", "encoder.norm"))}
    assert last.step == 6 and "m/encoder.features.convs.0.filter" not in last.optimizer

    searches = [read_hypotheses(path) for path in tiny.parent.glob("work/tasks/decoding/FrameS*/output/search_out")]
    transcriber = Transcriber(output / "finetuned+lm/model")
    assert {
        f"test{n}.wav": transcriber.transcribe(tiny.parent / f"tones/test{n}.wav").text for n in range(4)
    } in searches


@pytest.mark.slow
def test_whisper_is_fine_tuned_searched_and_exported(tiny, corpus):
    whisper = asr.get_pretrained(tiny / "whisper", language="en")
    system = asr.fine_tune("w", whisper, data_for(whisper, corpus, tokenizer=whisper.labels), ONE_STEP)
    recognition = asr.recognize(system, corpus, asr.BeamSearch(2), splits=["test"])
    make_outputs()
    transcript = Transcriber(recognition.model.get_path()).transcribe(tiny.parent / "tones/test1.wav")
    assert transcript.text == read_hypotheses(recognition.hypotheses["test"].get_path())["test1.wav"]
    assert not np.array_equal(
        *(read_checkpoint(each.checkpoint.get_path()).params["embedding.weight"] for each in (whisper, system))
    )


def test_labels_keep_their_weights_in_a_new_vocabulary_whatever_their_case(tiny, corpus):
    start = asr.get_pretrained(tiny / "base")
    data = data_for(start, corpus)
    (params, _), before = first_params(asr.fine_tune("new", start, data, ONE_STEP)), start.family.params()
    old, new = (load_vocabulary(vocabulary_options(each.labels.vocab)) for each in (start, data))
    rows = [old.find(label if len(label) > 1 else label.upper()) for label in new.labels]
    np.testing.assert_array_equal(params["ctc.weight"], before["ctc.weight"][:, [*rows, -1]])
    assert matching_labels(["E", "e", " ", "A"], ["e", "▁", "ä", "ß"]) == [1, 2, 3, None]


@pytest.mark.parametrize(("name", "model"), [("xls-r", asr.Wav2Vec2Attention), ("large", asr.Wav2Vec2Transducer)])
def test_the_encoder_serves_our_decoders(tiny, corpus, name, model):
    start = asr.get_pretrained(tiny / name)
    system = asr.fine_tune(name, start, data_for(start, corpus, tokenizer=asr.Bpe(20)), ONE_STEP, model=model)
    asr.recognize(system, corpus, asr.BeamSearch(2))  # which checks the search's network
    params, declared = first_params(system)
    assert params.keys() == start.family.params().keys() < declared.keys()


def test_a_system_of_ones_own_is_fine_tuned_by_the_same_call(corpus):
    model, frontend = partial(asr.ConformerTransducer, num_layers=1, dim=8, conv_layers=0), asr.LogMel(8)
    first = asr.train("first", model, asr.prepare(corpus, frontend=frontend), ONE_STEP)
    before = read_checkpoint(skip_training(first.checkpoint).get_path()).params
    data = data_for(first, corpus, tokenizer=asr.Bpe(20))
    params, declared = first_params(asr.fine_tune("second", first, data, ONE_STEP))
    assert {name: value.shape for name, value in params.items()} == {
        name: each.shape for name, each in declared.items()
    }
    resized = {name for name in params if params[name].shape != before[name].shape}
    assert {name.partition(".")[0] for name in resized} == {"ctc", "joint", "predictor"}
    assert all(np.array_equal(params[name], before[name]) for name in params.keys() - resized)


def test_mistakes_show_when_the_config_loads(tiny, corpus):
    base, encoder, whisper = (asr.get_pretrained(tiny / name) for name in ("base", "xls-r", "whisper"))
    data = data_for(base, corpus)
    mistakes = {
        "needs the front end Waveform": lambda: asr.fine_tune(
            "x", base, asr.prepare(corpus, frontend=asr.LogMel()), ONE_STEP
        ),
        "lacks most parameters of base": lambda: asr.fine_tune(
            "x", base, data, ONE_STEP, model=partial(asr.ConvCtc, num_layers=1, dim=8)
        ),
        "'encoder.feature' is the path of no parameter. Did you mean 'encoder.features'": lambda: asr.fine_tune(
            "x", base, data, asr.Training(epochs=1, learning_rate=1e-4, freeze=["encoder.feature"])
        ),
        "must be fine-tuned first": lambda: asr.recognize(encoder, corpus, asr.CtcSearch()),
        "Whisper keeps its vocabulary": lambda: asr.fine_tune("x", whisper, data_for(whisper, corpus), ONE_STEP),
        "give it the language": lambda: asr.fine_tune(
            "x", whisper, data_for(whisper, corpus, tokenizer=whisper.labels), ONE_STEP
        ),
        "which are bytes": lambda: asr.recognize(whisper, corpus, asr.BeamSearch(2, hotwords=["low"])),
        "Whisper is neither": lambda: asr.export_onnx(asr.recognize(whisper, corpus, asr.BeamSearch(2))),
        "mask_share.*from 0 to below 1": lambda: asr.get_pretrained(tiny / "base", mask_share=5),
        "no language 'xx'": lambda: asr.get_pretrained(tiny / "whisper", language="xx"),
        "no option 'language'": lambda: asr.get_pretrained(tiny / "base", language="en"),
        "a hybrid HMM needs stored features": lambda: asr.train_aligner("x", data, asr.lexicon_for(corpus)),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(BoulderError, match=message):
            mistake()


def test_the_default_batch_has_as_much_audio_stored_as_on_the_fly(tiny, corpus):
    frontend = asr.get_pretrained(tiny / "base").frontend
    stored, on_the_fly = (asr.prepare(corpus, frontend=frontend, on_the_fly=flag) for flag in (False, True))
    make(stored.train_frames, on_the_fly.train_frames)
    assert [each.batch_size.get() / 16000 for each in (stored, on_the_fly)] == pytest.approx([5.09] * 2, abs=0.01)


def test_the_preset_counts_steps_on_a_cpu_and_epochs_on_a_gpu(tiny, corpus, monkeypatch):
    start = asr.get_pretrained(tiny / "base")
    short, long = (asr.fine_tuning_preset(corpus, start, minutes=minutes).training for minutes in (10, 30))
    assert long.steps_per_epoch == pytest.approx(3 * short.steps_per_epoch, abs=3)
    monkeypatch.setattr(gs, "DEVICE", "gpu", raising=False)
    on_gpu = asr.fine_tuning_preset(corpus, start).training
    assert on_gpu.steps_per_epoch is None and on_gpu.epochs > long.epochs
    with pytest.raises(BoulderError, match="minutes is a budget for a CPU"):
        asr.fine_tuning_preset(corpus, start, minutes=5)
