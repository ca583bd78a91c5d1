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
from recipe.asr.frame_searches import CtcSearch, LexiconSearch
from recipe.asr.hybrid import Alignment, HybridSystem, align, train_aligner, train_hybrid
from recipe.asr.models import Lm, Model
from recipe.asr.presets import FineTuningPreset, Preset, fine_tuning_preset, preset_for
from recipe.asr.pretrained import Pretrained, fine_tune, get_pretrained
from recipe.asr.recognition import Recognition, export_onnx, recognize, score_output
from recipe.asr.reporting import report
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
from recipe.models.wav2vec2 import Wav2Vec2Attention, Wav2Vec2Transducer
from recipe.returnn.run.config.optimization import ParamGroup
from recipe.speech.audio.augmentation_options import Augmentation
from recipe.speech.frontends import Frontend
from recipe.speech.frontends.dataset import AudioDataset
from recipe.speech.frontends.log_mel import LogMel
from recipe.speech.hmm.topology import Transitions
from recipe.speech.scoring.normalizer import Normalizer

__all__ = [
    "AcousticModel",
    "Alignment",
    "AudioDataset",
    "Augmentation",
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
    "CtcSearch",
    "Data",
    "Datasets",
    "Decoder",
    "FeedForwardHybrid",
    "FineTuningPreset",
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
    "Normalizer",
    "ParamGroup",
    "Preset",
    "Pretrained",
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
    "Wav2Vec2Attention",
    "Wav2Vec2Transducer",
    "align",
    "continue_training",
    "export_onnx",
    "fine_tune",
    "fine_tuning_preset",
    "get_corpus",
    "get_lexicon",
    "get_ngram",
    "get_pretrained",
    "lexicon_for",
    "parallel_text",
    "pick_best_epoch",
    "prepare",
    "preset_for",
    "recognize",
    "report",
    "score_output",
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
