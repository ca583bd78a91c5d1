"""What the passes share: copying a graph, walking it with a rule, and replacing a tensor."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace

from recipe.returnn.graph.core import Node, Tensor, ancestors, attribute
from recipe.returnn.graph.ops.loops import Loop
from recipe.returnn.graph.ops.pointwise import Elementwise, IfTraining
from recipe.returnn.graph.ops.shape import Broadcast
from recipe.returnn.graph.ops.sources import Length, Random, Range, Source

# For each tensor the nodes that read it, and None if it is a result.
Readers = Mapping[Tensor, Sequence[Node | None]]
# Looks at a node, and may change what it and the nodes around it compute from.
Rule = Callable[[Node, Readers], None]


def copied(tensors: Iterable[Tensor], train: bool) -> dict[Tensor, Tensor]:
    """The tensors in a copy of their graph, which has only the branches for this train flag."""
    tensors = list(tensors)
    copies = _copy_nodes(ancestors(tensors), {}, train)
    return {x: copies[x] for x in tensors}


def _copy_nodes(nodes: Iterable[Node], copies: dict[Tensor, Tensor], train: bool) -> dict[Tensor, Tensor]:
    for node in nodes:
        if isinstance(node.op, IfTraining) and (taken := node.inputs[not train]).type == node.outputs[0].type:
            copies[node.outputs[0]] = copies[taken]
            continue
        new = copy(node)
        new.inputs = tuple(copies[x] for x in node.inputs)
        new.outputs = tuple(Tensor(new, x.type) for x in node.outputs)
        if isinstance(op := node.op, Loop):
            # Placeholders keep the rules within a step.
            step = _copy_nodes(op.body, {x: Source(x.type)() for x in op.captured}, train)
            new.op = replace(
                op,
                captured=[step[x] for x in op.captured],
                carries={step[x]: step[value] for x, value in op.carries.items()},
                results=[step[x] for x in op.results],
                done=op.done and step[op.done],
            )
            new.op.body = step_body(new.op)
        copies.update(zip(node.outputs, new.outputs, strict=True))
    return copies


def step_results(loop: Loop) -> list[Tensor]:
    return [*loop.carries, *loop.results, *filter(None, [loop.done]), *loop.carries.values()]


def step_body(loop: Loop) -> list[Node]:
    placeholders = {x.node for x in loop.captured}
    return ancestors(step_results(loop), where=lambda node: node not in placeholders)


def apply_rule(rule: Rule, results: Sequence[Tensor]) -> None:
    """Show the rule all nodes behind the results, each after its inputs, also those in loops."""
    nodes = ancestors(results)
    readers = readers_of(nodes, results, _values_read)
    for node in nodes:
        if isinstance(node.op, Loop):
            apply_rule(rule, step_results(node.op))
            node.op.body = step_body(node.op)
        rule(node, readers)


def readers_of(nodes: Iterable[Node], results: Iterable[Tensor], reads: Callable[[Node], Sequence[Tensor]]) -> Readers:
    readers: dict[Tensor, list[Node | None]] = defaultdict(list)
    for node in nodes:
        for x in reads(node):
            readers[x].append(node)
    for x in results:
        readers[x].append(None)
    return readers


def _values_read(node: Node) -> Sequence[Tensor]:
    """Its inputs, without those that it takes only for their lengths."""
    match node.op:
        case Range() | Length():
            return ()
        case Random(counters=counters):
            return node.inputs[:counters]
    return node.inputs


def redefine(x: Tensor, value: Tensor) -> None:
    """Make `x`, the only output of its node, stand for `value`. New nodes are counted to the layer of `x`."""
    assert x.node.outputs == (x,) and set(x.dims) == set(value.dims), (x, value)
    if x.node.layer is not None:
        attribute([value], x.node.layer)
    x.node.op, x.node.inputs = Broadcast(()), (value,)


def unwrapped(x: Tensor, readers: Readers) -> Tensor:
    """`x` without any nodes that only reorder the dims of a tensor which nothing else reads."""
    while isinstance(x.node.op, Broadcast) and len(x.node.inputs[0].dims) == len(x.dims):
        if len(readers[x.node.inputs[0]]) > 1:
            break
        x = x.node.inputs[0]
    return x


def applies(x: Tensor, function: str) -> bool:
    """Whether `x` is the result of this elementwise function."""
    return isinstance(x.node.op, Elementwise) and x.node.op.function == function
