"""What only users of RETURNN need: old configs, RASR's files, OggZip archives and TensorFlow checkpoints.

Importing this package adds its datasets and its checkpoint format to the engine, which never imports it.
"""

from recipe.compat.audio.librispeech import LibriSpeechOptions
from recipe.compat.audio.oggzip import OggZipOptions
from recipe.compat.rasr.datasets import BlissLmOptions, ExternSprintOptions, SprintCacheOptions
from recipe.compat.tf_checkpoints import TensorFlowFormat
from recipe.compat.toy_tasks import Task12AXOptions
from recipe.returnn.checkpoints.foreign import FOREIGN_FORMATS
from recipe.returnn.data.options import DATASET_CLASSES

DATASET_CLASSES.update(
    OggZipDataset=OggZipOptions,
    LibriSpeechCorpus=LibriSpeechOptions,
    SprintCacheDataset=SprintCacheOptions,
    ExternSprintDataset=ExternSprintOptions,
    LmDataset=BlissLmOptions,
    Task12AXDataset=Task12AXOptions,
)
FOREIGN_FORMATS.append(TensorFlowFormat())
