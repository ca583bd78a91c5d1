"""The two ways of pretraining that RETURNN has built in. Each gives the smaller net dicts, the smallest first."""

from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import Any

from recipe.base.errors import ConfigError

NetDict = dict[str, Any]


def grown_from_output(final: NetDict, outputs: Collection[str], inputs: Collection[str]) -> list[NetDict]:
    """Takes away the layers below the outputs, level by level."""
    steps, net = [final], final
    while below := {source for name in outputs for source in _sources(net, name)}.difference(inputs):
        if below.issubset(outputs):
            raise ConfigError(f"pretrain: the layer {min(below)!r} depends on itself")
        sources = {source for name in outputs for source in _sources(net, name) if source in inputs}
        sources.update(source for name in below for source in _sources(net, name))
        net = {name: layer for name, layer in net.items() if name not in below}
        net |= {name: final[name] | {"from": sorted(sources)} for name in outputs}
        if sources.isdisjoint(inputs) and any(_trains(final[name]) for name in below):
            steps.insert(0, net)
    return _that_add_something(steps, outputs)


def grown_from_input(final: NetDict, outputs: Collection[str]) -> list[NetDict]:
    """Adds layers level by level from the input, and puts the outputs on top."""

    def readers(names: Collection[str]) -> set[str]:
        return {name for name in final if not set(_sources(final, name)).isdisjoint(names)}

    present = {"data"}
    while fixed := {name for name in readers(present) - present if not _trains(final[name])}:
        present |= fixed
    steps, level = [], present
    while level := readers(level) - present:
        present = present | level
        names = sorted(name for name in final if name in present or _is_output(final, name, outputs))
        if all(source == "data" or source in names for name in names for source in _sources(final, name)):
            break
        steps.append({name: _reconnected(final, name, names) for name in names})
    return _that_add_something([*steps, final], outputs)


def _reconnected(final: NetDict, name: str, present: Collection[str]) -> dict[str, Any]:
    """The layer, reading the nearest layers that are present in place of those that aren't."""
    seen = {name}

    def nearest(reader: str) -> Iterator[str]:
        for source in _sources(final, reader):
            if source == "data" or source in present:
                yield source
            elif source not in seen:
                seen.add(source)
                yield from nearest(source)

    sources = list(dict.fromkeys(nearest(name)))
    if sources == _sources(final, name):
        return final[name]
    return final[name] | {"from": [source for source in sources if source != "data"]}


def _that_add_something(steps: list[NetDict], outputs: Collection[str]) -> list[NetDict]:
    """Of all steps but the last, those with a new layer to train."""
    return [
        net
        for before, net in pairwise([{}, *steps[:-1]])
        if any(_trains(net[name]) and not _is_output(net, name, outputs) for name in net.keys() - before.keys())
    ]


def _sources(net: NetDict, name: str) -> list[str]:
    if not isinstance(net.get(name), dict):
        raise ConfigError(f"pretrain: {name!r} is no layer of a plain stack. Give construction_algo a function.")
    sources = net[name].get("from")
    return ["data"] if sources is None else [sources] if isinstance(sources, str) else list(sources)


def _trains(layer: dict[str, Any]) -> bool:
    return layer.get("trainable", True)


def _is_output(net: NetDict, name: str, outputs: Collection[str]) -> bool:
    return name in outputs or net[name].get("class") == "softmax" or "target" in net[name]
