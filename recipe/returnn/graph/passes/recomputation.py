"""Recomputation: the backward pass computes blocks of layers again, so that only the blocks' inputs are stored."""

from collections.abc import Hashable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache

from recipe.base.errors import NetworkError, near_match
from recipe.returnn.graph.core import Node, Tensor, ancestors
from recipe.returnn.graph.ops.loops import CombineScores, Loop
from recipe.returnn.graph.ops.pointwise import Opaque, Print
from recipe.returnn.graph.ops.sources import Input, Param
from recipe.returnn.graph.ops.subgraphs import Recomputed
from recipe.returnn.graph.passes.editing import readers_of


def block_of(layer: str, patterns: Sequence[str]) -> tuple[str, str] | None:
    """The first pattern that matches the layer or a scope around it, and the outermost such scope, if there is one.

    A scope is what comes before a "/" or a "." in the layer's path.
    """
    scopes = [layer[:end] for end, character in enumerate(layer) if character in "/."]
    for pattern in patterns:
        scope = next((scope for scope in scopes if fnmatchcase(scope, pattern)), "")
        if scope or fnmatchcase(layer, pattern):
            return pattern, scope
    return None


def require_matches(patterns: Sequence[str], layers: Iterable[str], results: Iterable[Tensor]) -> None:
    """Raise a `NetworkError` for a pattern that matches none of the layers, or part of a loop before the results."""
    if isinstance(patterns, str):
        raise NetworkError(f"recompute must be a list of patterns, such as [{patterns!r}]")
    layers = list(layers)
    for pattern in patterns:
        if not any(block_of(layer, [pattern]) for layer in layers):
            raise NetworkError(f"recompute has {pattern!r}, which matches no layer.{near_match(pattern, layers)}")
    for node in ancestors(results) if patterns else ():
        if isinstance(node.op, Loop) and not block_of(node.layer or "", patterns):
            for layer in filter(None, (inner.layer for inner in node.op.body)):
                if block := block_of(layer, patterns):
                    raise NetworkError(
                        f"recompute has {block[0]!r}, which matches {layer!r} in the steps of a loop."
                        f" Only the whole loop can be recomputed: add {node.layer!r}."
                    )


def with_recomputation(results: list[Tensor], patterns: Sequence[str]) -> list[Tensor]:
    """The results, with each block of their graph replaced by a `Recomputed`. The graph is changed in place."""
    if not patterns:
        return results
    nodes = ancestors(results)
    readers = readers_of(nodes, results, lambda node: node.inputs)
    replaced: dict[Tensor, Tensor] = {}
    outer = dict.fromkeys(nodes)
    for body in _blocks(nodes, patterns):
        inside = set(body)
        captured = list(dict.fromkeys(x for node in body for x in node.inputs if x.node not in inside))
        wanted = [x for node in body for x in node.outputs if not inside.issuperset(readers[x])]
        block = Node(Recomputed(body, captured, wanted), tuple(captured), body[-1].layer)
        replaced.update(zip(wanted, block.outputs, strict=True))
        outer[block] = None
        for node in body:
            del outer[node]
    for node in outer:
        node.inputs = tuple(replaced.get(x, x) for x in node.inputs)
    return [replaced.get(x, x) for x in results]


def _blocks(nodes: Sequence[Node], patterns: Sequence[str]) -> list[list[Node]]:
    """The nodes of each block, in order. A block is cut where a path leaves it and comes back, so none needs itself."""
    named = cache(lambda layer: block_of(layer, patterns))
    names = {node: named(node.layer) if node.layer and _is_repeatable(node) else None for node in nodes}
    borders = dict.fromkeys(nodes, 0)  # the most changes of block on any path from the node to a result
    for node in reversed(nodes):
        for x in node.inputs:
            borders[x.node] = max(borders[x.node], borders[node] + (names[x.node] != names[node]))
    blocks: dict[Hashable, list[Node]] = {}
    for node in nodes:
        if names[node] is not None:
            blocks.setdefault((names[node], borders[node]), []).append(node)
    return list(blocks.values())


def _is_repeatable(node: Node) -> bool:
    """Parameters must be a block's inputs to get a gradient, and a user's own code may have side effects."""
    if isinstance(node.op, Loop):
        return all(map(_is_repeatable, node.op.body))
    return not isinstance(node.op, Param | Input | Opaque | CombineScores | Print | Recomputed)
