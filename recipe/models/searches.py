"""Beam searches, frame by frame and label by label, with shallow fusion of a language model.

Their scales are `constant` layers at the top of the net dict, so that `PickScalesJob` can try other values.
"""

from collections.abc import Callable
from typing import Literal

from recipe.models.language_models import END, LanguageModel
from recipe.returnn import nn
from recipe.returnn.nn.tensor import add_layer


def scale(name: str, value: float) -> nn.Tensor:
    """A number with the default `value`, which a search's `scales` can set or tune under `name`."""
    return add_layer(name, {"class": "constant", "value": float(value)}, exact=True)


class _Fusion:
    """A language model in a loop. It adds `lm_scale` times its scores, and `label_bonus` for each label."""

    def __init__(self, lm: LanguageModel, labels: nn.Dim, loop: nn.Loop) -> None:
        self._lm, self._labels, self._loop = lm, labels, loop
        self._scale = scale("lm_scale", 0.3)
        self._bonus = nn.where(nn.range_over_dim(labels) == END, 0.0, scale("label_bonus", 0.0))
        loop.state.lm = lm.initial_state()

    def scores_after(self, label: nn.Tensor) -> nn.Tensor:
        logits, self._loop.state.lm = self._lm(label, spatial_dim=nn.single_step_dim, state=self._loop.state.lm)
        return self._scale * nn.log_softmax(logits, axis=self._labels) + self._bonus


def search_by_label(
    scores_after: Callable[..., nn.Tensor],
    *,
    labels: nn.Dim,
    max_length: nn.Dim,
    beam_size: int,
    lm: LanguageModel | None = None,
    with_step: bool = False,
) -> nn.Tensor:
    """Label-synchronous beam search, for attention models. Gives the label sequences of the beam.

    Args:
        scores_after: Goes from the last label to the log-probabilities of the next, among them `END`.
        labels: The dim of the labels.
        max_length: A dim whose length limits a hypothesis's, such as the encoder's frames.
        beam_size: The number of hypotheses to keep.
        lm: A language model for shallow fusion.
        with_step: Whether `scores_after` also gets the number of labels so far.
    """
    loop = nn.Loop(max_seq_len=max_length + 1)
    loop.state.label = nn.constant(END, sparse_dim=labels)
    fusion = None if lm is None else _Fusion(lm, labels, loop)
    with loop:
        scores = scores_after(loop.state.label, *([loop.iter_idx] if with_step else []))
        if fusion is not None:
            scores += fusion.scores_after(loop.state.label)
        loop.state.label = nn.choice(scores, input_type="log_prob", beam_size=beam_size, length_normalization=False)
        loop.end(loop.state.label == END)
        return loop.stack(loop.state.label)


def search_by_frame(
    frames: nn.Tensor,
    log_probs_of: Callable[..., nn.Tensor],
    *,
    time: nn.Dim,
    labels: nn.Dim,
    merge: Literal["ctc", "transducer"],
    beam_size: int,
    predictor: LanguageModel | None = None,
    lm: LanguageModel | None = None,
) -> nn.Tensor:
    """Time-synchronous beam search. Gives the label sequences of the beam, each scored by the sum over its alignments.

    Args:
        frames: The encoder's output.
        log_probs_of: Goes from a frame, and the predictor's output if there is one, to the labels and the blank.
        time: The dim of the frames.
        labels: The dim of the labels, without the blank.
        merge: The topology, by which hypotheses with the same labels are recombined.
        beam_size: The number of hypotheses to keep.
        predictor: A transducer's prediction network.
        lm: A language model for shallow fusion.
    """
    blank, num_frames = nn.length(labels), nn.length(time)
    if lm is not None:
        frames, time = nn.pad(frames, axis=time, padding=(0, 1))  # a last step, for the end of the sentence
    loop = nn.Loop(axis=time)
    loop.state.label, loop.state.is_new = nn.constant(END, sparse_dim=labels), nn.constant(True)
    fusion = None if lm is None else _Fusion(lm, labels, loop)
    if predictor is not None:
        loop.state.predictor = predictor.initial_state()
    with loop:
        predictions, label_scores = [], []
        with nn.MaskedComputation(loop.state.is_new) as masked:
            if predictor is not None:
                step = {"spatial_dim": nn.single_step_dim, "state": loop.state.predictor}
                prediction, loop.state.predictor = predictor(loop.state.label, **step)
                predictions.append(masked.output(prediction))
            if fusion is not None:
                label_scores.append(masked.output(fusion.scores_after(loop.state.label)))
        log_probs = log_probs_of(loop.unstack(frames), *predictions)
        if label_scores:
            end_score = nn.gather(label_scores[0], position=END, axis=labels)
            only_the_end = nn.where(nn.range_over_dim(labels + 1) == blank, end_score, float("-inf"))
            log_probs = nn.where(loop.iter_idx < num_frames, log_probs, only_the_end)
        chosen = nn.choice(log_probs, *label_scores, input_type="log_prob", beam_size=beam_size, merge=merge)
        loop.state.is_new = chosen != blank
        loop.state.label = nn.where(loop.state.is_new, nn.set_sparse_dim(chosen, labels), END)
        path, is_label = loop.stack(loop.state.label), loop.stack(loop.state.is_new)
    return nn.MaskedComputation(is_label).select(path)
