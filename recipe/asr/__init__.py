"""What an experiment imports. Each step makes jobs, and gives a frozen record with all that later steps need.

Example:
    from recipe import asr

    def py():
        data = asr.prepare(asr.get_corpus("an4"), frontend=asr.LogMel(40), tokenizer=asr.Bpe(500))
        system = asr.train("mine", partial(asr.ConvCtc, num_layers=5, dim=192), data, asr.Training(epochs=12))
        asr.report("mine", [asr.recognize(system, data, asr.BeamSearch(8))])
"""

from recipe.asr.corpus import Corpus, get_corpus
from recipe.asr.data import Data, Datasets, parallel_text, prepare
from recipe.asr.decoders import BeamSearch, CtcDecoder, Decoder, NetDictSearch, Scales, Search, SearchRequest
from recipe.asr.hybrid import Alignment, HybridSystem, align, train_aligner, train_hybrid
from recipe.asr.lexicon_search import LexiconSearch
from recipe.asr.models import Lm, Model
from recipe.asr.presets import Preset, preset_for
from recipe.asr.recognition import Recognition, recognize, report
from recipe.asr.resources import Resources
from recipe.asr.synthesis import TrainedSynthesizer, speak, synthesize, train_synthesizer
from recipe.asr.systems import System, TrainedLm, continue_training, train, train_lm
from recipe.asr.tokenizers import Bpe, Characters, Labels, Tokenizer, Unigram
from recipe.asr.training import TrainedNetwork, Training, train_network
from recipe.asr.tuning import pick_best_epoch, sweep
from recipe.asr.words import Lexicon, Ngram, get_lexicon, get_ngram, lexicon_for, spell, train_ngram
from recipe.base.errors import ConfigError
from recipe.models.conformer import ConformerAttention, ConformerCtc, ConformerTransducer
from recipe.models.convolutional import ConvCtc
from recipe.models.hybrid import AcousticModel, BlstmHybrid, FeedForwardHybrid
from recipe.models.language_models import LanguageModel, LstmLm, TransformerLm
from recipe.models.recognizer import CtcRecognizer, LevelNorm, Recognizer
from recipe.models.synthesis import ConvSynthesizer, MakeSynthesizer, Synthesizer
from recipe.speech.frontends import Frontend
from recipe.speech.frontends.log_mel import LogMel
from recipe.speech.hmm.topology import Transitions

__all__ = [
    "AcousticModel",
    "Alignment",
    "BeamSearch",
    "BlstmHybrid",
    "Bpe",
    "Characters",
    "ConfigError",
    "ConformerAttention",
    "ConformerCtc",
    "ConformerTransducer",
    "ConvCtc",
    "ConvSynthesizer",
    "Corpus",
    "CtcDecoder",
    "CtcRecognizer",
    "Data",
    "Datasets",
    "Decoder",
    "FeedForwardHybrid",
    "Frontend",
    "HybridSystem",
    "Labels",
    "LanguageModel",
    "LevelNorm",
    "Lexicon",
    "LexiconSearch",
    "Lm",
    "LogMel",
    "LstmLm",
    "MakeSynthesizer",
    "Model",
    "NetDictSearch",
    "Ngram",
    "Preset",
    "Recognition",
    "Recognizer",
    "Resources",
    "Scales",
    "Search",
    "SearchRequest",
    "Synthesizer",
    "System",
    "Tokenizer",
    "TrainedLm",
    "TrainedNetwork",
    "TrainedSynthesizer",
    "Training",
    "TransformerLm",
    "Transitions",
    "Unigram",
    "align",
    "continue_training",
    "get_corpus",
    "get_lexicon",
    "get_ngram",
    "lexicon_for",
    "parallel_text",
    "pick_best_epoch",
    "prepare",
    "preset_for",
    "recognize",
    "report",
    "speak",
    "spell",
    "sweep",
    "synthesize",
    "train",
    "train_aligner",
    "train_hybrid",
    "train_lm",
    "train_network",
    "train_ngram",
    "train_synthesizer",
]
