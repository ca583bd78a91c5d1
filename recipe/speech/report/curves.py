"""Learning curves, as coordinates from 0 to 100 with the origin at the top left."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from recipe.returnn.checkpoints.history import EpochData, History

MAX_POINTS = 200
MAX_LINES = 8
_SCORE_KEY = re.compile(r"(?P<dataset>.+?)_(?P<kind>score|error)(?:_(?P<layer>.+))?")
_TITLES = {"score": "Loss", "error": "Error rate"}

Series = dict[int, float]  # by epoch


class Tick(NamedTuple):
    position: float
    label: str


class Line(NamedTuple):
    label: str
    points: list[tuple[float, float]]
    last: float


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[Line]
    epochs: list[Tick]
    values: list[Tick]


def charts_of(history: History) -> list[Chart]:
    """A chart of the losses, one of the error rates, and one of the learning rate if that changes."""
    history = {epoch: data for epoch, data in sorted(history.items()) if data.scores}
    groups: dict[str, dict[str, Series]] = {title: defaultdict(dict) for title in _TITLES.values()}
    for epoch, data in history.items():
        for key, value in data.scores.items():
            if (match := _SCORE_KEY.fullmatch(key)) and math.isfinite(value):
                label = " ".join(filter(None, (match["dataset"], match["layer"])))
                groups[_TITLES[match["kind"]]][label][epoch] = value
    rates = {epoch: rate for epoch, data in history.items() if math.isfinite(rate := _used_learning_rate(data))}
    if len(set(rates.values())) > 1:
        groups["Learning rate"] = {"learning rate": rates}
    return [_chart(title, dict(sorted(series.items())[:MAX_LINES])) for title, series in groups.items() if series]


def _used_learning_rate(data: EpochData) -> float:
    """Under a schedule by steps, `learning_rate` is only the peak that the schedule scales."""
    return data.learning_rate if data.effective_learning_rate is None else data.effective_learning_rate


def round_ticks(low: float, high: float, least_step: float = 0) -> list[float]:
    """A few round numbers, from at most `low` to at least `high`."""
    rough = (high - low) / 5 or 0.2
    unit = 10 ** math.floor(math.log10(rough))
    step = max(next(factor * unit for factor in (1, 2, 5, 10) if factor * unit >= rough), least_step)
    first = math.floor(low / step)
    return [index * step for index in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _chart(title: str, series: Mapping[str, Series]) -> Chart:
    last_epoch = max(max(each) for each in series.values()) or 1
    values = [value for each in series.values() for value in each.values()]
    low, high = min(values), max(values)
    scale: Callable[[float], float] = float
    ticks = round_ticks(min(low, 0), high)
    if title == "Loss" and 0 < 10 * low < high:
        scale, exponents = math.log10, round_ticks(math.log10(low), math.log10(high), least_step=1)
        ticks = [10**exponent for exponent in exponents]

    def x(epoch: float) -> float:
        return round(100 * epoch / last_epoch, 2)

    def y(value: float) -> float:
        return round(100 * (scale(ticks[-1]) - scale(value)) / (scale(ticks[-1]) - scale(ticks[0])), 2)

    lines = []
    for label, each in series.items():
        shown = list(each)[:: -math.ceil(len(each) / MAX_POINTS)][::-1]
        lines.append(Line(label, [(x(epoch), y(each[epoch])) for epoch in shown], each[shown[-1]]))
    epochs = [Tick(x(epoch), f"{epoch:g}") for epoch in round_ticks(0, last_epoch, 1) if epoch <= last_epoch]
    return Chart(title, lines, epochs, [Tick(y(tick), f"{tick:g}") for tick in ticks])
