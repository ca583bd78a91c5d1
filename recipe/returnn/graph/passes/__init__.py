"""Passes that make a finished graph faster or smaller in memory, without changing what it computes.

They run when the backend traces some of a network's tensors, and edit a copy, so the network stays as it was built.
"""

from collections.abc import Iterable, Sequence

from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.passes.attention import fuse_attention
from recipe.returnn.graph.passes.editing import Rule, apply_rule, copied
from recipe.returnn.graph.passes.losses import fuse_log_probs, joint_in_pieces
from recipe.returnn.graph.passes.recomputation import with_recomputation
from recipe.returnn.graph.passes.splitting import split_joined_matmuls

RULES: tuple[Rule, ...] = (fuse_attention, fuse_log_probs, joint_in_pieces, split_joined_matmuls)


def optimized(tensors: Iterable[Tensor], *, train: bool, recompute: Sequence[str] = ()) -> dict[Tensor, Tensor]:
    """For each of the tensors, one that has the same value with this train flag.

    Args:
        tensors: All that a trace computes.
        train: The train flag.
        recompute: Patterns for the layers whose values the backward pass computes again.
    """
    copies = copied(tensors, train)
    for rule in RULES:
        apply_rule(rule, list(copies.values()))
    return dict(zip(copies, with_recomputation(list(copies.values()), recompute), strict=True))
