"""Training a speech synthesiser on an alignment, and letting it say a corpus or sentences of your own."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from recipe.asr.arguments import request_output, require, require_name
from recipe.asr.corpus import Corpus
from recipe.asr.data import extract_features, hdf_dataset
from recipe.asr.hybrid import Alignment
from recipe.asr.models import check_model
from recipe.asr.training import TrainedNetwork, Training, run_training
from recipe.asr.words import Lexicon
from recipe.base.errors import ConfigError
from recipe.base.options import check_option
from recipe.models.synthesis import MakeSynthesizer, synthesis_net, synthesizer_training_net
from recipe.returnn import nn
from recipe.returnn.identity.late_dims import with_late_dim
from recipe.speech.frontends.log_mel import LogMel
from recipe.speech.manifest import SPLITS
from recipe.speech.synthesis.pitch import LogPitch
from recipe.speech.synthesis.text import checked_sentences, read_sentences
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.forward import ReturnnForwardJob
from recipe.tasks.synthesis import GriffinLimJob, PhonemizeJob, SynthesizerDataJob
from recipe.workflow import gs, tk

_BATCH_FRAMES = 1500
_BATCH_PHONEMES = 1000
_TEXT = {"phonemes": ("text", "data"), "speaker": ("text", "speaker")}


@dataclass(frozen=True, kw_only=True)
class TrainedSynthesizer(TrainedNetwork):
    """A trained speech synthesiser.

    Attributes:
        frontend: The features that it predicts.
        lexicon: The aligner's, in which it looks up the words that its training didn't have.
        inventory: A JSON file with its phonemes, its speakers, and the pronunciation that it has learnt for each word.
        synthesis_config: The config whose forward job gives features for `phonemes` and a `speaker`.
    """

    frontend: LogMel
    lexicon: Lexicon
    inventory: tk.Path
    synthesis_config: ReturnnConfig


def train_synthesizer(
    name: str, model: MakeSynthesizer, alignment: Alignment, training: Training, *, num_mel_bins: int = 80
) -> TrainedSynthesizer:
    """Trains a speech synthesiser, and asks for `output/NAME/inventory.json`, which names its speakers.

    Args:
        name: The folder below `alias/` and `output/`.
        model: A `Synthesizer` class, which is called with the dims of the phonemes, the speakers and the features.
            Give it options through `functools.partial`.
        alignment: What `align` gave for the split "train". One utterance in 30 is held out of it as the dev set.
        training: The hyperparameters. By default a batch has 1,500 frames.
        num_mel_bins: The number of features that it predicts. Their frames are the aligner's.

    Example:
        alignment = asr.align(aligner, corpus, splits=["train"])
        synthesizer = asr.train_synthesizer("voice", asr.ConvSynthesizer, alignment, asr.Training(epochs=20))
    """
    require("alignment", alignment, Alignment, "what align gives")
    require("training", training, Training, "a Training(epochs=...)")
    if not callable(model) or isinstance(model, nn.Module):
        raise ConfigError(f"model must be a class, such as partial(ConvSynthesizer, dim=128), not {model!r:.80}")
    check_model(model, ("phonemes", "speakers", "features"))
    if "train" not in alignment.phonemes:
        raise ConfigError("a synthesiser learns from the alignment of the training set. Give align splits=['train'].")
    if type(aligned := alignment.system.frontend) is not LogMel:
        raise ConfigError(f"a synthesiser needs the frames of a LogMel, but the aligner has {aligned!r:.80}")
    frontend = replace(aligned, num_mel_bins=num_mel_bins, normalization="none")
    pitch = LogPitch(sample_rate=frontend.sample_rate, window_ms=frontend.window_ms, step_ms=frontend.step_ms)
    manifest = alignment.manifests["train"]
    inputs = SynthesizerDataJob(alignment.phonemes["train"], manifest, alignment.system.topology)
    files = {"mel": extract_features(manifest, frontend), "pitch": extract_features(manifest, pitch)}
    dataset = {
        "class": "MetaDataset",
        "datasets": {key: hdf_dataset(file) for key, file in (files | {"text": inputs.out_hdf}).items()},
        "data_map": {"data": ("mel", "data"), "pitch": ("pitch", "data"), "durations": ("text", "durations"), **_TEXT},
    }
    keys = _keys(synthesizer_training_net, model, inputs, frontend) | {
        "train": dataset | {"seq_list_file": inputs.out_train_tags, "seq_ordering": "laplace:.100"},
        "dev": dataset | {"seq_list_file": inputs.out_dev_tags, "seq_ordering": "sorted"},
    }
    trained = run_training(name, keys, replace(training, batch_size=training.batch_size or _BATCH_FRAMES))
    request_output(name, "inventory.json", inputs.add_alias(f"{name}/inputs").out_inventory)
    return TrainedSynthesizer(
        frontend=frontend,
        lexicon=alignment.system.lexicon,
        inventory=inputs.out_inventory,
        synthesis_config=ReturnnConfig(_keys(synthesis_net, model, inputs, frontend) | {"batch_size": _BATCH_PHONEMES}),
        **vars(trained),
    )


def synthesize(
    synthesizer: TrainedSynthesizer,
    corpus: Corpus,
    *,
    name: str | None = None,
    speaker: str | None = None,
    lexicon: Lexicon | None = None,
) -> Corpus:
    """The corpus as a synthesiser says it, with predicted durations and pitch. Only the sets that you use are made.

    A word that it can't pronounce is left out of the audio, and stays in the transcript.

    Args:
        synthesizer: What `train_synthesizer` gave.
        corpus: Whose transcripts it says. It hears none of the audio.
        name: The folder below `alias/`, by default the synthesiser's.
        speaker: Who says them all. By default an utterance keeps its speaker if the synthesiser was trained on them,
            and otherwise its id picks one of those.
        lexicon: For the words that the training didn't have. By default it is the aligner's.

    Example:
        asr.recognize(system, asr.synthesize(synthesizer, corpus), asr.BeamSearch(8), name="synthesized")
    """
    require("synthesizer", synthesizer, TrainedSynthesizer, "what train_synthesizer gives")
    require("corpus", corpus, Corpus, "what get_corpus gives")
    require_name(name := synthesizer.name if name is None else name)
    jobs = {split: _say(f"{name}/{split}", synthesizer, getattr(corpus, split), speaker, lexicon) for split in SPLITS}
    manifests: dict[str, Any] = {split: job.out_manifest for split, job in jobs.items()}
    note = f"Synthesized speech is the transcripts of {corpus.name} as the synthesiser {synthesizer.name} says them."
    return replace(corpus, **manifests, original=corpus, notes=(*corpus.notes, note))


def speak(
    name: str,
    synthesizer: TrainedSynthesizer,
    sentences: Sequence[str] | str | os.PathLike[str],
    *,
    speaker: str | None = None,
    lexicon: Lexicon | None = None,
) -> tk.Path:
    """Says sentences of your own, and asks for `output/NAME/audio/00001.wav` and so on. It gives their manifest.

    Args:
        name: The folder below `alias/` and `output/`.
        synthesizer: What `train_synthesizer` gave.
        sentences: A list of sentences, or the name of a text file with one in each line.
        speaker: Who says them all. By default each gets one of the training's speakers.
        lexicon: For the words that the training didn't have. By default it is the aligner's.

    Example:
        asr.speak("greeting", synthesizer, ["enter five one", "go"], speaker="fash")
    """
    require_name(name)
    require("synthesizer", synthesizer, TrainedSynthesizer, "what train_synthesizer gives")
    if isinstance(sentences, str | os.PathLike):
        texts = read_sentences(os.path.join(gs.BASE_DIR, os.path.expanduser(sentences)))
    else:
        texts = checked_sentences(check_option("sentences", sentences, list[str]))
    job = _say(name, synthesizer, texts, speaker, lexicon)
    request_output(name, "audio", job.out_audio)
    return job.out_manifest


def _say(
    name: str,
    synthesizer: TrainedSynthesizer,
    sentences: tk.Path | list[str],
    speaker: str | None,
    lexicon: Lexicon | None,
) -> GriffinLimJob:
    require("lexicon", lexicon := lexicon or synthesizer.lexicon, Lexicon, "what get_lexicon gives")
    speaker = check_option("speaker", speaker, str | None)
    text = PhonemizeJob(sentences, synthesizer.inventory, lexicon.file, speaker=speaker).add_alias(f"{name}/phonemes")
    dataset = {
        "class": "MetaDataset",
        "datasets": {"text": hdf_dataset(text.out_hdf)},
        "data_map": _TEXT,
        "seq_order_control_dataset": "text",
    }
    resources = synthesizer.training.resources.job_arguments
    forward = ReturnnForwardJob(dataset, synthesizer.checkpoint, synthesizer.synthesis_config, **resources)
    features = forward.add_alias(f"{name}/features").out_default_hdf
    return GriffinLimJob(features, text.out_script, synthesizer.frontend).add_alias(f"{name}/audio")


def _keys(
    make_net: Callable[..., nn.Net], model: MakeSynthesizer, inputs: SynthesizerDataJob, frontend: LogMel
) -> dict[str, Any]:
    """The config keys of a net with two late dims: only `inputs` will tell how many phonemes and speakers there are."""
    build = partial(_with_speakers, partial(_config, make_net, model, frontend.dim), inputs.out_num_speakers)
    return with_late_dim(build, inputs.out_num_phonemes, name="phonemes")


def _with_speakers(build: Callable[..., Mapping[str, Any]], count: tk.Variable, phonemes: nn.Dim) -> Mapping[str, Any]:
    return with_late_dim(partial(build, phonemes), count, name="speakers")


def _config(
    make_net: Callable[..., nn.Net], model: MakeSynthesizer, features: int, phonemes: nn.Dim, speakers: nn.Dim
) -> Mapping[str, Any]:
    return make_net(model, phonemes, speakers, nn.FeatureDim("features", features)).config
