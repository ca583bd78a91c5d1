"""Training speech recognisers and language models."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from recipe.asr.arguments import request_output, require
from recipe.asr.data import Data, hdf_dataset
from recipe.asr.models import Lm, Model, check_model, name_of, predicts_end_label
from recipe.asr.tokenizers import Labels
from recipe.asr.training import TrainedNetwork, Training, run_training
from recipe.base.errors import ConfigError
from recipe.base.options import Count, check_option
from recipe.models.networks import MakeLanguageModel, MakeRecognizer, language_model_net, training_net
from recipe.returnn import nn
from recipe.returnn.identity.late_dims import with_late_dim
from recipe.speech.frontends import Frontend
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.perplexity import PerplexityJob
from recipe.tasks.running import warn
from recipe.workflow import sis_hash_helper, tk

Trained = TypeVar("Trained", bound=TrainedNetwork)
# Config keys that say where a training starts from.
INITIAL_WEIGHTS = ("load", "import_model_train_epoch1", "preload_from_files")


@dataclass(frozen=True, kw_only=True)
class Searchable:
    """A speech recogniser as a decoder sees it, trained here or elsewhere. It carries its front end and its labels.

    Attributes:
        name: Its folder below `alias/` and `output/`.
        model: Its class with the options, or its net dict.
        data: The front end, the tokenizer and the labels, with the corpus that it was trained on, if that was here.
        config: The config of its training, with the network.
        checkpoint: The weights.
    """

    name: str
    model: Model
    data: Data
    config: ReturnnConfig
    checkpoint: tk.Path

    @property
    def frontend(self) -> Frontend:
        return self.data.frontend

    @property
    def labels(self) -> Labels:
        return self.data.labels

    @property
    def model_name(self) -> str:
        """The name of the model's class, or else the system's own name."""
        return name_of(self.model, self.name)


@dataclass(frozen=True, kw_only=True)
class System(Searchable, TrainedNetwork):
    """A trained speech recogniser. It is always searched and exported with the front end and labels of its training.

    Attributes:
        is_picked: Whether `pick_best_epoch` chose its checkpoint.
    """

    is_picked: bool = False


@dataclass(frozen=True, kw_only=True)
class TrainedLm(TrainedNetwork):
    """A trained language model, for shallow fusion in a search.

    Attributes:
        model: What `train_lm` was given.
        data: Whose labels it predicts.
    """

    model: Lm
    data: Data


def train(name: str, model: Model, data: Data, training: Training) -> System:
    """Trains a speech recogniser.

    Args:
        name: The folder below `alias/` and `output/`.
        model: A `Recognizer` class, which is called with the dims of the features and the labels. Give it options
            through `functools.partial`. Or a net dict that reads `data` and predicts `classes`.
        data: What `prepare` gave.
        training: The hyperparameters.

    Example:
        system = asr.train("conv", partial(asr.ConvCtc, num_layers=5, dim=192), data, asr.Training(epochs=12))
    """
    require("data", data, Data, "what prepare gives")
    training = with_batch_size(training, data)
    check_model(model, ("features", "labels"))
    if isinstance(model, Mapping):
        keys = {"network": model, "extern_data": data.extern_data}
    else:
        _refuse_end_label(model, data)
        keys = recognizer_keys(training_net, model, data.extern_data)
    trained = run_training(name, {"train": data.train, "dev": data.dev, **keys}, training)
    if isinstance(model, Mapping) and not data.add_end and predicts_end_label(model):
        warn(f"the decoder of {name!r} stops at label 0, which it can't learn unless prepare has add_end=True")
    return System(model=model, data=data, **vars(trained))


def train_lm(name: str, model: Lm, data: Data, training: Training) -> TrainedLm:
    """Trains a neural language model on the transcripts, and asks for `output/NAME/perplexity.dev`.

    Args:
        name: The folder below `alias/` and `output/`.
        model: A `LanguageModel` class, which is called with the dim of the labels, or a net dict that reads `classes`.
        data: What `prepare` gave. An epoch has each transcript once for each of its speeds.
        training: The hyperparameters. For other text, put a dataset of labels under `train` in their `settings`.

    Example:
        lm = asr.train_lm("lm", partial(asr.LstmLm, dim=128), data, asr.Training(epochs=10, batch_size=300))
    """
    require("data", data, Data, "what prepare gives")
    check_model(model, ("labels",))
    if isinstance(model, Mapping):
        keys = {"network": model, "extern_data": data.extern_data, "train": data.train, "dev": data.dev}
    else:
        _refuse_end_label(model, data)
        keys = lm_keys(model, data.extern_data) | label_datasets(data.targets)
    trained = run_training(name, keys, training)
    _request_perplexity(trained)
    return TrainedLm(model=model, data=data, **vars(trained))


def continue_training(name: str, trained: Trained, *, more_epochs: int, learning_rate: float | None = None) -> Trained:
    """Trains on from the last epoch, with its optimiser's state. The first training is neither changed nor repeated.

    The learning rate has fallen to nothing by then, so it goes through a new cycle. It asks for the same outputs as
    the step that it continues.

    Args:
        name: The folder below `alias/` and `output/`.
        trained: What `train`, `train_lm`, `train_network` or this function gave.
        more_epochs: The number of epochs to add. The result is the mean of the last fifth of them.
        learning_rate: The peak of the new cycle. By default it is that of the first.

    Example:
        longer = asr.continue_training("longer", system, more_epochs=10, learning_rate=1e-3)
    """
    require("trained", trained, TrainedNetwork, "what train gives")
    if isinstance(trained, System) and trained.is_picked:
        raise ConfigError(
            f"a training continues from its last epoch, and not from the one that was picked for {trained.name!r}. "
            "Continue the system that you gave to pick_best_epoch. Or start a new training from the picked weights, "
            "with settings={'import_model_train_epoch1': best.checkpoint}."
        )
    first, last_epoch = trained.training, max(trained.checkpoints)
    has_newbob = first.settings.get("learning_rate_control") not in (None, "constant")
    if learning_rate is not None and (has_newbob or first.settings.get("learning_rates")):
        raise ConfigError(
            "learning_rate would have no effect: with learning_rates or Newbob in its settings, "
            f"{trained.name!r} goes on from the rate of its last epoch"
        )
    training = replace(
        first,
        epochs=check_option("more_epochs", more_epochs, Count),
        learning_rate=first.learning_rate if learning_rate is None else learning_rate,
        average_last=None,
        keep_epochs=None if first.keep_epochs is None else (),
        settings={key: value for key, value in first.settings.items() if key not in INITIAL_WEIGHTS},
    )
    keys = {key: value for key, value in trained.config.config.items() if key not in first.config_keys()}
    continued = run_training(name, keys | {"load": trained.checkpoints[last_epoch]}, training, last_epoch + 1)
    if isinstance(trained, TrainedLm):
        _request_perplexity(continued)
    elif not isinstance(trained, System):
        request_output(name, "learning_rates", continued.learning_rates)
    return replace(trained, **vars(continued))


def with_batch_size(training: Training, data: Data) -> Training:
    """The training with the data's batch size, unless it has its own."""
    require("training", training, Training, "a Training(epochs=...)")
    return training if training.batch_size is not None else replace(training, batch_size=data.batch_size)


def require_unchanged_model(trained: Searchable | TrainedLm) -> None:
    """A search calls the model's code again. Raises if that code now builds another network than was trained."""
    model: Any = trained.model
    if isinstance(model, Mapping):
        return
    inputs = trained.data.extern_data
    now = recognizer_keys(training_net, model, inputs) if isinstance(trained, Searchable) else lm_keys(model, inputs)
    then = {key: trained.config.get(key) for key in now}
    if sis_hash_helper(ReturnnConfig(now)) != sis_hash_helper(ReturnnConfig(then)):
        raise ConfigError(
            f"the model of {trained.name!r} is no longer the one that was trained, since an option or a variable that "
            "its code reads has changed. In a loop, give each model its values through functools.partial."
        )


def _refuse_end_label(model: Model | Lm, data: Data) -> None:
    if data.add_end:
        raise ConfigError(f"add_end=True is for net dicts. {name_of(model, 'A module')} takes the labels without it.")


def _request_perplexity(lm: TrainedNetwork) -> None:
    job = PerplexityJob(lm.config.get("dev"), lm.checkpoint, lm.config, device=lm.training.resources.device)
    request_output(lm.name, "perplexity.dev", job.out_perplexity)


def recognizer_keys(
    make_net: Callable[..., nn.Net], model: MakeRecognizer, extern_data: Mapping[str, Any], **options: object
) -> dict[str, Any]:
    """The config keys of one of a recogniser's nets, such as `training_net` or `search_net` with its `options`."""
    classes = extern_data["classes"]
    # `with_late_dim` knows a repeated net by this function's arguments, so they are plain values and no records.
    build = partial(_recognizer_config, make_net, model, extern_data["data"]["dim"], options)
    keys = with_late_dim(build, classes["dim"], name="labels")
    inputs = keys["extern_data"]
    if "classes" in inputs:
        keys = keys | {"extern_data": inputs | {"classes": inputs["classes"] | {"vocab": classes["vocab"]}}}
    return keys


def lm_keys(model: MakeLanguageModel, extern_data: Mapping[str, Any]) -> dict[str, Any]:
    """The config keys of the net that trains a language model."""
    return with_late_dim(partial(_lm_config, model), extern_data["classes"]["dim"], name="labels")


def _recognizer_config(
    make_net: Callable[..., nn.Net], model: MakeRecognizer, features: int, options: dict[str, object], labels: nn.Dim
) -> Mapping[str, Any]:
    return make_net(model, nn.FeatureDim("features", features), labels, **options).config


def _lm_config(model: MakeLanguageModel, labels: nn.Dim) -> Mapping[str, Any]:
    return language_model_net(model, labels).config


def label_datasets(targets: Mapping[str, tk.Path]) -> dict[str, Any]:
    """`train` and `dev` for a language model, whose one data key has the labels."""
    return {"train": hdf_dataset(targets["train"]) | {"seq_ordering": "random"}, "dev": hdf_dataset(targets["dev"])}
