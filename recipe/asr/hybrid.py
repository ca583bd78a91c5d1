"""Hybrid HMM systems: a flat start with the full-sum loss, forced alignment, and frame-wise training."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from recipe.asr.arguments import request_output, require, require_name, require_splits
from recipe.asr.corpus import Corpus
from recipe.asr.data import Data, extract_features, hdf_dataset, labelled_dataset, manifests_of
from recipe.asr.models import check_model
from recipe.asr.resources import Resources
from recipe.asr.systems import System, recognizer_keys, with_batch_size
from recipe.asr.tokenizers import Labels
from recipe.asr.training import Training, run_training
from recipe.asr.words import Lexicon
from recipe.base.errors import ConfigError
from recipe.base.options import Fraction, NonNegative, Positive, check_option
from recipe.models.encoders import NetDict
from recipe.models.hybrid import (
    AUTOMATA,
    FeedForwardHybrid,
    MakeAcousticModel,
    automaton_dims,
    framewise_net,
    full_sum_net,
)
from recipe.returnn import nn
from recipe.speech.frontends import Frontend
from recipe.speech.frontends.log_mel import LogMel
from recipe.speech.hmm.topology import States, Transitions
from recipe.tasks.alignment import AlignmentJob, AlignmentToTextGridsJob, AutomataJob, HmmTopologyJob, WordTimesToCTMJob
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.forward import ReturnnForwardJob
from recipe.tasks.priors import ComputePriorsJob, CountPriorsJob
from recipe.workflow import tk

_TRANSITIONS = Transitions()
_FLAT_START_UTTERANCES = 15_000  # A flat start sees at least so many by default.
_ALIGNMENT_BATCH_SIZE = 20_000


@dataclass(frozen=True, kw_only=True)
class HybridSystem(System):
    """A network that gives the log posteriors of HMM states in each frame of its front end. Its `model` is a net dict.

    Attributes:
        lexicon: The words' phonemes.
        topology: The file with the states and their transitions.
        priors: The file with the states' log priors.
        states: The names of the states, and their number.
        units: Likewise for silence and the phonemes.
    """

    lexicon: Lexicon
    topology: tk.Path
    priors: tk.Path
    states: Labels
    units: Labels


@dataclass(frozen=True, kw_only=True)
class Alignment:
    """What `align` gives. Each mapping has the splits that were aligned, without the utterances in `unaligned`.

    Attributes:
        system: What aligned the speech.
        manifests: The utterances.
        features: An HDF file with their features.
        states: An HDF file with the state of each frame.
        phonemes: An HDF file with the phonemes and silences as `data`, which are labels of `system.units`. Its key
            `durations` has their numbers of frames, and `words` their words' positions in the transcript, or -1.
        word_times: The words with their times, as JSON Lines.
        ctm: The same as a CTM file.
        textgrids: A folder with a Praat TextGrid for each utterance.
        unaligned: A list of the utterances that are too short, or have a word that the lexicon lacks.
    """

    system: HybridSystem
    manifests: Mapping[str, tk.Path]
    features: Mapping[str, tk.Path]
    states: Mapping[str, tk.Path]
    phonemes: Mapping[str, tk.Path]
    word_times: Mapping[str, tk.Path]
    ctm: Mapping[str, tk.Path]
    textgrids: Mapping[str, tk.Path]
    unaligned: Mapping[str, tk.Path]


def train_aligner(
    name: str,
    data: Data,
    lexicon: Lexicon,
    *,
    model: MakeAcousticModel = FeedForwardHybrid,
    training: Training | None = None,
    states: int = 3,
    transitions: Transitions = _TRANSITIONS,
    am_scale: float = 0.5,
    prior_scale: float = 0.4,
) -> HybridSystem:
    """A flat start: trains a hybrid system from transcripts alone, on the sum over all alignments.

    Args:
        name: The folder below `alias/` and `output/`.
        data: What `prepare` gave.
        lexicon: Such as `lexicon_for(corpus)`.
        model: An `AcousticModel` class, with any options in a `functools.partial`.
        training: The hyperparameters. By default they suit the default model and the size of the corpus.
        states: The number of HMM states of each phoneme.
        transitions: The scores of their transitions.
        am_scale: The factor of the log posteriors in the loss `full_sum`.
        prior_scale: That of the log priors, which are subtracted.

    Example:
        aligner = asr.train_aligner("aligner", data, asr.lexicon_for(corpus))
    """
    _require_stored(data)
    require("lexicon", lexicon, Lexicon, "what lexicon_for or get_lexicon gives")
    require("transitions", transitions, Transitions, "a Transitions(...)")
    if isinstance(model, Mapping):
        raise ConfigError("train_aligner takes a module. Give a net dict with the loss 'full_sum' to train_network.")
    check_model(model, ("features", "labels"))
    if training is None:
        utterances = max(data.corpus.num_train, 1) * len(data.speeds)
        epochs = min(math.ceil(_FLAT_START_UTTERANCES / utterances), 30)
        training = Training(epochs=epochs, weight_decay=0.01, resources=Resources(cpus=1))
    job = HmmTopologyJob(lexicon.file, states=check_option("states", states, States), transitions=asdict(transitions))
    labels, manifests = _labels(job.out_labels, job.out_num_labels), manifests_of(data.corpus, data.speeds)
    keys = _module_keys(
        full_sum_net,
        model,
        data,
        labels,
        am_scale=check_option("am_scale", am_scale, Positive),
        prior_scale=check_option("prior_scale", prior_scale, NonNegative),
    )
    for split, ordering in (("train", "laplace:.100"), ("dev", "sorted")):
        automata = AutomataJob(manifests[split], lexicon.file, job.out_topology).out_hdf
        keys[split] = labelled_dataset(data.features[split], automata, ordering, AUTOMATA)
    trained = run_training(name, keys, with_batch_size(training, data))
    # One speed's worth of the training set is enough for a mean.
    sample = hdf_dataset(data.features["train"]) | {"seq_ordering": "laplace:.100", "partition_epoch": len(data.speeds)}
    config = _with_layer(trained.config, "posteriors", {"class": "activation", "activation": "exp"})
    priors = ComputePriorsJob(sample, trained.checkpoint, config, **training.resources.job_arguments)
    return HybridSystem(
        model=keys["network"],
        data=data,
        lexicon=lexicon,
        topology=job.out_topology,
        priors=priors.add_alias(f"{name}/priors").out_priors,
        states=labels,
        units=_labels(job.out_units, job.out_num_units),
        **vars(trained),
    )


def align(
    system: HybridSystem,
    data: Data | Corpus,
    *,
    splits: Sequence[str] = ("train", "dev"),
    name: str | None = None,
    lexicon: Lexicon | None = None,
    prior_scale: float = 0.7,
    textgrids: bool = False,
    resources: Resources | None = None,
) -> Alignment:
    """Forced alignment of speech with its transcripts. Asks for `output/NAME/SPLIT.ctm` and `SPLIT.unaligned.txt`.

    Args:
        system: What `train_aligner` or `train_hybrid` gave.
        data: What `prepare` gave, whose training set is aligned at all of its speeds, or any corpus.
        splits: The sets to align.
        name: The folder below `alias/` and `output/`, by default the system's. Each alignment needs its own.
        lexicon: One with other words than the system's, in the same phonemes.
        prior_scale: The power of the priors by which the posteriors are divided. Less gives more silence.
        textgrids: Whether to ask for `output/NAME/SPLIT.textgrids` too, which has a file for each utterance.
        resources: What each job that runs the network asks for.

    Example:
        alignment = asr.align(aligner, corpus, splits=["test"], textgrids=True)
    """
    require("system", system, HybridSystem, "what train_aligner or train_hybrid gives")
    require_splits(splits)
    require_name(name := system.name if name is None else name)
    require("lexicon", lexicon := lexicon or system.lexicon, Lexicon, "what lexicon_for or get_lexicon gives")
    require("resources", resources := resources or Resources(), Resources, "a Resources(...)")
    prior_scale = check_option("prior_scale", prior_scale, NonNegative)
    if not isinstance(data, Data):
        require("data", data, Corpus, "what prepare or get_corpus gives")
    every = manifests_of(data.corpus, data.speeds) if isinstance(data, Data) else manifests_of(data)
    manifests = {split: every[split] for split in splits}
    features = {split: extract_features(manifest, system.frontend) for split, manifest in manifests.items()}
    config, framing = _best_path_config(system.config), _framing(system.frontend)
    jobs, ctm, grids = {}, {}, {}
    for split, manifest in manifests.items():
        automata = AutomataJob(manifest, lexicon.file, system.topology, priors=system.priors, prior_scale=prior_scale)
        dataset = labelled_dataset(features[split], automata.out_hdf, "default", AUTOMATA)
        paths = ReturnnForwardJob(dataset, system.checkpoint, config, **resources.job_arguments)
        job = AlignmentJob(paths.out_default_hdf, manifest, lexicon.file, system.topology, framing=framing)
        jobs[split] = job.add_alias(f"{name}/alignment-{split}")
        ctm[split] = WordTimesToCTMJob(job.out_word_times, manifest).out_ctm_file
        grids[split] = AlignmentToTextGridsJob(
            job.out_phonemes, job.out_word_times, manifest, system.topology, framing=framing
        ).out_textgrids
        request_output(name, f"{split}.ctm", ctm[split])
        request_output(name, f"{split}.unaligned.txt", job.out_unaligned)
        if check_option("textgrids", textgrids, bool):
            request_output(name, f"{split}.textgrids", grids[split])
    return Alignment(
        system=system,
        manifests=manifests,
        features=features,
        states={split: job.out_states for split, job in jobs.items()},
        phonemes={split: job.out_phonemes for split, job in jobs.items()},
        word_times={split: job.out_word_times for split, job in jobs.items()},
        ctm=ctm,
        textgrids=grids,
        unaligned={split: job.out_unaligned for split, job in jobs.items()},
    )


def train_hybrid(
    name: str,
    model: MakeAcousticModel | NetDict,
    data: Data,
    alignment: Alignment,
    training: Training,
    *,
    label_smoothing: float = 0.0,
) -> HybridSystem:
    """Trains a hybrid system frame by frame on an alignment, whose states' shares become its priors.

    Args:
        name: The folder below `alias/` and `output/`.
        model: An `AcousticModel` class, with any options in a `functools.partial`. Or a net dict that reads `data`,
            and whose `output` is a softmax with a loss on `classes`.
        data: What `prepare` gave. Its features may differ from the aligner's, but not its frames.
        alignment: What `align` gave for the same training and dev sets.
        training: The hyperparameters.
        label_smoothing: That of a module's cross-entropy.

    Example:
        model = partial(asr.BlstmHybrid, num_layers=2, dim=128)
        system = asr.train_hybrid("blstm", model, data, asr.align(aligner, data), asr.Training(epochs=10))
    """
    _require_stored(data)
    require("alignment", alignment, Alignment, "what align gives")
    check_model(model, ("features", "labels"))
    aligner, manifests = alignment.system, manifests_of(data.corpus, data.speeds)
    if any(alignment.manifests.get(split) != manifests[split] for split in ("train", "dev")):
        raise ConfigError("the alignment must have the training and the dev set of this data: use align(system, data)")
    if (own := _framing(data.frontend)) and (other := _framing(aligner.frontend)) and own != other:
        raise ConfigError(f"{data.frontend} has other frames than the aligner's {aligner.frontend}")
    label_smoothing = check_option("label_smoothing", label_smoothing, Fraction)
    if not isinstance(model, Mapping):
        keys = _module_keys(framewise_net, model, data, aligner.states, label_smoothing=label_smoothing)
    elif label_smoothing:
        raise ConfigError("label_smoothing is for a module. A net dict has it in its loss_opts.")
    else:
        logarithm = {"class": "activation", "from": "output", "activation": "safe_log"}
        keys = {
            "network": {**model, "log_posteriors": logarithm},
            "extern_data": _inputs(data, aligner.states),
            "forward_output_layer": "log_posteriors",
        }
    for split, ordering in (("train", "laplace:.100"), ("dev", "sorted")):
        dataset = labelled_dataset(data.features[split], alignment.states[split], ordering)
        keys[split] = dataset | {"seq_order_control_dataset": "labels"}  # It lacks the unaligned utterances.
    trained = run_training(name, keys, with_batch_size(training, data))
    priors = CountPriorsJob(alignment.states["train"], aligner.topology).add_alias(f"{name}/priors").out_priors
    return replace(aligner, model=keys["network"], data=data, priors=priors, is_picked=False, **vars(trained))


def _labels(file: tk.Path, size: tk.Variable) -> Labels:
    return Labels({"vocab_file": file, "unknown_label": None}, size)


def _inputs(data: Data, states: Labels) -> dict[str, Any]:
    return {"data": data.extern_data["data"], "classes": {"dim": states.size, "sparse": True, "vocab": states.vocab}}


def _module_keys(
    make_net: Callable[..., nn.Net], model: Any, data: Data, states: Labels, **options: float
) -> dict[str, Any]:
    return dict(recognizer_keys(make_net, model, _inputs(data, states), **options))


def _with_layer(config: ReturnnConfig, name: str, options: Mapping[str, object]) -> ReturnnConfig:
    """The config with a further layer, which reads the log posteriors and takes their place as the output."""
    layer = {**options, "from": config.get("forward_output_layer", "output")}
    return config.updated({"network": {**config.get("network"), name: layer}, "forward_output_layer": name})


def _best_path_config(config: ReturnnConfig) -> ReturnnConfig:
    config = _with_layer(config, "best_path", {"class": "best_path", "automaton": f"data:{AUTOMATA}"})
    inputs = {**config.get("extern_data"), AUTOMATA: {"dim_tags": automaton_dims()}}
    return config.updated(
        {"extern_data": inputs, "forward_output_layer": "best_path/arcs", "forward_batch_size": _ALIGNMENT_BATCH_SIZE}
    )


def _framing(frontend: Frontend) -> dict[str, float]:
    """The step and the window in seconds. Other front ends don't tell theirs."""
    return {"step": frontend.step_ms / 1000, "window": frontend.window_ms / 1000} if type(frontend) is LogMel else {}


def _require_stored(data: Data) -> None:
    require("data", data, Data, "what prepare gives")
    if not data.features:
        raise ConfigError("a hybrid HMM needs stored features, so prepare its data without on_the_fly and augmentation")
