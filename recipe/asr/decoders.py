"""Decoders: the ways from a trained system and speech to text."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from recipe.asr.arguments import check_fields, refuse_settings, request_output, require, require_keys_of_task
from recipe.asr.corpus import Corpus
from recipe.asr.hybrid import HybridSystem
from recipe.asr.models import has_choice
from recipe.asr.resources import Resources
from recipe.asr.systems import Searchable, TrainedLm, recognizer_keys, require_unchanged_model
from recipe.asr.words import Lexicon, Ngram
from recipe.base.errors import ConfigError
from recipe.base.options import Count
from recipe.models.encoders import NetDict
from recipe.models.networks import LM_NAME, MakeLanguageModel, MakeRecognizer, ctc_net, search_net
from recipe.returnn.identity.frozen import Frozen
from recipe.speech.decoding.hotwords import Hotwords, checked_hotwords
from recipe.speech.frontends.pretrained import Waveform
from recipe.speech.fusion.network import with_scorer, without_scorer
from recipe.speech.fusion.scorer import load_scorer
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.decoding import DecodeJob
from recipe.tasks.forward import ReturnnForwardJob
from recipe.tasks.scales import PickScalesJob, with_scales
from recipe.tasks.search import ReturnnSearchJobV2
from recipe.workflow import DelayedBase, tk

if TYPE_CHECKING:
    import numpy as np

    from recipe.returnn.data.vocabulary import Vocabulary

Scales = Mapping[str, float | Sequence[float]]


@dataclass(frozen=True, kw_only=True)
class SearchRequest:
    """What `recognize` asks of a decoder.

    Attributes:
        name: The folder below `alias/` and `output/`.
        system: The trained model.
        corpus: The speech. A decoder may tune itself on the dev set.
        splits: The sets to decode.
        resources: What a job that runs the network should ask for.
        num_shards: Into how many parallel tasks to cut a set.
    """

    name: str
    system: Searchable
    corpus: Corpus
    splits: Sequence[str]
    resources: Resources
    num_shards: int

    def dataset(self, split: str) -> Mapping[str, object]:
        """The options of a dataset that has a split's features, from the system's own front end."""
        return self.system.data.dataset(getattr(self.corpus, split))


@dataclass(frozen=True)
class Search:
    """What a decoder gives.

    Attributes:
        hypotheses: For each split, a file with a Python dict from utterance id to text.
        config: The config of what the engine does in the search, if anything. Only then is the model exported.
        lexicon: The words that the decoder can find, if they are limited. The report then shows how many it lacks.
        decoder: What is done outside the engine with the output of that config, for the exported model: its `kind`
            and its options. Files have keys that end in `_file`.
    """

    hypotheses: Mapping[str, tk.Path]
    config: ReturnnConfig | None = None
    lexicon: Lexicon | None = None
    decoder: Mapping[str, object] | None = None


@runtime_checkable
class Decoder(Protocol):
    """A way to decode. Any object with this method is a decoder; for one in plain Python, subclass `CtcDecoder`."""

    def search(self, request: SearchRequest) -> Search:
        """Makes the jobs that decode the requested splits."""


@dataclass(frozen=True)
class BeamSearch:
    """The model's own beam search, which runs in the engine, with shallow fusion of any language models.

    Args:
        beam_size: The number of hypotheses that are kept.
        lm: What `train_lm` gave, for the same labels.
        ngram: What `train_ngram` or `get_ngram` gave. Words that it lacks can still be found.
        hotwords: Words and phrases to prefer: a list, or a dict with the boost of each.
        scales: Values for `ctc_scale`, with `lm` for `lm_scale` and `label_bonus`, and with `ngram` for `ngram_scale`
            and `word_bonus`. Of lists, the combination with the lowest WER on the dev set is taken, and
            `output/NAME/scales.json` has them all.
        settings: Further config keys of the search, such as `batch_size`.

    Example:
        asr.BeamSearch(12, lm=lm, scales={"lm_scale": [0.2, 0.4, 0.6]})
        asr.BeamSearch(12, ngram=trigram, hotwords=["BOULDER"], scales={"ngram_scale": [0.2, 0.5], "word_bonus": 1})
    """

    beam_size: int = 8
    _: KW_ONLY
    lm: TrainedLm | None = None
    ngram: Ngram | None = None
    hotwords: Hotwords = ()
    scales: Scales = field(default_factory=dict)
    settings: Mapping[str, object] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_fields(self, beam_size=Count)
        if isinstance(self.lm, Ngram):
            raise ConfigError("lm is for what train_lm gives. Pass an n-gram as ngram=..., with the scale ngram_scale.")
        _check_shared_fields(self)

    def search(self, request: SearchRequest) -> Search:
        system, lm = not_hybrid(request.system), None
        if self.lm is not None:
            _require_same_labels(self.lm, system)
            require_unchanged_model(self.lm)
            lm = _module(self.lm.model, "BeamSearch"), self.lm.checkpoint
        model = _module(system.model, "BeamSearch")
        settings = {**_batching(system), **self.settings}
        config = beam_search_config(model, system.data.extern_data, self.beam_size, lm, settings)
        return _search_in_engine(request, config, self)


@dataclass(frozen=True)
class NetDictSearch:
    """The search of a system that is a net dict: by its `choice` layers, or by CTC if its `output` has that loss.

    Args:
        network: The net dict to search with. By default it is the one that was trained.
        lms: Language models that the net dict includes, by the prefix of their parameters' names.
        ngram: As for `BeamSearch`. It needs a net dict with one `choice`, and adds the same two scales.
        hotwords: Likewise.
        scales: Values for `constant` layers at the top of the net dict, picked as for `BeamSearch`.
        settings: Further config keys of the search, such as CTC's `beam_size`.
    """

    network: NetDict | None = None
    _: KW_ONLY
    lms: Mapping[str, TrainedLm] = field(default_factory=dict)
    ngram: Ngram | None = None
    hotwords: Hotwords = ()
    scales: Scales = field(default_factory=dict)
    settings: Mapping[str, object] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.network is not None:
            require("network", self.network, Mapping, "a net dict")
        require("lms", self.lms, Mapping, "a dict from a prefix to what train_lm gives")
        _check_shared_fields(self)

    def search(self, request: SearchRequest) -> Search:
        system, keys = not_hybrid(request.system), dict[str, object]()
        if not isinstance(system.model, Mapping):
            raise ConfigError(f"NetDictSearch is for a net dict, but {system.model_name} is a module. Use BeamSearch.")
        keys["network"] = network = system.config.get("network") if self.network is None else self.network
        if has_choice(network):
            refuse_settings(self.settings, ["beam_size"], "is for CTC. The net dict's choice layer has its own.")
        for lm in self.lms.values():
            _require_same_labels(lm, system)
        if self.lms:
            keys["preload_from_files"] = {
                key: {"filename": lm.checkpoint, "prefix": key} for key, lm in self.lms.items()
            }
        refuse_settings(self.settings, [*keys, "extern_data"], "comes from the model")
        return _search_in_engine(request, system.config.updated({**self.settings, **keys}), self)


class CtcDecoder(ABC):
    """The base class for a decoder in plain Python, which reads the output of a model's CTC layer.

    That output is computed once, and shared among all such decoders. The subclass's code and its attributes are a part
    of the job ids. A system is not exported with it, since an exported model holds no code.

    Example:
        class Greedy(asr.CtcDecoder):
            def decode(self, log_probs, vocabulary):
                path = (label for label, _ in itertools.groupby(log_probs.argmax(axis=1).tolist()))
                return vocabulary.decode(label for label in path if label != vocabulary.size)
    """

    @abstractmethod
    def decode(self, log_probs: np.ndarray, vocabulary: Vocabulary) -> str:
        """The text of one utterance.

        Args:
            log_probs: [frames, labels + 1], with the blank last.
            vocabulary: Its `labels` are the labels' names, and `decode(indices)` joins labels to text.
        """

    def search(self, request: SearchRequest) -> Search:
        system = not_hybrid(request.system)
        if request.num_shards != 1:
            raise ConfigError("a CtcDecoder takes no num_shards")
        config, hypotheses = ctc_config(system), {}
        for split in request.splits:
            dataset = request.dataset(split)
            forward = ReturnnForwardJob(dataset, system.checkpoint, config, **request.resources.job_arguments)
            forward.add_alias(f"{request.name}/forward-{split}")
            job = DecodeJob(forward.out_default_hdf, system.data.labels.vocab, Frozen(self))
            hypotheses[split] = job.add_alias(f"{request.name}/search-{split}").out_search_file
        return Search(hypotheses)


def ctc_config(system: Searchable) -> ReturnnConfig:
    """The config whose forward task gives the CTC log-probabilities of a module."""
    keys = recognizer_keys(ctc_net, _module(system.model, "a CtcDecoder"), system.data.extern_data)
    return ReturnnConfig({**keys, **_batching(system)})


def _batching(system: Searchable) -> dict[str, int]:
    """The engine's default batch size is for frames of 10 ms, and would give each waveform a batch of its own."""
    return {"batch_size": 20 * system.frontend.sample_rate} if isinstance(system.frontend, Waveform) else {}


def beam_search_config(
    model: MakeRecognizer,
    extern_data: Mapping[str, Any],
    beam_size: int,
    lm: tuple[MakeLanguageModel, tk.Path] | None,
    settings: Mapping[str, object],
) -> ReturnnConfig:
    """The config of a module's own search. `lm` is a language model and its checkpoint."""
    refuse_settings(settings, ["beam_size"], "is an argument of its own")
    keys = recognizer_keys(search_net, model, extern_data, beam_size=beam_size, lm=lm[0] if lm else None)
    if lm is not None:
        keys["preload_from_files"] = {"lm": {"filename": lm[1], "prefix": f"{LM_NAME}."}}
    refuse_settings(settings, keys, "comes from the model")
    return ReturnnConfig({**settings, **keys})


def with_best_scales(
    name: str,
    config: ReturnnConfig,
    scales: Scales,
    checkpoint: tk.Path,
    dev: tuple[Mapping[str, object], tk.Path],
    **arguments: Any,
) -> ReturnnConfig:
    """The config with these scales. A job, with `arguments`, tries lists on `dev`: a dataset and a manifest."""
    candidates = {key: values for key, values in scales.items() if isinstance(values, Collection)}
    config = with_scales(config, {key: value for key, value in scales.items() if key not in candidates})
    if not candidates:
        return config
    job = PickScalesJob(*dev, checkpoint, config, candidates, **arguments)
    request_output(name, "scales.json", job.add_alias(f"{name}/scales").out_table)
    return with_scales(config, job.out_scales)


def _check_shared_fields(decoder: BeamSearch | NetDictSearch) -> None:
    check_fields(decoder, scales=dict[str, float | list[float] | DelayedBase], settings=dict[str, Any])
    require_keys_of_task(decoder.settings, "search")
    if decoder.ngram is not None:
        require("ngram", decoder.ngram, Ngram, "what train_ngram or get_ngram gives")
    object.__setattr__(decoder, "hotwords", checked_hotwords(decoder.hotwords))


def _search_in_engine(request: SearchRequest, config: ReturnnConfig, decoder: BeamSearch | NetDictSearch) -> Search:
    checkpoint, arguments = request.system.checkpoint, request.resources.job_arguments
    dev = request.dataset("dev"), request.corpus.dev
    words: dict[str, Any] = {"ngram_file": decoder.ngram.arpa} if decoder.ngram else {}
    words |= {"hotwords": decoder.hotwords} if decoder.hotwords else {}
    if words and request.system.labels.vocab.get("class") == "ByteLevelBpe":
        raise ConfigError(
            f"n-grams and hotwords can't be fused with the labels of {request.system.model_name}, which are bytes"
        )
    if words:
        scorer = partial(load_scorer, dict(request.system.data.labels.vocab), **words)
        config = config.updated({"network": with_scorer(config.get("network"), scorer, has_ngram=bool(decoder.ngram))})
    config, hypotheses = with_best_scales(request.name, config, decoder.scales, checkpoint, dev, **arguments), {}
    for split in request.splits:
        job = ReturnnSearchJobV2(request.dataset(split), checkpoint, config, num_shards=request.num_shards, **arguments)
        hypotheses[split] = job.add_alias(f"{request.name}/search-{split}").out_search_file
    if not words:
        return Search(hypotheses, config)
    # An export holds no code, so there the scorer is described beside the net dict.
    plain = config.updated({"network": without_scorer(config.get("network"))})
    return Search(hypotheses, plain, decoder={"kind": "fusion", **words})


def not_hybrid(system: Searchable) -> Searchable:
    if isinstance(system, HybridSystem):
        raise ConfigError(f"{system.name!r} is a hybrid system. Search it with LexiconSearch.")
    return system


def _module(model: Any, decoder: str) -> Any:
    if isinstance(model, Mapping):
        raise ConfigError(f"{decoder} is for models that are nn modules. Search a net dict with NetDictSearch.")
    return model


def _require_same_labels(lm: TrainedLm, system: Searchable) -> None:
    require("lm", lm, TrainedLm, "what train_lm gives")
    if lm.data.labels.vocab != system.data.labels.vocab:
        raise ConfigError(f"the language model {lm.name!r} has other labels than the system {system.name!r}")
