"""`AudioDataset`: the options of the dataset that computes features on the fly. Job ids name it by this module."""

from dataclasses import dataclass
from typing import Annotated, Any

from recipe.base.errors import ConfigError
from recipe.base.options import Rule
from recipe.returnn.data.common_options import DatasetOptions
from recipe.returnn.data.dataset import Dataset
from recipe.returnn.data.vocabulary import check_vocabulary
from recipe.speech.audio.augmentation_options import Augmentation
from recipe.speech.frontends import Frontend


@dataclass(frozen=True, kw_only=True)
class AudioDataset(DatasetOptions):
    """Reads a manifest's audio, and applies a front end in a worker process for each core. It stores nothing.

    Args:
        manifest: The utterances. Their features are the data key `data`.
        frontend: Such as `LogMel(40)`. Audio of any sample rate is resampled to its rate.
        vocab: The options of a vocabulary, by which the transcripts become the data key `classes`.
        augmentation: The arguments of an `Augmentation`.

    Example:
        train = {"class": AudioDataset, "manifest": corpus.train, "frontend": LogMel(40), "vocab": labels.vocab}
    """

    manifest: str
    frontend: Annotated[Any, Rule("a front end", lambda value: isinstance(value, Frontend))]
    vocab: dict[str, Any] | None = None
    augmentation: Augmentation | None = None

    def __post_init__(self) -> None:
        if self.vocab is not None:
            check_vocabulary(self.vocab, "vocab")
        if self.chunking or self.context_window:
            raise ConfigError("chunking and context_window need exact lengths, which only stored features have")

    def _open(self) -> Dataset:
        from recipe.speech.frontends.on_the_fly import OnTheFly

        return OnTheFly(self.manifest, self.frontend, self.vocab, self.augmentation)
