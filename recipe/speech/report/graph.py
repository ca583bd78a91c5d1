"""The job graph, laid out in rows from the corpus down to the report."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from recipe.speech.report.experiment import JobNode

MAX_BOXES_IN_A_ROW = 6
WIDTH, BOX_WIDTH, BOX_HEIGHT, ROW_HEIGHT = 1040, 162, 38, 68


@dataclass(eq=False)
class Box:
    """A job, or in a crowded row all jobs of one class. `x` is the box's middle, and `y` its top."""

    jobs: list[JobNode]
    x: float = 0
    y: float = 0


@dataclass(frozen=True)
class Drawing:
    boxes: list[Box]
    arrows: list[tuple[Box, Box]]
    height: float


def draw(jobs: Sequence[JobNode]) -> Drawing:
    """Lays out the transitive reduction of the graph: an arrow that a longer path implies is left out."""
    depths: dict[str, int] = {}
    ancestors: dict[str, set[str]] = {}
    direct: dict[str, list[str]] = {}
    rows: dict[int, list[JobNode]] = defaultdict(list)
    for job in jobs:
        implied = {further for need in job.needs for further in ancestors[need]}
        ancestors[job.id], direct[job.id] = implied | {*job.needs}, [need for need in job.needs if need not in implied]
        depths[job.id] = max((depths[need] + 1 for need in job.needs), default=0)
    # Each job sinks to just above its first reader, which keeps the arrows short.
    lowest: dict[str, int] = {}
    for job in reversed(jobs):
        depth = lowest.get(job.id, depths[job.id])
        rows[depth].insert(0, job)
        for need in job.needs:
            lowest[need] = min(lowest.get(need, depth), depth - 1)

    box_of: dict[str, Box] = {}
    boxes: list[Box] = []
    y = 0
    for depth in sorted(rows):
        row = _boxes(rows[depth])
        row.sort(key=lambda box: fmean([box_of[need].x for job in box.jobs for need in direct[job.id]] or [WIDTH / 2]))
        for start in range(0, len(row), MAX_BOXES_IN_A_ROW):
            line = row[start : start + MAX_BOXES_IN_A_ROW]
            for index, box in enumerate(line):
                box.x, box.y = round(WIDTH * (index + 0.5) / len(line), 1), y
                box_of |= {job.id: box for job in box.jobs}
            y += ROW_HEIGHT
        boxes += row
    arrows = dict.fromkeys((box_of[need], box_of[job.id]) for job in jobs for need in direct[job.id])
    return Drawing(boxes, list(arrows), max(y - ROW_HEIGHT + BOX_HEIGHT, 0))


def _boxes(jobs: list[JobNode]) -> list[Box]:
    groups: dict[str, list[JobNode]] = defaultdict(list)
    for job in jobs:
        groups[job.id if len(jobs) <= MAX_BOXES_IN_A_ROW else job.kind].append(job)
    return [Box(group) for group in groups.values()]
