"""The decoders that search a CTC or hybrid model's stored output, outside the engine."""

from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache
from typing import Any

from recipe.asr.arguments import check_fields, request_output, require
from recipe.asr.decoders import Scales, Search, SearchRequest, ctc_config, not_hybrid
from recipe.asr.hybrid import HybridSystem
from recipe.asr.systems import Searchable
from recipe.asr.words import Lexicon, Ngram, spell
from recipe.base.errors import ConfigError
from recipe.base.options import Positive, parse_options
from recipe.returnn.run.config.options import gives_ctc_logits
from recipe.speech.decoding import options
from recipe.speech.decoding.hotwords import Hotwords, checked_hotwords
from recipe.speech.fusion.network import NgramScales
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.decoding import FrameSearchJob, PickFrameScalesJob
from recipe.tasks.forward import ReturnnForwardJob
from recipe.workflow import DelayedBase, tk

_CTC_SCALES = {"lm_scale": 1.0, "word_bonus": 0.0}
_HMM_SCALES = {"lm_scale": 4.0, "word_bonus": 0.0, "prior_scale": 0.7, "transition_scale": 1.0}


@dataclass(frozen=True)
class LexiconSearch:
    """Finds the best sequence of a lexicon's words in the output of a CTC or a hybrid model, by a WFST search.

    The network's output is computed once, and shared among all searches and scales.

    Args:
        lm: What `train_ngram` or `get_ngram` gave. Without one, all sequences of words are equally likely.
        lexicon: The words, in the system's phonemes or labels. By default it is a hybrid system's own, and for CTC the
            words of `lm`, or else of the training text, as the system's tokenizer spells them.
        scales: Values for `lm_scale` and `word_bonus`, and with a hybrid system for `prior_scale` and
            `transition_scale`. Of lists, the combination with the lowest WER on the dev set is taken, and
            `output/NAME/scales.json` has them all.
        hotwords: Words and phrases to prefer: a list, or a dict with the boost of each. The lexicon may lack them.
        n_best: Above 1, the files of hypotheses have a list of up to so many (score, text) for each utterance.
        beam: How far a path's score may fall behind the best. It is multiplied by `lm_scale` if that is above 1.
        max_active: The most paths that are kept at a frame in the search for the best one. It doesn't limit a lattice.

    Example:
        asr.LexiconSearch(asr.train_ngram("trigram", corpus), scales={"lm_scale": [0.5, 1.0, 2.0]})
    """

    lm: Ngram | None = None
    _: KW_ONLY
    lexicon: Lexicon | None = None
    scales: Scales = field(default_factory=dict)
    hotwords: Hotwords = ()
    n_best: int = 1
    beam: float = 16.0
    max_active: int = 7000

    def __post_init__(self) -> None:
        if self.lm is not None:
            require("lm", self.lm, Ngram, "what train_ngram or get_ngram gives")
        if self.lexicon is not None:
            require("lexicon", self.lexicon, Lexicon, "what get_lexicon, lexicon_for or spell gives")
        check_fields(self, beam=Positive, max_active=options.MaxActive, n_best=options.NBest)
        _check_shared_fields(self, options.Scales)

    def search(self, request: SearchRequest) -> Search:
        decoder = self._decoder(request.system)
        search = _search_frames(request, decoder, self.scales, self.n_best)
        return replace(search, lexicon=Lexicon(decoder["lexicon_file"]))

    def _decoder(self, system: Searchable) -> dict[str, Any]:
        """The options for the jobs and the export, with the default scales."""
        if isinstance(system, HybridSystem):
            lexicon, defaults = self.lexicon or system.lexicon, _HMM_SCALES
            model = {"vocabulary": system.states.vocab, "topology_file": system.topology, "priors_file": system.priors}
        else:
            lexicon, defaults = self.lexicon or spell(system.data, self.lm), _CTC_SCALES
            model = {"vocabulary": system.data.labels.vocab}
        if others := sorted(self.scales.keys() - defaults.keys()):
            raise ConfigError(f"{others[0]} is a scale of hybrid systems, but {system.name!r} is searched by CTC")
        return {
            "kind": "lexicon",
            **model,
            "lexicon_file": lexicon.file,
            **({} if self.lm is None else {"ngram_file": self.lm.arpa}),
            "beam": self.beam,
            "max_active": self.max_active,
            "hotwords": self.hotwords,
            "scales": defaults,
        }


@dataclass(frozen=True)
class CtcSearch:
    """Decodes a CTC model's output greedily, or by prefix beam search with an n-gram. It can find any word.

    Unlike `BeamSearch`, it computes the network's output once and shares it among all searches and scales, which
    matters for a large model.

    Args:
        beam_size: The number of hypotheses that are kept. Without one, the likeliest label of each frame is taken.
        ngram: What `train_ngram` or `get_ngram` gave.
        hotwords: Words and phrases to prefer: a list, or a dict with the boost of each.
        scales: With `ngram`, values for `ngram_scale` and `word_bonus`. Lists are tried as for `LexiconSearch`.

    Example:
        asr.CtcSearch(16, ngram=asr.train_ngram("trigram", corpus), scales={"ngram_scale": [0.5, 1.0]})
    """

    beam_size: int | None = None
    _: KW_ONLY
    ngram: Ngram | None = None
    hotwords: Hotwords = ()
    scales: Scales = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_fields(self, beam_size=options.NBest | None)
        _check_shared_fields(self, NgramScales)
        if self.ngram is not None:
            require("ngram", self.ngram, Ngram, "what train_ngram or get_ngram gives")
        elif self.scales:
            raise ConfigError("scales have no effect without an ngram")
        if self.beam_size is None and (self.ngram or self.hotwords):
            raise ConfigError("an n-gram or hotwords need a beam, as in CtcSearch(16, ngram=...)")

    def search(self, request: SearchRequest) -> Search:
        decoder = {
            "kind": "prefix",
            "vocabulary": not_hybrid(request.system).labels.vocab,
            "beam_size": self.beam_size,
            **({} if self.ngram is None else {"ngram_file": self.ngram.arpa}),
            "hotwords": self.hotwords,
            "scales": {},
        }
        return _search_frames(request, decoder, self.scales)


def _check_shared_fields(decoder: LexiconSearch | CtcSearch, known_scales: type) -> None:
    check_fields(decoder, scales=dict[str, float | list[float] | DelayedBase])
    object.__setattr__(decoder, "hotwords", checked_hotwords(decoder.hotwords))
    for name, values in decoder.scales.items():
        for value in values if isinstance(values, Collection) else [values]:
            parse_options(known_scales, {name: 1.0 if isinstance(value, DelayedBase) else value}, "scales")


def _search_frames(request: SearchRequest, decoder: dict[str, Any], scales: Scales, n_best: int = 1) -> Search:
    """Makes the jobs that store the network's output, pick those `scales` that are lists, and search."""
    system, name, resources = request.system, request.name, request.resources
    config = _log_probs_config(system)
    requirements: dict[str, Any] = {"mem_rqmt": resources.memory, "time_rqmt": resources.hours}

    @cache
    def log_probs(split: str) -> tk.Path:
        job = ReturnnForwardJob(request.dataset(split), system.checkpoint, config, **resources.job_arguments)
        return job.add_alias(f"{name}/forward-{split}").out_default_hdf

    candidates = {key: values for key, values in scales.items() if isinstance(values, Collection)}
    decoder = decoder | {"scales": decoder["scales"] | {key: scales[key] for key in scales if key not in candidates}}
    if candidates:
        picked = PickFrameScalesJob(log_probs("dev"), request.corpus.dev, decoder, candidates, **requirements)
        request_output(name, "scales.json", picked.add_alias(f"{name}/scales").out_table)
        decoder = decoder | {"scales": decoder["scales"] | picked.out_scales}
    hypotheses = {}
    for split in request.splits:
        job = FrameSearchJob(log_probs(split), decoder, n_best=n_best, num_shards=request.num_shards, **requirements)
        hypotheses[split] = job.add_alias(f"{name}/search-{split}").out_search_file
    exported = config.updated({"search_output_layer": config.get("forward_output_layer", "output")})
    return Search(hypotheses, exported, decoder=decoder)


def _log_probs_config(system: Searchable) -> ReturnnConfig:
    """The config whose forward task gives the log-probabilities of each frame."""
    if isinstance(system, HybridSystem):
        return system.config
    if not isinstance(system.model, Mapping):
        return ctc_config(system)
    network = system.config.get("network")
    layers = [name for name, layer in network.items() if isinstance(layer, Mapping) and layer.get("loss") == "ctc"]
    if "output" not in layers and len(layers) != 1:
        raise ConfigError(
            f"this search needs the loss 'ctc' on the layer 'output' or on one other, but {system.name!r} has it on "
            f"{layers or 'none'}"
        )
    source = "output" if "output" in layers else layers[0]
    function = "log_softmax" if gives_ctc_logits(network[source]) else "safe_log"
    logarithm = {"class": "activation", "from": source, "activation": function}
    return system.config.updated(
        {"network": {**network, "ctc_log_probs": logarithm}, "forward_output_layer": "ctc_log_probs"}
    )
