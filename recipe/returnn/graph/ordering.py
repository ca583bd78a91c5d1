"""Walks over directed graphs, in linear time and without recursion."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def post_order(roots: Iterable[T], needs: Callable[[T], Iterable[T]]) -> list[T]:
    """Everything reachable from the roots, each item after those it needs, except where that would close a cycle."""
    order: list[T] = []
    seen: set[T] = set()
    path: list[T] = []
    pending = [iter(roots)]
    while pending:
        for item in pending[-1]:
            if item not in seen:
                seen.add(item)
                path.append(item)
                pending.append(iter(needs(item)))
                break
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def components(items: list[T], needs: dict[T, list[T]]) -> list[list[T]]:
    """The strongly connected components (Kosaraju), each after those it needs, and within each the given order."""
    needed_by: dict[T, list[T]] = {item: [] for item in items}
    for item in items:
        for other in needs[item]:
            needed_by[other].append(item)
    leaders: dict[T, T] = {}
    groups: dict[T, list[T]] = {}
    for leader in reversed(post_order(items, needs.__getitem__)):
        if leader not in leaders:
            groups[leader] = []
            members = post_order([leader], lambda item: [other for other in needed_by[item] if other not in leaders])
            leaders.update(dict.fromkeys(members, leader))
    for item in items:
        groups[leaders[item]].append(item)
    return list(reversed(groups.values()))
