"""Our modules against what `transformers` gave, as record.py recorded it."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

from recipe import asr
from recipe.models.networks import ctc_net, search_net, training_net
from recipe.returnn import nn
from recipe.returnn.backend import Model
from recipe.returnn.data.batching import padded
from recipe.returnn.data.vocabulary import load_vocabulary
from recipe.returnn.run.search.ctc import greedy_search
from tests.support.networks import assert_close
from tests.support.onnx_runs import assert_onnx_agrees

RECORDED = np.load(Path(__file__).with_name("recorded.npz"))
NOISE = np.random.default_rng(0).normal(0, 0.1, 4000).astype(np.float32)


def loaded(pretrained, make_net, **options):
    dims = (
        nn.FeatureDim("features", pretrained.frontend.dim),
        nn.FeatureDim("labels", pretrained.family.num_labels or 1),
    )
    model = Model(make_net(pretrained.model, *dims, **options).network())
    model.set_params({name: value for name, value in pretrained.family.params().items() if name in model.variables})
    return model


def vocabulary_of(pretrained):
    family = pretrained.family
    return load_vocabulary(family.vocabulary(family.tokenizer_file and family.source.required(family.tokenizer_file)))


def batch_of(pretrained, *utterances):
    return {"data": padded([pretrained.frontend.extract(samples) for samples in utterances])}


def in_our_order(pretrained, logits):
    """The recorded log-probabilities of each of our labels but the first, which ends a sentence, and of the blank."""
    source, labels = pretrained.family.source, vocabulary_of(pretrained).labels
    rows = source.json("vocab.json")
    log_probs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    return log_probs[:, [rows[label.replace(" ", "|")] for label in [*labels[1:], "<pad>"]]]


def whisper_loss(pretrained, samples, text):
    model = loaded(pretrained, training_net)
    batch = batch_of(pretrained, samples) | {
        "classes": padded([np.array(vocabulary_of(pretrained).encode(text))], "int32")
    }
    return float(model.evaluate(model.feed(batch, batch), train=False, step=np.int64(0)).losses["attention"])


@pytest.mark.parametrize("name", ["base", "large", "hubert"])
def test_a_ctc_model_equals_the_original_whatever_else_is_in_its_batch(tiny, name):
    pretrained = asr.get_pretrained(tiny / name)
    model, batch = loaded(pretrained, ctc_net), batch_of(pretrained, np.tile(NOISE, 2) * 3, NOISE, NOISE[:9])
    output = model.forward(batch, ["output"])["output"]
    assert_close(output.values[1, : output.lengths[1], 1:], in_our_order(pretrained, RECORDED[name]), 2e-5)
    assert_onnx_agrees(model, "output", batch)


def test_an_encoder_alone_in_bfloat16_equals_the_original(tiny):
    def encoder_net(make, features, labels):
        with nn.Net(module := make(features, labels)) as net:
            time = nn.SpatialDim("time")
            module.encode(nn.get_extern_data("data", [nn.batch_dim, time, features]), time=time)[
                0
            ].mark_as_default_output()
        return net

    pretrained = asr.get_pretrained(tiny / "xls-r")
    output = loaded(pretrained, encoder_net).forward(batch_of(pretrained, NOISE), ["output"])["output"]
    assert pretrained.labels is None
    assert_close(output.values[0], RECORDED["xls-r"], 2e-5)


def test_whisper_has_the_originals_loss_with_its_prompt(tiny):
    loss = whisper_loss(asr.get_pretrained(tiny / "whisper", language="de"), NOISE, "grün!")
    assert loss == pytest.approx(RECORDED["whisper"], rel=1e-5)


@pytest.fixture
def speech(shared):
    return soundfile.read(shared / "corpora/an4/wav/an4_clstk/fash/cen4-fash-b.wav", dtype="float32")[0]


@pytest.mark.slow
def test_the_real_wav2vec2(speech):
    pretrained = asr.get_pretrained("facebook/wav2vec2-base-960h")
    (log_probs,) = loaded(pretrained, ctc_net).forward(batch_of(pretrained, speech), ["output"])["output"].values
    np.testing.assert_allclose(log_probs[:, 1:], in_our_order(pretrained, RECORDED["wav2vec2-base-960h"]), atol=0.01)
    assert (
        vocabulary_of(pretrained).decode(greedy_search(log_probs).labels).strip() == RECORDED["wav2vec2-base-960h/text"]
    )


@pytest.mark.slow
def test_the_real_whisper_detects_the_language_and_gives_the_originals_text(speech):
    pretrained, text = asr.get_pretrained("openai/whisper-tiny"), str(RECORDED["whisper-tiny/text"])
    batch = batch_of(pretrained, speech)
    assert_close(batch["data"][0][0, 20:200:9], RECORDED["whisper-tiny/features"], 1e-4)
    found = loaded(pretrained, search_net, beam_size=1).search(batch, ["output"])["output"]
    assert vocabulary_of(pretrained).decode(found.values[0, 0, : found.lengths[0, 0]]) == text
    loss = whisper_loss(asr.get_pretrained("openai/whisper-tiny", language="en"), speech, text)
    assert loss == pytest.approx(RECORDED["whisper-tiny/loss"], rel=1e-3)
