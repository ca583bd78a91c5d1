"""From modules to the networks that train and search them. Speech is `data`, and its labels `classes`."""

from collections.abc import Callable

from recipe.base.errors import ConfigError
from recipe.models.language_models import LanguageModel
from recipe.models.recognizer import CtcRecognizer, Recognizer
from recipe.returnn import nn

# A class, or a `functools.partial` of one with its options. It is called once the dims are known.
MakeRecognizer = Callable[[nn.Dim, nn.Dim], Recognizer]
MakeLanguageModel = Callable[[nn.Dim], LanguageModel]

# In a search, the parameters of the language model start with this and a dot.
LM_NAME = "fused_lm"


def training_net(make: MakeRecognizer, features: nn.Dim, labels: nn.Dim) -> nn.Net:
    """The net with the losses of the recogniser `make(features, labels)`."""
    model = make(features, labels)
    with nn.Net(model) as net:
        (speech, time), (targets, label_time) = _speech(features), _labels(labels)
        model.mark_losses(speech, targets, time=time, label_time=label_time)
    return net


def search_net(
    make: MakeRecognizer, features: nn.Dim, labels: nn.Dim, *, beam_size: int, lm: MakeLanguageModel | None = None
) -> nn.Net:
    """The net that searches with `make(features, labels)`, and with `lm` if given. `output` has the beam's labels."""
    model, fused = make(features, labels), {} if lm is None else {LM_NAME: lm(labels)}
    with nn.Net(model, search=True, modules=fused) as net:
        speech, time = _speech(features)
        hypotheses = model.search(speech, time=time, beam_size=beam_size, lm=fused.get(LM_NAME))
        hypotheses.mark_as_default_output(target=_labels(labels)[0])
    return net


def ctc_net(make: MakeRecognizer, features: nn.Dim, labels: nn.Dim) -> nn.Net:
    """The net whose `output` has the CTC log-probabilities of the recogniser `make(features, labels)`."""
    if not isinstance(model := make(features, labels), CtcRecognizer):
        raise ConfigError(f"{type(model).__name__} has no CTC output to decode, since it is no CtcRecognizer")
    with nn.Net(model) as net:
        speech, time = _speech(features)
        model.ctc_log_probs(speech, time=time)[0].mark_as_default_output()
    return net


def language_model_net(make: MakeLanguageModel, labels: nn.Dim) -> nn.Net:
    """The net that trains the language model `make(labels)`. Its one input, `data`, has a sentence's labels."""
    lm = make(labels)
    with nn.Net(lm) as net:
        targets, time = _labels(labels, "data")
        lm.mark_losses(targets, time=time)
    return net


def _speech(features: nn.Dim) -> tuple[nn.Tensor, nn.Dim]:
    time = nn.SpatialDim("time")
    return nn.get_extern_data("data", [nn.batch_dim, time, features]), time


def _labels(labels: nn.Dim, key: str = "classes") -> tuple[nn.Tensor, nn.Dim]:
    time = nn.SpatialDim("label-time")
    return nn.get_extern_data(key, [nn.batch_dim, time], sparse_dim=labels), time
