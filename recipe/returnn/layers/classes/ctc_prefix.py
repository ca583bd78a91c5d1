"""CTC prefix scores, for joint CTC and attention decoding."""

from typing import Literal

from recipe.base.errors import NetworkError
from recipe.base.options import Natural
from recipe.returnn.dims import batch_dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Cumsum, Softmax
from recipe.returnn.graph.ops.sequences import LogDot, LogScan
from recipe.returnn.graph.ops.shape import Gather, Slice
from recipe.returnn.graph.scores import LOG_ZERO, floored, is_log_zero, log_add
from recipe.returnn.netdict.axes import feature_of
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.registry import layer_class

# A frame's log-probabilities are summed over time and subtracted again, so they must be of moderate size.
_LEAST_LOG_PROB = -1e4


@layer_class("ctc_prefix_scores", sources="apart")
def ctc_prefix_scores(
    layer: Layer,
    *,
    label: Tensor,
    input_type: Literal["prob", "log_prob", "logits"] = "prob",
    end_label: Natural | None = None,
) -> Tensor:
    """In a loop: the log-probability under CTC of each next label, given those so far.

    The source is a CTC output over all frames, with the blank last. `label` is the choice of the step before, and
    isn't read in the first step. The end of the sequence is scored in the blank's place, or with `end_label` in
    that label's, and then the blank's is dropped. Along a whole sequence the scores add up to its CTC score.
    """
    x = layer.sources[0]
    frames, classes = layer.axis(x, "T"), feature_of(x.type)
    blank = classes.fixed_size - 1
    if len(layer.sources) != 1 or len(x.dims) != len(x.type.batch_dims) + 2:
        raise NetworkError(f"needs one source with a score for each frame and class, but gets {x.type}")
    if end_label is not None and end_label >= blank:
        raise NetworkError(f"end_label must be one of the {blank} labels, not {end_label}")
    out = classes if end_label is None else layer.derived("out", classes - 1)
    if label.type.sparse_dim is None or label.type.sparse_dim.size != out.size or label.dims != label.type.batch_dims:
        raise NetworkError(f"'label' must be one of {out.size} classes for each sequence, not {label.type}")
    if input_type != "log_prob":
        x = F.safe_log(x) if input_type == "prob" else Softmax(classes, log=True)(x)

    # Position t along this dim stands for the first t frames, and has the scores of the last of them.
    elapsed = frames + 1
    x = Slice(frames, elapsed, start=-1)(F.apply("maximum", x, _LEAST_LOG_PROB))
    delayed = Slice(elapsed, elapsed, start=-1, fill=LOG_ZERO)
    of_blank, of_label = F.take(x, classes, blank), Gather(classes, in_range=True, masks_index=True)(x, label)
    started = F.less(0, layer.position())

    def append(in_label: Tensor, in_blank: Tensor, last: Tensor) -> list[Tensor]:
        """The paths that give the prefix and end in a label or a blank, as shares of the prefix's probability."""
        entering = delayed(F.where(F.equal(label, last), in_blank, log_add(in_label, in_blank)))
        total = F.reduce("logsumexp", F.add(entering, of_label), elapsed)
        new_label = LogScan(elapsed)(F.where(is_log_zero(total), LOG_ZERO, F.sub(entering, total)), of_label)
        new_blank = LogScan(elapsed)(delayed(new_label), of_blank)
        news = (new_label, in_label), (new_blank, in_blank), (F.retype(label, last.type), last)
        return [F.where(started, new, old) for new, old in news]

    only_blanks = Cumsum(elapsed)(of_blank)
    initial = (
        F.broadcast(F.constant(LOG_ZERO), only_blanks.dims, x),
        only_blanks,
        F.broadcast(F.constant(-1), [batch_dim]),
    )
    in_label, in_blank, last = layer.recur(initial, append)
    complete = log_add(in_label, in_blank)
    repeated = F.reduce("logsumexp", F.add(delayed(in_blank), of_label), elapsed)
    places = F.positions(classes, x)
    scores = F.where(F.equal(places, last), repeated, LogDot(elapsed)(delayed(complete), x))
    scores = F.where(F.equal(places, blank if end_label is None else end_label), F.last(complete, elapsed), scores)
    return floored(scores if out == classes else Slice(classes, out)(scores))
