"""What only users of RETURNN need: old configs, RASR's files, OggZip archives and TensorFlow checkpoints.

Importing this package adds its datasets, its checkpoint format and a rewrite of configs to the engine, which never
imports it.
"""

from recipe.compat.audio.librispeech import LibriSpeechOptions
from recipe.compat.audio.oggzip import OggZipOptions
from recipe.compat.rasr.datasets import BlissLmOptions, ExternSprintOptions, SprintCacheOptions
from recipe.compat.rasr.fast_bw import SprintAutomataOptions, with_sprint_automata
from recipe.compat.tf_checkpoints import TensorFlowFormat
from recipe.compat.toy_tasks import Task12AXOptions
from recipe.returnn.checkpoints.foreign import FOREIGN_FORMATS
from recipe.returnn.data.options import DATASET_CLASSES
from recipe.returnn.run.config.check import REWRITES

DATASET_CLASSES.update(
    OggZipDataset=OggZipOptions,
    LibriSpeechCorpus=LibriSpeechOptions,
    SprintCacheDataset=SprintCacheOptions,
    ExternSprintDataset=ExternSprintOptions,
    SprintAutomataDataset=SprintAutomataOptions,
    LmDataset=BlissLmOptions,
    Task12AXDataset=Task12AXOptions,
)
FOREIGN_FORMATS.append(TensorFlowFormat())
REWRITES.append(with_sprint_automata)
